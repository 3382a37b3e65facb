"""Step: find the source's files, read the header of each that is new or has changed, and group them into samples."""

from collections.abc import Iterable

from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.sources.base import ScannedFile
from monai_ppe.owner.sources.header_scan import scan_source
from monai_ppe.owner.sources.series import create_volume_sample, group_series


def scan_files(context: ExportContext, listing: Iterable[ScannedFile]) -> None:
    request = context.request
    forms_volumes = _may_form_volumes(context)
    files = scan_source(
        request.source,
        request.tag_filter,
        context.options.slices,
        context.pool,
        context.files.fill_cached_header,
        forms_volumes=forms_volumes,
        listing=listing,
    )
    for file in files:
        context.files.add_file(file, context.compute_sort_key(file.relative_path))
    context.files.save_headers()
    if not context.is_frozen:  # earlier releases took each file of a series as an image, whatever --slice was
        _group_files(context, None if forms_volumes else context.options.slices or "all")


def _may_form_volumes(context: ExportContext) -> bool:
    """An export that holds the slices of a series as separate images is extended that way."""
    if context.request.is_volume is False or context.is_frozen:
        return False
    return bool(context.is_volume) or not context.index.sent.has_separate_slices(context.record.export_id)


def _group_files(context: ExportContext, slices: str | None) -> None:
    """The file that represented a volume in the last run still does, so a series that has grown replaces itself."""
    last_run_id = context.record.last_run_id if context.is_volume else None
    earlier_paths = {image.relative_path for image in context.index.sent.list_by_run(last_run_id)}
    keep_localizers = context.request.tag_filter.requests_localizers
    for series_files in context.files.list_series():
        for files, is_volume in group_series(series_files, slices, keep_localizers=keep_localizers):
            if is_volume:
                representative = next((file for file in files if file.relative_path in earlier_paths), files[0])
                context.files.add_volume(create_volume_sample(files, representative))
            elif problem := files[0].problem:
                context.files.set_problem(files[0].source_uri, problem)
