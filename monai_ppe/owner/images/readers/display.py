"""Convert stored values to display values: 8 bits, channels first, square pixels."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from monai_ppe.owner.images.readers.common import check_pixel_count

type Curve = Callable[[np.ndarray], np.ndarray]

# Values are outliers if they are few, and lie beyond an empty gap that is twice as wide as the range of all the others.
_MAX_OUTLIER_FRACTION = 0.05
_MIN_GAP_RATIO = 2
_MIN_LEVEL_COUNT = 32  # among the others; fewer are an empty background, and the outliers are the image


class Range(NamedTuple):
    """The values that are shown as black and as white."""

    low: float
    high: float

    def compute_brightness(self, values: np.ndarray) -> np.ndarray:
        numbers = np.nan_to_num(values.astype(np.float64), nan=self.low)
        return (numbers - self.low) / ((self.high - self.low) or 1)


def compute_display_range(values: np.ndarray) -> Range:
    """Return the minimum and maximum, excluding outliers, such as a hot pixel or a label burned in at 65,535."""
    values = values.ravel(order="K")
    if values.dtype.kind == "f":
        values = values[np.isfinite(values)]
    if not values.size:
        return Range(0, 0)
    low = float(values.min())
    high = float(values.max())

    # A sample tells whether there can be a gap, so that an ordinary image is never sorted.
    sample = np.sort(values[:: values.size // 4096 | 1])
    margin = int(len(sample) * _MAX_OUTLIER_FRACTION)
    low_quantile = float(sample[margin])
    high_quantile = float(sample[-1 - margin])
    if max(high - high_quantile, low_quantile - low) <= _MIN_GAP_RATIO * (high_quantile - low_quantile):
        return Range(low, high)

    levels = np.unique(values).astype(np.float64)
    high = _find_last_before_gap(levels[levels >= low_quantile], high_quantile)
    low = -_find_last_before_gap(-levels[levels <= high_quantile][::-1], -low_quantile)
    return Range(low, high)


def _find_last_before_gap(levels: np.ndarray, start: float) -> float:
    """Among sorted levels, the first from `start` on that is followed by a wide gap, or else the last."""
    is_before_gap = (np.diff(levels) > _MIN_GAP_RATIO * (levels[:-1] - levels[0])) & (levels[:-1] >= start)
    is_before_gap[: _MIN_LEVEL_COUNT - 1] = False
    return float(levels[is_before_gap.argmax()] if is_before_gap.any() else levels[-1])


def compute_color_range(values: np.ndarray, bits: int) -> Range:
    """Colors keep the scale that their file declares, unless they use under a quarter of its many bits."""
    declared = Range(0, 2**bits - 1)
    if bits <= 8:
        return declared
    used = compute_display_range(values)
    return used if used.high < declared.high / 4 else declared


def to_8_bit(stored: np.ndarray, brightness: Curve) -> np.ndarray:
    """Apply a curve from stored values to 0..1, through a table for integers of up to 16 bits."""
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    if stored.dtype.kind not in "iu" or stored.itemsize > 2 or not stored.size:
        return _quantize_brightness(brightness(stored))
    lowest = 0 if stored.dtype.kind == "u" else int(stored.min())
    possible = np.arange(lowest, int(stored.max()) + 1).astype(stored.dtype)
    unsigned = f"u{stored.itemsize}"
    table = np.zeros(256**stored.itemsize, np.uint8)
    table[possible.view(unsigned)] = _quantize_brightness(brightness(possible))
    return look_up_levels(stored, table)


def look_up_levels(stored: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Index a uint8 `table` with the unsigned bit patterns of 8-bit or 16-bit integers."""
    indices = np.ascontiguousarray(stored).view(f"u{stored.itemsize}")
    if stored.itemsize == 1:
        return cv2.LUT(indices.reshape(len(stored), -1), table).reshape(stored.shape)
    from monai_ppe.owner.images.readers.lookup import apply_table  # numba is slow to import, and headers never need it

    return apply_table(indices, table)


def convert_for_display(pixels: np.ndarray, pixel_height: float = 1, pixel_width: float = 1) -> np.ndarray:
    """HW or HWC to CHW with square pixels. Color whose channels are all equal becomes gray."""
    if pixel_height != pixel_width and 0 < pixel_height < np.inf and 0 < pixel_width < np.inf:
        pixels = _resample_to_square_pixels(pixels, pixel_height, pixel_width)
    if pixels.ndim == 2:
        return np.ascontiguousarray(pixels)[None]
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1))
    is_gray = np.array_equal(planes[0], planes[1]) and np.array_equal(planes[0], planes[2])
    return planes[:1] if is_gray else planes


def compute_square_pixel_shape(shape: tuple[int, ...], pixel_height: float, pixel_width: float) -> tuple[int, int]:
    """Return the height and width of an image once its pixels are square. Raises `PPEError` past the pixel limit."""
    finest = min(pixel_height, pixel_width)
    height = round(shape[0] * pixel_height / finest)
    width = round(shape[1] * pixel_width / finest)
    check_pixel_count(height, width)
    return height, width


def _resample_to_square_pixels(pixels: np.ndarray, pixel_height: float, pixel_width: float) -> np.ndarray:
    height, width = compute_square_pixel_shape(pixels.shape, pixel_height, pixel_width)
    return cv2.resize(np.ascontiguousarray(pixels), (width, height), interpolation=cv2.INTER_LINEAR_EXACT)


def _quantize_brightness(brightness: np.ndarray) -> np.ndarray:
    return np.rint(brightness.clip(0, 1) * 255).astype(np.uint8)
