"""Group scanned files into samples. Only their header fields are used, so this serves every kind of source."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.images.readers import select_frames
from monai_ppe.owner.images.readers.common import FileRole
from monai_ppe.owner.images.volumes import VolumeFile
from monai_ppe.owner.sources.base import ImageSource, ScannedFile

_LOCALIZER = Problem.from_skip_reason("a localizer")
_DOSE_REPORT = Problem.from_skip_reason("a dose report")
_COPY = Problem.from_skip_reason("a copy of another file of its series")
_UNSELECTED = Problem.from_skip_reason("a slice that --slice does not select")
IMAGE_AMONG_VOLUMES = Problem.from_skip_reason(
    "a 2-D image or a single slice, where each sample is a volume", "Such files need their own export and model."
)
_PROBLEMS_BY_ROLE = {FileRole.LOCALIZER: _LOCALIZER, FileRole.DOSE_REPORT: _DOSE_REPORT}

_COSINE_TOLERANCE = 0.01
_MIN_STACK_SIZE = 3  # slices, beside which a single image in another plane is a localizer


class FileGroup(NamedTuple):
    """The files of one volume in spatial order, or one other file, which may have a `problem`."""

    files: tuple[ScannedFile, ...]
    is_volume: bool = False


def group_series(
    files: Iterable[ScannedFile], slices: str | None = None, *, keep_localizers: bool = False
) -> Iterator[FileGroup]:
    """Yield every file in exactly one group. Slices come last, since a series may be listed in any order.

    Args:
        files: the scanned files. Those with a problem are passed through.
        slices: None to form volumes; or `all`, `middle` or an index, to select separate images from each series.
        keep_localizers: yield each file that is marked as a localizer as a 2-D image.

    Returns:
        The groups. Localizers, dose reports, copies and unselected slices are alone, with a problem to count them by.
    """
    files_by_series = defaultdict(list)
    for file in files:
        role = file.series_info.role
        if file.problem or (keep_localizers and role is FileRole.LOCALIZER):
            yield FileGroup((file,))
        elif role in _PROBLEMS_BY_ROLE:
            yield _exclude_file(file, _PROBLEMS_BY_ROLE[role])
        elif role is FileRole.SLICE and file.identity.series:
            # Anonymizers sometimes give every patient the same UIDs.
            files_by_series[file.identity.patient, file.identity.study, file.identity.series].append(file)
        else:
            is_volume = slices is None and role is FileRole.VOLUME and len(file.frame_indices) != 1
            yield FileGroup((file,), is_volume)
    for series_files in files_by_series.values():
        yield from _group_one_series(series_files, slices)


def create_volume_sample(files: Sequence[ScannedFile], representative: ScannedFile) -> ScannedFile:
    """Return `representative`, one of `files`, as their volume. Its signature changes whenever one of them does."""
    states = [(file.source_uri, file.file_signature, file.frame_indices) for file in files]
    signature = hashlib.sha256(ascii(states).encode()).hexdigest()
    return representative._replace(file_signature=signature, frame_indices=(0,), volume_files=tuple(files))


def open_volume_files(source: ImageSource, sample: ScannedFile) -> Iterator[VolumeFile]:
    """Yield the input of `read_volume`. A PACS is asked for one file at a time."""
    for file in sample.volume_files:
        yield VolumeFile(source.open(file.source_uri), file.relative_path, file.frame_indices)


def _group_one_series(files: Sequence[ScannedFile], slices: str | None) -> Iterator[FileGroup]:
    localizer_uris = {file.source_uri for file in _find_unmarked_localizers(files)}
    stack = []
    instance_keys = set()
    for file in sorted(files, key=_get_sort_key):
        instance_key = (file.identity.uid or file.source_uri, file.series_info)
        if file.source_uri in localizer_uris:
            yield _exclude_file(file, _LOCALIZER)
        elif instance_key in instance_keys and slices is not None:  # `read_volume` compares the pixels instead
            yield _exclude_file(file, _COPY)
        else:
            stack.append(file)
            instance_keys.add(instance_key)
    if not stack:
        return
    if slices is None:
        yield FileGroup(tuple(stack), is_volume=len(stack) > 1 or stack[0].frame_count > 1)
        return
    try:
        selected_indices = select_frames(range(len(stack)), slices)
    except PPEError:
        message = f"The series has no slice {slices}; choose one from 0 to {len(stack) - 1}."
        yield from (_exclude_file(file, Problem.from_failure(message)) for file in stack)
        return
    for index, file in enumerate(stack):
        yield FileGroup((file,)) if index in selected_indices else _exclude_file(file, _UNSELECTED)


def _find_unmarked_localizers(files: Sequence[ScannedFile]) -> Sequence[ScannedFile]:
    """Return the reference images that precede a reformatted stack, or all files of a three-plane series."""
    stacks: dict[tuple[float, ...], list[ScannedFile]] = {}
    for file in files:
        if normal := file.series_info.normal:
            parallel_normals = (other for other in stacks if abs(np.dot(other, normal)) > 1 - _COSINE_TOLERANCE)
            stacks.setdefault(next(parallel_normals, normal), []).append(file)
    if len(stacks) not in (2, 3):
        return []
    *smaller_stacks, largest_stack = sorted(stacks.values(), key=len)
    if len(largest_stack) >= _MIN_STACK_SIZE and all(len(stack) == 1 for stack in smaller_stacks):
        return [file for (file,) in smaller_stacks]
    is_orthogonal = all(abs(np.dot(first, second)) < _COSINE_TOLERANCE for first, second in combinations(stacks, 2))
    return files if len(stacks) == 3 and is_orthogonal else []


def _get_sort_key(file: ScannedFile) -> tuple[float, float, str, str]:
    return file.series_info.position, file.series_info.instance_number, file.identity.uid, file.source_uri


def _exclude_file(file: ScannedFile, problem: Problem) -> FileGroup:
    return FileGroup((file._replace(problem=problem),))
