"""Read files of either format into a `Volume`. pydicom and nibabel are imported on first use."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.nifti_pairs import find_header_file
from monai_ppe.owner.images.readers import translate_library_errors
from monai_ppe.owner.images.readers.common import MAX_FRAMES, MAX_VOXELS, Frame, Source
from monai_ppe.owner.images.readers.detection import detect_format
from monai_ppe.owner.images.readers.real_values import Rescale
from monai_ppe.owner.images.volumes.orientation import find_orientation
from monai_ppe.owner.images.volumes.volume import FrameCallback, SliceSource, Volume, VolumeFile
from monai_ppe.owner.images.volumes.windows import Window


def read_volume(files: Iterable[Source | VolumeFile], on_frame: FrameCallback | None = None) -> Volume:
    """Read one volume.

    Args:
        files: one NIfTI file, or the DICOM files of one series in any order, as paths or contents. They are consumed
            one at a time, so a generator may fetch them.
        on_frame: called with each frame as a 2-D image, so that the files need not be decoded again for that.

    Returns:
        The volume in canonical orientation.

    Raises:
        PPEError: if a file cannot be read, or the slices do not form one regular grid.
    """
    named_files = (_name_file(file, index) for index, file in enumerate(files))
    first_file = next(named_files, None)
    if first_file is None:
        raise PPEError("The volume has no files; give a NIfTI file, or the files of a DICOM series.")
    with _name_file_in_errors(first_file):
        source = find_header_file(first_file.source) or first_file.source
        is_nifti = detect_format(source) == "nifti"
    if not is_nifti:
        return _read_dicom_volume(chain([first_file], named_files), on_frame)
    if second_file := next(named_files, None):
        raise PPEError(f"{first_file.name} is a whole NIfTI volume, but {second_file.name} is given too; give one.")
    with _name_file_in_errors(first_file):
        return _read_nifti_volume(source, on_frame)


def _read_nifti_volume(source: Source, on_frame: FrameCallback | None) -> Volume:
    from monai_ppe.owner.images.readers.nifti import read_stored_volume

    def forward_frame(frame: Frame) -> None:
        assert on_frame is not None
        on_frame(SliceSource(0, frame.stored_index), frame.pixels)

    stored = read_stored_volume(source, forward_frame if on_frame else None)
    orientation = find_orientation(stored.voxels.shape, stored.steps)
    voxels = orientation.orient_voxels(stored.voxels)
    return Volume(
        voxels=voxels,
        rescale=stored.rescale,
        steps=orientation.orient_steps(stored.steps),
        stored_axis=orientation.stored_axis,
        sources=tuple(SliceSource(0, index) for index in range(len(voxels))),
        own_window=Window.from_range(*stored.own_range) if stored.own_range else None,
    )


def _read_dicom_volume(files: Iterable[VolumeFile], on_frame: FrameCallback | None) -> Volume:
    from monai_ppe.owner.images.volumes.dicom_slices import read_slices
    from monai_ppe.owner.images.volumes.stacking import compute_steps, order_slices

    slices = []
    voxel_count = 0
    for file_index, file in enumerate(files):
        with _name_file_in_errors(file):
            if detect_format(file.source) != "dicom":
                raise PPEError("The file is not DICOM; give one NIfTI file, or the files of a DICOM series.")
            for dicom_slice in read_slices(file, file_index, on_frame):
                slices.append(dicom_slice)
                voxel_count += dicom_slice.pixels.size
                _check_volume_size(len(slices), voxel_count)
    declares_text = any(item.declares_text for item in slices)
    slices = order_slices(slices)

    first = slices[0]
    steps = compute_steps(slices)
    sources = tuple(item.source for item in slices)
    window_counts = Counter(item.window for item in slices if item.window)
    is_uniform = len({(item.rescale, item.pixels.dtype) for item in slices}) == 1
    voxels = np.empty((len(slices), *first.pixels.shape), first.pixels.dtype if is_uniform else np.float32)
    for plane in voxels[::-1]:
        item = slices.pop()  # frees each slice once it is copied
        plane[:] = item.pixels if is_uniform else item.rescale.apply(item.pixels)

    orientation = find_orientation(voxels.shape, steps)
    return Volume(
        voxels=orientation.orient_voxels(voxels),
        rescale=first.rescale if is_uniform else Rescale(),
        steps=orientation.orient_steps(steps),
        stored_axis=orientation.stored_axis,
        sources=sources[:: orientation.signs[orientation.stored_axis]],
        modality=first.modality,
        own_window=window_counts.most_common(1)[0][0] if window_counts else None,
        declares_text=declares_text,
        is_reoriented=orientation.axes != (0, 1, 2) or orientation.signs[1:] != (1, 1),
    )


def _check_volume_size(slice_count: int, voxel_count: int) -> None:
    if slice_count > MAX_FRAMES or voxel_count > MAX_VOXELS:
        raise PPEError(
            f"The series is past the limit of {MAX_FRAMES:,} slices or {MAX_VOXELS:,} voxels; "
            "select a part of it with --where."
        )


def _name_file(file: Source | VolumeFile, index: int) -> VolumeFile:
    if not isinstance(file, VolumeFile):
        file = VolumeFile(file)
    default_name = file.source.name if isinstance(file.source, Path) else f"file {index}"
    return file._replace(name=file.name or default_name)


@contextmanager
def _name_file_in_errors(file: VolumeFile) -> Iterator[None]:
    try:
        with translate_library_errors():
            yield
    except PPEError as error:
        raise PPEError(f"{file.name}: {error}") from error
