"""Convert an image of any dtype to the uint8 or uint16 pixels that a cipher takes."""

import math
from typing import Any

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.display import Range, to_8_bit

_MAX_UINT8 = 255
_MAX_UINT16 = 65535


def parse_input_range(input_range: Any) -> Range | None:
    if input_range is None:
        return None
    try:
        low, high = map(float, input_range)
    except TypeError, ValueError:
        low = high = math.nan
    if isinstance(input_range, str) or not -math.inf < low < high < math.inf:
        raise PPEError(f"input_range must be two finite numbers (low, high) with low < high, not {input_range!r}.")
    return Range(low, high)


def is_8_bit(values: np.ndarray) -> bool:
    """Whether all `values` are integers from 0 to 255."""
    return values.dtype == np.uint8 or _has_integers_up_to(values, _MAX_UINT8)


def check_is_finite(values: np.ndarray) -> None:
    if values.dtype.kind not in "buif":
        raise PPEError(f"The image's dtype is {values.dtype}; pass an image of real numbers.")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise PPEError("The image contains NaN or infinity; replace those values in the file or the array.")


def quantize_pixels(values: np.ndarray, input_range: Range | None) -> np.ndarray:
    """Map `input_range` to 0..255. Without one, integers keep their values, in uint8 if they fit and else in uint16."""
    check_is_finite(values)
    if input_range is not None:
        pixels = to_8_bit(values, input_range.compute_brightness)
        if np.count_nonzero(np.bincount(pixels.ravel())) <= 2 < len(np.unique(values)):
            raise PPEError(
                f"input_range={tuple(input_range)} leaves at most 2 gray levels of an image with values from "
                f"{values.min():g} to {values.max():g}; pass the range that the preceding transforms produce."
            )
        return pixels
    if values.dtype in (np.uint8, np.uint16):
        return values
    if is_8_bit(values):
        return values.astype(np.uint8)
    if _has_integers_up_to(values, _MAX_UINT16):
        return values.astype(np.uint16)
    raise PPEError(
        f"The image has {values.dtype} values from {values.min():g} to {values.max():g}, which are not all integers "
        f"from 0 to {_MAX_UINT16}, and input_range is None. Pass input_range=(low, high), the values to quantize to 0 "
        "and 255: (0, 1) after ScaleIntensity, or (0, 255) after resizing an 8-bit image."
    )


def _has_integers_up_to(values: np.ndarray, maximum: int) -> bool:
    is_in_range = values.min() >= 0 and float(values.max()) <= maximum
    return bool(is_in_range and (values.dtype.kind != "f" or (values == np.rint(values)).all()))
