"""The function of `monai-ppe export`."""

from typing import Literal, Unpack

from monai_ppe.api.arguments import (
    PathArgument,
    Strings,
    convert_location,
    convert_optional_location,
    convert_path,
    convert_strings,
    require_key_file,
)
from monai_ppe.api.public_function import public_function
from monai_ppe.api.source_arguments import SourceArguments, convert_source_arguments
from monai_ppe.api.summary_log import log_summary
from monai_ppe.owner.common.file_status import FileStatus
from monai_ppe.owner.export.options import ExportOptions
from monai_ppe.owner.export.pipeline import plan_export, run_export
from monai_ppe.owner.export.summary import ExportResult, format_causes
from monai_ppe.workflows.model_spec import read_model_input


@public_function
def export_dataset(
    source: PathArgument,
    output_directory: PathArgument,
    *,
    key_file: PathArgument | None = None,
    scheme: str | None = None,
    zones: int | None = None,
    size: int | None = None,
    channels: int | None = None,
    depth: Literal["all"] | int | None = None,
    block_size: int | None = None,
    encoder: PathArgument | None = None,
    like: PathArgument | None = None,
    keep_text: bool = False,
    redact_text: bool = False,
    public_data: bool = False,
    prune: bool = False,
    drop_source: Strings | None = None,
    dry_run: bool = False,
    **source_arguments: Unpack[SourceArguments],
) -> ExportResult:
    """Encrypt the images under `source`. Call it again to resume, or to add new files.

    Args:
        source: a directory, a file or a DICOMweb URL.
        output_directory: the export, which is what the server gets.
        key_file: the key. By default, the path in `MONAI_PPE_KEY_FILE`.
        scheme: `"tiles"`, the default, or `"features"`. Other schemes are broken, and need `public_data`.
        zones: let the server see which of `zones` x `zones` zones contains a tile. The default, 1, reveals least.
        size: the width and height that images are letterboxed to. The default is 224.
        channels: 1 or 3. By default, detected from the images.
        depth: the number of slices of each volume. By default, all.
        block_size: the tile size in pixels. Under `tiles`, more than 2 needs `public_data`.
        encoder: under `features`, a timm model name or a `.safetensors` file.
        like: a trained `model.pt` or an export, which gives the cipher's settings and any projection.
        keep_text: do not redact burned-in text.
        redact_text: redact burned-in text even with `public_data`.
        public_data: the images are public: allow any cipher, keep text and skip checks.
        prune: remove images whose files are deleted, unselected or without a row.
        drop_source: with `prune`, remove every image that came from these other sources.
        dry_run: read only the headers, and write nothing.
        **source_arguments: `labels`, `classes`, `where` and the others of `SourceArguments`.

    Returns:
        The counts and warnings. A file that cannot be read raises nothing, so check `failed_count`.

    Raises:
        PPEError: an argument is invalid or conflicts with the existing export, no image can be exported, the
            self-check fails, or the disk or the PACS does. The published export is then unchanged.
    """
    options = ExportOptions(
        source=convert_location(source),
        output_directory=convert_path(output_directory),
        key_file=require_key_file(key_file),
        scheme=scheme,
        zones=zones,
        size=size,
        channels=channels,
        depth=depth,
        block_size=block_size,
        encoder=convert_optional_location(encoder),
        like=None if like is None else read_model_input(convert_path(like)),
        keep_text=keep_text,
        force_redaction=redact_text,
        public_data=public_data,
        prune=prune,
        drop_sources=convert_strings(drop_source),
        **convert_source_arguments(source_arguments),
    )
    if dry_run:
        with plan_export(options) as plan:
            summary = plan.create_summary()
    else:
        summary = run_export(options)
    _log_result(summary)
    return summary


def _log_result(summary: ExportResult) -> None:
    """A skipped file is no problem, so `--quiet` does not report it."""
    problems = [cause.line for cause in summary.causes if cause.problem.outcome is not FileStatus.SKIPPED]
    skip_causes = [cause for cause in summary.causes if cause.problem.outcome is FileStatus.SKIPPED]
    report_lines = [f"Private report: {summary.report}"] if summary.report else []
    log_summary([*format_causes(skip_causes), *summary.info_lines, *report_lines], summary.warnings, problems)
