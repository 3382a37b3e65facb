"""The steps of an export, in order."""

from collections.abc import Iterator
from contextlib import contextmanager

from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.common.workers import start_workers
from monai_ppe.owner.export.channels import resolve_cipher_spec
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.dry_run import DryRun
from monai_ppe.owner.export.encrypt import create_encryptor, encrypt_pending_files, mark_pending_files
from monai_ppe.owner.export.labeling import assign_labels
from monai_ppe.owner.export.minhash_backfill import backfill_minhash_features
from monai_ppe.owner.export.moved_files import match_moved_files
from monai_ppe.owner.export.options import ExportOptions
from monai_ppe.owner.export.publish import publish_export
from monai_ppe.owner.export.redaction_history import keep_earlier_redactions
from monai_ppe.owner.export.report import write_report
from monai_ppe.owner.export.sample_kind import resolve_sample_kind
from monai_ppe.owner.export.scan import scan_files
from monai_ppe.owner.export.scheme_steps import create_scheme_steps
from monai_ppe.owner.export.selection import plan_images, select_images
from monai_ppe.owner.export.summary import ExportResult
from monai_ppe.owner.export.unchanged_run import SourceListing, find_unchanged_summary, save_summary
from monai_ppe.owner.export.validation import validate_options
from monai_ppe.owner.index import open_index, open_temporary_index


def run_export(options: ExportOptions) -> ExportResult:
    """Run `monai-ppe export`. The published files change only in `publish_export`.

    Args:
        options: the source, the output directory, the key file and the settings.

    Returns:
        The summary of the run, with the path of its private report.

    Raises:
        PPEError: an option is invalid or conflicts with the existing export, the index is not the latest, the
            self-check fails, the encoder or the projection is unavailable, or too few images can be exported.
    """
    request = validate_options(options)
    with open_index(request.cipher.secret, write=True) as index:
        context = ExportContext(request, index, ProcessPool())
        if unchanged_summary := find_unchanged_summary(context):
            return unchanged_summary

        start_workers("monai_ppe.owner.export.encrypt")  # they start while this process reads cached headers
        scheme = create_scheme_steps(context)
        listing = SourceListing(request.source)
        with context.directory.lock_for_export(context.record), context.pool:
            scan_files(context, listing)
            start_workers("monai_ppe.owner.cipher.kernels")
            _check_has_files(context)
            assign_labels(context)
            resolve_sample_kind(context)
            _check_has_files(context)

            encryptor = create_encryptor(context, resolve_cipher_spec(context), scheme.payload_factory)
            mark_pending_files(context)
            scheme.check_before_encryption(encryptor)
            backfill_minhash_features(context)
            encrypt_pending_files(context, encryptor)
            keep_earlier_redactions(context, encryptor)
            spec = scheme.finish_encryption(encryptor.spec)

            select_images(context, spec)
            scheme.prepare_publishing()
            publish_export(context, spec)
            summary = write_report(context, encryptor, spec)
        context.baseline.delete_baseline()
        save_summary(context, listing, summary)
        index.commit()
        return summary


@contextmanager
def plan_export(options: ExportOptions) -> Iterator[DryRun]:
    """Run the steps that neither read pixels nor write anything: `monai-ppe export --dry-run`."""
    request = validate_options(options)
    with open_temporary_index(request.cipher.secret) as index, ProcessPool() as pool:
        context = ExportContext(request, index, pool)
        scheme = create_scheme_steps(context)
        scan_files(context, request.source.list_files())
        if context.files.has_accepted_files():
            assign_labels(context)
        resolve_sample_kind(context)
        match_moved_files(context)
        plan_images(context)
        scheme.check_plan()
        context.baseline.save_baseline(context.record.last_run_id)
        yield DryRun(context)


def _check_has_files(context: ExportContext) -> None:
    if not context.files.has_accepted_files():
        raise context.create_empty_export_error()
