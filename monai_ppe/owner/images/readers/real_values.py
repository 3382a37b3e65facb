"""The values of CT, MR and PET in their real units, such as HU, before any window is applied."""

import math
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.readers.display import Range

_SAMPLE_SIZE = 500_000  # voxels
_AIR_RANGE = Range(-1100, -850)  # HU
_MIN_AIR_FRACTION = 0.05


class Rescale(NamedTuple):
    """The linear map from stored values to real units."""

    slope: float = 1
    intercept: float = 0

    def apply(self, stored: np.ndarray) -> np.ndarray:
        """Return float32 values, with NaN for non-finite ones. Both terms have the precision of a NIfTI header."""
        values = stored * np.float64(np.float32(self.slope)) + np.float32(self.intercept)
        return np.where(np.isfinite(values), values, np.nan).astype(np.float32)


class StoredPlane(NamedTuple):
    """One slice, to which a window can be applied."""

    values: np.ndarray  # HW; integers of up to 16 bits, or float32
    rescale: Rescale
    pixel_spacing: tuple[float, ...]  # between rows, and between columns
    needs_window: bool  # it is CT, and its file has no window


def get_plane_dtype(dtype: np.dtype) -> np.dtype:
    """Return the type in which stored values of `dtype` are held."""
    is_short_integer = dtype.kind in "iu" and dtype.itemsize <= 2
    return dtype.newbyteorder("=") if is_short_integer else np.dtype(np.float32)


def compute_value_range(stored: np.ndarray, rescale: Rescale) -> Range:
    """Return the lowest and highest finite value in real units, or zeros if there is none."""
    extremes = np.array([stored.min(), stored.max()])
    if not np.isfinite(extremes).all():
        is_finite = np.isfinite(stored)
        if not is_finite.any():
            return Range(0, 0)
        extremes = np.array([stored.min(where=is_finite, initial=np.inf), stored.max(where=is_finite, initial=-np.inf)])
    return Range(*sorted(rescale.apply(extremes).tolist()))


def sample_values(voxels: np.ndarray, rescale: Rescale) -> np.ndarray:
    """Return the finite real values on a regular grid in every slice of (D, H, W) `voxels`."""
    step = math.ceil(math.sqrt(voxels.size / _SAMPLE_SIZE))
    values = rescale.apply(voxels[:, step // 2 :: step, step // 2 :: step])
    return values[np.isfinite(values)]


def has_air(sample: np.ndarray) -> bool:
    """Return whether the result of `sample_values` is CT, for a file that names no modality."""
    air_count = np.count_nonzero((sample >= _AIR_RANGE.low) & (sample <= _AIR_RANGE.high))
    return bool(air_count > _MIN_AIR_FRACTION * len(sample))
