"""The function of `monai-ppe audit`."""

from monai_ppe.api.arguments import (
    PathArgument,
    convert_optional_location,
    convert_optional_path,
    convert_path,
    require_key_file,
)
from monai_ppe.api.public_function import public_function
from monai_ppe.audit.report import AuditReport
from monai_ppe.audit.run import run_audit
from monai_ppe.core.progress import logger
from monai_ppe.owner.results.ledger import record_audit


@public_function
def audit_export(
    export_directory: PathArgument,
    output_directory: PathArgument,
    *,
    key_file: PathArgument | None = None,
    thorough: bool = False,
    public: PathArgument | None = None,
    encoder: PathArgument | None = None,
) -> AuditReport:
    """Attack an export without the key, score the attacks with it, and record the verdict for the ledger.

    Args:
        export_directory: the export.
        output_directory: where `report.html` and `report.json` are written. They are private.
        key_file: the key. By default, the path in `MONAI_PPE_KEY_FILE`.
        thorough: also run the learned attacks, which take several minutes.
        public: a directory of public images or volumes of the same kind, to train the attacks on.
        encoder: under `features`, a timm model name or a `.safetensors` file. By default, the projection's.

    Returns:
        The verdict and its evidence. `"recovered"` raises nothing, so check `is_recovered` before sending the export.

    Raises:
        PPEError: an argument is invalid, the key is another one, or the export is corrupt.
    """
    export_path = convert_path(export_directory)
    key_path = require_key_file(key_file)
    report = run_audit(
        export_path,
        key_path,
        convert_path(output_directory),
        thorough=thorough,
        public_directory=convert_optional_path(public),
        encoder=convert_optional_location(encoder),
    )
    _log_report(report)
    try:
        record_audit(export_path, key_path, report.verdict, thorough=thorough)
    except OSError as error:
        logger.warning(
            "The verdict was not recorded for the ledger: %s is not writable (%s).", error.filename, error.strerror
        )
    return report


def _log_report(report: AuditReport) -> None:
    log_verdict = logger.warning if report.is_recovered else logger.info
    log_verdict(f"Verdict: {report.verdict}. {report.reason} {report.remediation or ''}".strip())
    logger.info("Whoever holds the export learns:")
    for sentence in report.revealed:
        logger.info("- %s", sentence)
    if report.failed_controls:
        logger.warning(
            "Inconclusive, since the attack did not break its positive control: %s.", "; ".join(report.failed_controls)
        )
    logger.info("Private report: %s", report.html_path)
