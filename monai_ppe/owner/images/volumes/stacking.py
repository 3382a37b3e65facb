"""Order the slices of a series, and verify that they form one regular grid."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.dicom.frame_order import PARALLEL_TOLERANCE
from monai_ppe.owner.images.volumes.dicom_slices import DIMENSION_NAMES, DicomSlice

_SAME_POSITION_MM = 0.005
_SPACING_TOLERANCE = 0.2  # of the slice spacing; some scanners round positions to 0.1 mm
_MAX_LISTED_VALUES = 4
_SEPARATE_IMAGES_REMEDY = "export separate images with --slice all"


def order_slices(slices: Sequence[DicomSlice]) -> list[DicomSlice]:
    """Return the slices in the order of their positions, without exact copies.

    Raises:
        PPEError: if they differ in series, size or orientation, share a position, or are unevenly spaced.
    """
    _check_same_grid(slices)
    normal = slices[0].plane.normal
    ordered: list[DicomSlice] = []
    for current in sorted(slices, key=lambda item: float(item.plane.origin @ normal)):
        if not ordered or (current.plane.origin - ordered[-1].plane.origin) @ normal > _SAME_POSITION_MM:
            ordered.append(current)
        elif not _is_copy(current, ordered[-1]):
            raise _create_repetition_error(ordered[-1], current, slices)
    if len(ordered) == 1 and len({_get_instance_key(item) for item in slices}) > 1:
        raise _create_repetition_error(slices[0], slices[-1], slices)
    if len(ordered) > 2:
        _check_even_spacing(ordered, normal)
        _check_collinear_origins(ordered, normal)
    return ordered


def compute_steps(ordered: Sequence[DicomSlice]) -> np.ndarray:
    """Return the displacement to the next slice, row and column, in RAS."""
    first = ordered[0]
    slice_step = first.plane.normal
    if len(ordered) > 1:
        slice_step = (ordered[-1].plane.origin - first.plane.origin) / (len(ordered) - 1)
    return np.vstack([slice_step, first.plane.directions * np.array(first.pixel_spacing)[:, None]])


def _check_same_grid(slices: Sequence[DicomSlice]) -> None:
    first = slices[0]
    for other in slices[1:]:
        if other.tags.get("SeriesInstanceUID") != first.tags.get("SeriesInstanceUID"):
            raise PPEError(
                f"{first.file_name} and {other.file_name} differ in SeriesInstanceUID; give the files of one series."
            )
        spacing_error = max(abs(a / b - 1) for a, b in zip(other.pixel_spacing, first.pixel_spacing))
        if np.abs(other.plane.directions - first.plane.directions).max() > PARALLEL_TOLERANCE:
            difference = "orientation (ImageOrientationPatient)"
        elif other.pixels.shape != first.pixels.shape:
            difference = f"size, {first.pixels.shape} and {other.pixels.shape}"
        elif spacing_error > 0.001:
            difference = f"PixelSpacing, {first.pixel_spacing} and {other.pixel_spacing}"
        else:
            continue
        raise PPEError(
            f"Slices of the series differ in {difference}: {_format_name(first)} and {_format_name(other)}; "
            f"select one stack with --where, or {_SEPARATE_IMAGES_REMEDY}."
        )


def _is_copy(first: DicomSlice, second: DicomSlice) -> bool:
    return first.rescale == second.rescale and np.array_equal(first.pixels, second.pixels)


def _get_instance_key(item: DicomSlice) -> tuple[str, int]:
    return "".join(item.tags.get("SOPInstanceUID", [])), item.source.frame


def _create_repetition_error(first: DicomSlice, second: DicomSlice, slices: Sequence[DicomSlice]) -> PPEError:
    for keyword, dimension_name in DIMENSION_NAMES.items():
        distinct_values = set(first.tags.get(keyword, [])) ^ set(second.tags.get(keyword, []))
        if not distinct_values:
            continue
        values = dict.fromkeys("\\".join(item.tags.get(keyword, ["none"])) for item in slices)
        listed = ", ".join(list(values)[:_MAX_LISTED_VALUES]) + (", ..." if len(values) > _MAX_LISTED_VALUES else "")
        return PPEError(
            f"The series holds several {dimension_name} ({keyword} is {listed}); "
            f"select one, as with --where '{keyword}={min(distinct_values)}'."
        )
    return PPEError(
        f"A slice position is repeated with different pixels ({_format_name(first)} and {_format_name(second)}), and "
        "no standard tag gives an echo, b-value or time point; remove the repeated slices, or convert the series to "
        "one NIfTI file for each volume."
    )


def _check_even_spacing(ordered: Sequence[DicomSlice], normal: np.ndarray) -> None:
    positions = np.array([item.plane.origin for item in ordered]) @ normal
    gaps = np.diff(positions)
    spacing = np.quantile(gaps, 0.25, method="lower")  # the gaps of missing slices may be the majority
    multiples = gaps / spacing
    is_irregular = np.abs(multiples - 1) > _SPACING_TOLERANCE
    drift = np.abs(positions - np.linspace(positions[0], positions[-1], len(positions))).max()
    if not is_irregular.any() and drift < spacing / 2:
        return
    before, after = list(pairwise(ordered))[np.abs(multiples - 1).argmax()]
    location = f"between {_format_name(before)} and {_format_name(after)}"
    step_counts = np.maximum(1, multiples.round())
    if is_irregular.any() and np.abs(multiples - step_counts).max() <= _SPACING_TOLERANCE:
        raise PPEError(
            f"The series has missing slices ({int((step_counts - 1).sum())} at a spacing of {spacing:.3g} mm, with a "
            f"gap {location}); copy the whole series again, or {_SEPARATE_IMAGES_REMEDY}."
        )
    raise PPEError(
        f"The series has uneven slice spacing (from {gaps.min():.3g} to {gaps.max():.3g} mm, as {location}); "
        f"select one part with --where, resample it to a NIfTI file, or {_SEPARATE_IMAGES_REMEDY}."
    )


def _check_collinear_origins(ordered: Sequence[DicomSlice], normal: np.ndarray) -> None:
    """Gantry tilt shifts every slice by the same amount. Any other shift would misalign them."""
    displacements = np.array([item.plane.origin for item in ordered]) - ordered[0].plane.origin
    fractions = displacements @ normal / (displacements[-1] @ normal)
    errors = np.linalg.norm(displacements - np.outer(fractions, displacements[-1]), axis=1)
    if errors.max() > max(ordered[0].pixel_spacing):
        raise PPEError(
            f"A slice is shifted in its plane ({_format_name(ordered[errors.argmax()])}, by {errors.max():.3g} mm); "
            f"select one stack with --where, or {_SEPARATE_IMAGES_REMEDY}."
        )


def _format_name(item: DicomSlice) -> str:
    return f"frame {item.source.frame} of {item.file_name}" if item.source.frame else item.file_name
