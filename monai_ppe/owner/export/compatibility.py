"""Check that a run's options are compatible with the existing export."""

from dataclasses import replace

from monai_ppe.core.cipher_spec import find_spec_mismatch
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.export.validation import ExportRequest
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.index.exports import ExportRecord


def check_can_extend(record: ExportRecord, request: ExportRequest) -> None:
    """One export has one cipher, and one way of preparing and labeling images."""
    options = request.options
    if record.is_migrated:
        raise PPEError(
            f"{options.output_directory} was made by an earlier release, whose cipher or preprocessing is no longer "
            "used, so it cannot be extended. Export to a new directory with the same key and labels: each patient "
            "keeps their split."
        )
    remedy = "use the same settings, or export to a new directory."
    if record.cipher:
        is_volume = record.cipher.is_volume if request.is_volume is None else request.is_volume
        requested = request.create_spec(request.channels or record.cipher.channels, is_volume=is_volume)
        if requested.is_features and requested.projection is None:  # the export's projection is reused
            requested = replace(
                requested, projection=record.cipher.projection, component_count=record.cipher.component_count
            )
        version = record.cipher.preprocessing_version
        if version > PREPROCESSING_VERSION:
            raise PPEError(
                f"{options.output_directory} has preprocessing_version {version}, of a later release; upgrade "
                "monai-ppe."
            )
        if is_frozen(record) and not options.prune:
            raise PPEError(
                f"{options.output_directory} has preprocessing_version {version}, and this release has "
                f"{PREPROCESSING_VERSION}, so it cannot be extended. Export to a new directory with the same key: each "
                "patient keeps their split. To withdraw a patient from this export, add --prune."
            )
        if difference := find_spec_mismatch(
            replace(requested, preprocessing_version=version), record.cipher, strict=True
        ):
            raise PPEError(f"{options.output_directory} was made with {difference}; {remedy}")
    if options.public_data:
        text_flag = {"--redact-text": (not record.keep_text, options.redact_text)}
    else:
        text_flag = {"--keep-text": (record.keep_text, not options.redact_text)}
    flags = {
        "--public-data": (record.is_public, options.public_data),
        **text_flag,
        "--multi-label": (record.multi_label, options.is_multi_label),
    }
    for flag, (stored_value, requested_value) in flags.items():
        if stored_value != requested_value:
            raise PPEError(
                f"{options.output_directory} was made {'with' if stored_value else 'without'} {flag}; {remedy}"
            )


def is_frozen(record: ExportRecord) -> bool:
    """Return whether the export was published under an earlier preprocessing version, so that it can only shrink."""
    if record.cipher is None or record.last_run_id is None:
        return False
    return record.cipher.preprocessing_version < PREPROCESSING_VERSION
