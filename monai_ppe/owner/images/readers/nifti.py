"""NIfTI, reoriented by its affine to the radiological view: the patient's right on the left, head or front on top."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import nibabel
import numpy as np
from nibabel.orientations import apply_orientation, io_orientation
from nibabel.volumeutils import apply_read_scaling
from numpy.lib.recfunctions import structured_to_unstructured
from zlib_ng import gzip_ng

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.nifti_pairs import find_pixel_file
from monai_ppe.owner.images.readers.common import (
    MAX_VOXELS,
    FileRole,
    Frame,
    FrameSelector,
    Header,
    SeriesInfo,
    Source,
    check_pixel_count,
    open_source,
)
from monai_ppe.owner.images.readers.display import Range, compute_display_range, convert_for_display, to_8_bit
from monai_ppe.owner.images.readers.real_values import (
    Rescale,
    StoredPlane,
    compute_value_range,
    get_plane_dtype,
    has_air,
    sample_values,
)


class _Geometry(NamedTuple):
    orientation: np.ndarray  # maps the stored axes to right, anterior and superior
    axis: int  # of those three, the one that is sliced
    slices: int
    longest_edge: int
    pixel_height: float
    pixel_width: float


class StoredVolume(NamedTuple):
    """A file's voxels in their stored order, before scaling."""

    voxels: np.ndarray  # (k, j, i); integers of up to 16 bits, or else float32
    steps: np.ndarray  # row n is the displacement of one step along axis n, in RAS
    rescale: Rescale
    own_range: Range | None  # `cal_min` and `cal_max`, if they are a window


def read_header(source: Source, keywords: Collection[str]) -> Header:
    header = _read_nifti_header(source)
    geometry = _compute_geometry(header)
    _get_pixel_source(source, header)
    is_color = header.get_data_dtype().names is not None
    gray_role = FileRole.VOLUME if geometry.slices > 1 else FileRole.SLICE
    role = FileRole.IMAGE if is_color else gray_role
    return Header(geometry.longest_edge, geometry.slices, may_be_color=is_color, series_info=SeriesInfo(role))


def read_frames(source: Source, select: FrameSelector) -> Iterator[Frame]:
    header = _read_nifti_header(source)
    selected = select(range(_compute_geometry(header).slices))
    yield from _display_frames(_read_voxels(source, header, header.get_data_dtype()), header, selected)


def read_stored_volume(source: Source, on_frame: Callable[[Frame], None] | None = None) -> StoredVolume:
    """Read a gray volume, and pass `on_frame` each result of `read_frames`. Raises `PPEError` for color."""
    header = _read_nifti_header(source)
    geometry = _compute_geometry(header)
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise PPEError(f"The file's voxels are {header.get_value_label('datatype')}, not gray; save a gray volume.")
    voxels = _read_voxels(source, header, dtype if on_frame else get_plane_dtype(dtype))
    if on_frame:
        for frame in _display_frames(voxels, header, range(geometry.slices)):
            on_frame(frame)
    voxels = voxels.astype(get_plane_dtype(dtype), copy=False)
    steps = _get_affine(header)[:3, 2::-1].T
    return StoredVolume(voxels, steps, _get_rescale(header), _find_own_range(voxels, header))


def _read_voxels(source: Source, header: Any, dtype: np.dtype) -> np.ndarray:
    """Return unscaled (k, j, i) voxels as `dtype`. They are read one plane at a time, so memory holds one copy."""
    width, height, plane_count = _get_shape(header)
    stored_dtype = header.get_data_dtype()
    voxels = np.empty((plane_count, height, width), dtype)
    with _open_stream(_get_pixel_source(source, header)) as file:
        file.seek(header.get_data_offset())
        for plane in voxels:
            content = file.read(plane.size * stored_dtype.itemsize)
            if len(content) < plane.size * stored_dtype.itemsize:
                raise PPEError("The file is truncated in its voxels; copy it again or remove it.")
            plane[:] = np.frombuffer(content, stored_dtype).reshape(height, width)
        file.read(1)  # gzip verifies its checksum at the end of the stream
    return voxels


def _display_frames(voxels: np.ndarray, header: Any, indices: Iterable[int]) -> Iterator[Frame]:
    geometry = _compute_geometry(header)
    pixel_spacing = (geometry.pixel_height, geometry.pixel_width)
    oriented = np.moveaxis(apply_orientation(voxels.T, geometry.orientation), geometry.axis, 0)
    planes = oriented.transpose(0, 2, 1)[:, ::-1, ::-1]
    if voxels.dtype.names:
        for index in indices:
            yield Frame(index, convert_for_display(structured_to_unstructured(planes[index])[..., :3], *pixel_spacing))
        return

    rescale = _get_rescale(header)
    window = _compute_window(voxels, header)

    def compute_brightness(values: np.ndarray) -> np.ndarray:
        return window.compute_brightness(apply_read_scaling(values, *rescale))

    @cache
    def needs_window() -> bool:
        return has_air(sample_values(planes, rescale)) and _find_own_range(voxels, header) is None

    def read_plane(index: int) -> StoredPlane:
        values = planes[index].astype(get_plane_dtype(voxels.dtype), order="C")
        return StoredPlane(values, rescale, pixel_spacing, needs_window())

    for index in indices:
        pixels = convert_for_display(to_8_bit(planes[index], compute_brightness), *pixel_spacing)
        yield Frame(index, pixels, read_plane=partial(read_plane, index))


