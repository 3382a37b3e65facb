"""List a source's files, read their headers, and select among them. Nothing here needs a key or an index."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.dicom_identifiers import KEYWORDS
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.images.readers import select_frames
from monai_ppe.owner.images.readers.common import FileRole, Header, NotAnImageError, SliceRequiredError
from monai_ppe.owner.sources.base import ImageSource, ScannedFile
from monai_ppe.owner.sources.presentation_intent import exclude_raw_images
from monai_ppe.owner.sources.tag_filter import TagFilter, Tags

_BATCH_SIZE = 4096  # files in memory at once
_IDENTITY_FIELDS = {keyword: field for field, keyword in KEYWORDS.items()}


class _FrameRequest(NamedTuple):
    slices: str | None
    forms_volumes: bool

    def get_slices(self, file: ScannedFile) -> str | None:
        is_in_volume = self.forms_volumes and file.series_info.role is not FileRole.IMAGE
        return "all" if is_in_volume else self.slices


def check_slices(slices: str | None) -> None:
    if slices is not None and not re.fullmatch(r"all|middle|\d{1,10}", slices):
        raise PPEError(f"--slice must be all, middle or a number from 0, not {slices!r}.")


def scan_source(
    source: ImageSource,
    selection: TagFilter,
    slices: str | None,
    pool: ProcessPool,
    load_cached_header: Callable[[ScannedFile], ScannedFile] | None = None,
    *,
    forms_volumes: bool = False,
    listing: Iterable[ScannedFile] | None = None,
) -> Iterator[ScannedFile]:
    """Every file of the source. One that has no `problem` is an image, is selected, and has the requested slices.

    Args:
        load_cached_header: fills in a cached header, so that it need not be read.
        forms_volumes: select every frame of a file that holds a volume, or a part of one.
        listing: the source's files, if the caller lists them itself.
    """
    listing = source.list_files() if listing is None else listing
    files = scan_headers(source, listing, selection, slices, pool, load_cached_header, forms_volumes=forms_volumes)
    return files if selection.requests_raw_images else exclude_raw_images(files)


def scan_file(source: ImageSource, file: ScannedFile) -> ScannedFile:
    """Read one header in this process, and select every frame. Raises `PPEError` unless it is a readable image."""
    return _scan_file(source, TagFilter.parse(()), _FrameRequest("all", forms_volumes=True), file)


def scan_headers(
    source: ImageSource,
    files: Iterable[ScannedFile],
    selection: TagFilter,
    slices: str | None,
    pool: ProcessPool,
    load_cached_header: Callable[[ScannedFile], ScannedFile] | None = None,
    *,
    forms_volumes: bool = False,
) -> Iterator[ScannedFile]:
    """Like `scan_source`, for some of the source's `files`. Raw images are not excluded."""
    request = _FrameRequest(slices, forms_volumes)
    uses_cached_keywords = selection.keywords <= _IDENTITY_FIELDS.keys()
    read_file = partial(_scan_file, source, selection, request)
    unread = []  # read as late as possible, so that the workers start while the cached files are processed
    for file in files:
        if file.problem:
            yield file
        elif load_cached_header and uses_cached_keywords and _is_complete(cached := load_cached_header(file)):
            yield _apply_selection(cached, None, selection, request)
        else:
            unread.append(file)
        if len(unread) == _BATCH_SIZE:
            yield from _read_headers(pool, read_file, unread)
            unread.clear()
    yield from _read_headers(pool, read_file, unread)


def _read_headers(
    pool: ProcessPool, read_file: Callable[[ScannedFile], ScannedFile], files: list[ScannedFile]
) -> Iterator[ScannedFile]:
    for file, result in pool.map(read_file, files, len(files), "reading headers"):
        if isinstance(result, NotAnImageError):
            yield file._replace(problem=Problem.from_skip_reason(str(result)))
        elif isinstance(result, PPEError):
            yield file._replace(problem=Problem.from_failure(str(result)))
        else:
            yield result


def _is_complete(cached: ScannedFile) -> bool:
    """The cache does not hold the functional groups of a multi-frame DICOM file."""
    return cached.frame_count == 1 or (cached.frame_count > 1 and not cached.identity.sop_class)


def _scan_file(source: ImageSource, selection: TagFilter, request: _FrameRequest, file: ScannedFile) -> ScannedFile:
    header = source.read_header(file.source_uri, selection.keywords)
    file = file._replace(
        identity=header.identity,
        frame_count=header.frame_count,
        longest_edge=header.longest_edge,
        may_be_color=header.may_be_color,
        series_info=header.series_info,
    )
    return _apply_selection(file, header, selection, request)


def _apply_selection(
    file: ScannedFile, header: Header | None, selection: TagFilter, request: _FrameRequest
) -> ScannedFile:
    """`--where` filters the frames, and `--slice` then selects among the rest. `header` is None if it was cached."""
    frame_order = (header and header.frame_order) or range(file.frame_count)
    frame_tags = (header and header.frame_tags) or [{}] * file.frame_count
    identity_tags = _get_identity_tags(file, selection.keywords)
    mismatches = [selection.find_mismatch({**tags, **identity_tags}) for tags in frame_tags]
    matching_indices = [index for index in frame_order if mismatches[index] is None]
    if not matching_indices:
        return file._replace(problem=mismatches[0])
    try:
        return file._replace(frame_indices=tuple(select_frames(matching_indices, request.get_slices(file))))
    except SliceRequiredError as error:
        remedy = "choose with --slice all, --slice middle or --slice N"
        message = f"The file holds {error.frame_count} slices or frames; {remedy}."
        return file._replace(problem=Problem.from_failure(message))
    except PPEError as error:
        return file._replace(problem=Problem.from_failure(str(error)))


def _get_identity_tags(file: ScannedFile, keywords: frozenset[str]) -> Tags:
    """A single frame is selected by these alone, so that its cached header gives the same result."""
    values = {
        keyword: getattr(file.identity, _IDENTITY_FIELDS[keyword]) for keyword in keywords & _IDENTITY_FIELDS.keys()
    }
    return {keyword: [value] for keyword, value in values.items() if value or file.frame_count == 1}
