"""List a source, and select the samples that the model takes. Only new or changed files have their headers read."""

from collections.abc import Iterator
from typing import NamedTuple

from monai_ppe.owner.common.file_status import FileStatus
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.sources.base import EmptySourceError, ImageSource, ScannedFile
from monai_ppe.owner.sources.header_scan import scan_headers
from monai_ppe.owner.sources.presentation_intent import exclude_raw_images
from monai_ppe.owner.sources.series import IMAGE_AMONG_VOLUMES, create_volume_sample, group_series
from monai_ppe.owner.sources.tag_filter import TagFilter
from monai_ppe.workflows.predict.cache import CacheKey, EntryKind, PredictCache


class SampleRequest(NamedTuple):
    """The options that decide which frames of a file are selected."""

    tag_filter: TagFilter
    slices: str | None
    is_volume: bool


class Selection(NamedTuple):
    selected: list[ScannedFile]  # including those that failed
    skipped: list[ScannedFile]


def list_files(source: ImageSource, cache: PredictCache, *, allow_empty: bool) -> list[ScannedFile]:
    """Return the files of `source`, except the cache and its lock, which are there if the table is."""
    cache_uri = str(cache.path.resolve())
    try:
        return [file for file in source.list_files() if not file.source_uri.startswith(cache_uri)]
    except EmptySourceError:
        if not allow_empty:
            raise
        return []


def select_samples(
    source: ImageSource, files: list[ScannedFile], request: SampleRequest, cache: PredictCache, pool: ProcessPool
) -> Selection:
    """Scan `files`, and group them into samples. The order does not depend on what was cached."""
    scanned = sorted(_scan_files(source, files, request, cache, pool), key=lambda file: file.source_uri)
    if not request.tag_filter.requests_raw_images:
        scanned = list(exclude_raw_images(scanned))
    selection = Selection([], [])
    for sample in _group_samples(scanned, request):
        (selection.skipped if _has_status(sample, FileStatus.SKIPPED) else selection.selected).append(sample)
    return selection


def _scan_files(
    source: ImageSource, files: list[ScannedFile], request: SampleRequest, cache: PredictCache, pool: ProcessPool
) -> Iterator[ScannedFile]:
    """A failure is not cached, because its cause may be temporary."""
    settings = ([condition.text for condition in request.tag_filter.conditions], request.slices, request.is_volume)

    def get_cache_key(file: ScannedFile) -> CacheKey:
        return CacheKey(EntryKind.HEADER, (settings, file.relative_path, file.file_signature), file.source_uri)

    unread = []
    for file in files:
        if file.problem:
            yield file
        elif cached_file := cache.load_entry(get_cache_key(file)):
            yield cached_file
        else:
            unread.append(file)
    for file in scan_headers(source, unread, request.tag_filter, request.slices, pool, forms_volumes=request.is_volume):
        if not _has_status(file, FileStatus.FAILED):
            cache.save_entry(get_cache_key(file), file)
        yield file


def _group_samples(files: list[ScannedFile], request: SampleRequest) -> Iterator[ScannedFile]:
    """Yield what the model takes, and every other file with its problem. A 2-D model takes each slice of a series."""
    series_slices = None if request.is_volume else request.slices or "all"
    for group in group_series(files, series_slices, keep_localizers=request.tag_filter.requests_localizers):
        file = group.files[0]
        if group.is_volume:
            yield create_volume_sample(group.files, file)
        else:
            yield file._replace(problem=IMAGE_AMONG_VOLUMES) if request.is_volume and not file.problem else file


def _has_status(file: ScannedFile, status: FileStatus) -> bool:
    return file.problem is not None and file.problem.outcome is status