@contextmanager
def _open_stream(source: Source) -> Iterator[Any]:
    """nibabel detects compression by file name, so this decompresses by signature. zlib-ng is twice as fast as zlib."""
    with open_source(source) as file:
        is_gzip = file.read(3) == b"\x1f\x8b\x08"
        file.seek(0)
        yield gzip_ng.GzipNGFile(fileobj=file) if is_gzip else file


def _read_nifti_header(source: Source) -> Any:
    with _open_stream(source) as file:
        is_version_2 = file.read(8)[4:] in (b"n+2\0", b"ni2\0")
        file.seek(0)
        header_class = nibabel.Nifti2Header if is_version_2 else nibabel.Nifti1Header
        return header_class(file.read(header_class.sizeof_hdr), check=False)


def _get_pixel_source(source: Source, header: Any) -> Source:
    if b"+" in header["magic"].item():
        header["vox_offset"] = max(header["vox_offset"], header.single_vox_offset)
        return source
    pixels = find_pixel_file(source)
    if pixels is None:
        raise PPEError("The file is half of a NIfTI pair; put its .img file beside it, under the same name.")
    return pixels


def _get_shape(header: Any) -> tuple[int, ...]:
    shape = header.get_data_shape()
    if np.prod(shape[3:]) > 1:
        raise PPEError(f"The file has more than three dimensions, {shape}; save one time point or channel per file.")
    if np.prod(shape, dtype=float) > MAX_VOXELS:
        raise PPEError(f"{shape} is past the limit of {MAX_VOXELS:,} voxels; crop or shrink it first.")
    return (*shape, 1, 1)[:3]


def _compute_geometry(header: Any) -> _Geometry:
    """The sliced axis is a flat one, or else a much thicker one, or else the one that points up."""
    affine = _get_affine(header)
    orientation = io_orientation(affine)
    order = np.argsort(orientation[:, 0])
    shape = np.array(_get_shape(header))[order]
    spacing = nibabel.affines.voxel_sizes(affine)[order]
    axis = max(
        range(3),
        key=lambda candidate: (shape[candidate] == 1, spacing[candidate] > 1.5 * np.median(spacing), candidate),
    )
    width, height = np.delete(shape, axis).tolist()
    check_pixel_count(height, width)
    pixel_width, pixel_height = np.delete(spacing, axis).tolist()
    return _Geometry(orientation, axis, int(shape[axis]), max(height, width), pixel_height, pixel_width)


def _get_affine(header: Any) -> np.ndarray:
    """The sform, or the qform where that is missing or flat, as it often is for a single slice."""
    sform, has_sform = header.get_sform(coded=True)
    if has_sform and _is_full_rank(sform):
        return sform
    spacing = np.abs(np.nan_to_num(header["pixdim"][1:4]))
    header["pixdim"][1:4] = np.where(spacing > 0, spacing, 1)
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    if header["qform_code"]:
        return header.get_qform()
    if has_sform:
        columns = sform[:3, :3].T
        missing = int(np.abs(np.nan_to_num(columns)).sum(axis=1).argmin())
        columns[missing] = np.cross(columns[missing - 2], columns[missing - 1])
        if _is_full_rank(sform):
            return sform
    return header.get_base_affine()


def _is_full_rank(affine: np.ndarray) -> bool:
    return bool(np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3)


def _get_rescale(header: Any) -> Rescale:
    slope, intercept = header.get_slope_inter()
    return Rescale(slope or 1, intercept or 0)


def _get_calibrated_range(header: Any) -> Range | None:
    calibrated = Range(float(header["cal_min"]), float(header["cal_max"]))
    return calibrated if calibrated.low < calibrated.high else None


def _find_own_range(voxels: np.ndarray, header: Any) -> Range | None:
    """Some converters fill `cal_min` and `cal_max` with the range of the data, which is no window."""
    calibrated = _get_calibrated_range(header)
    if calibrated is None or not np.isfinite(calibrated).all():
        return None
    return None if calibrated == compute_value_range(voxels, _get_rescale(header)) else calibrated


def _compute_window(voxels: np.ndarray, header: Any) -> Range:
    """One range for the whole volume, in real units, so that its slices match."""
    rescale = _get_rescale(header)
    if calibrated := _get_calibrated_range(header):
        return calibrated
    if voxels.dtype == np.uint8 and rescale == Rescale():
        return Range(0, 255)
    return Range(*sorted(apply_read_scaling(np.array(compute_display_range(voxels), float), *rescale).tolist()))
