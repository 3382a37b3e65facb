"""Window the planes of a volume to 8 bits, and search them for text."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.preprocessing import is_constant
from monai_ppe.owner.images.readers.display import convert_for_display, look_up_levels
from monai_ppe.owner.images.readers.real_values import Rescale, compute_value_range
from monai_ppe.owner.images.volumes.windows import Window


class PlaneRenderer:
    """Applies the windows of one volume. Integers go through lookup tables, so they are never copied as floats."""

    def __init__(self, dtype: np.dtype, rescale: Rescale, windows: Sequence[Window]) -> None:
        self._rescale = rescale
        self._windows = windows
        self._tables = [_create_table(dtype, rescale, window) for window in windows] if dtype.kind in "iu" else []

    def apply_windows(self, plane: np.ndarray) -> np.ndarray:
        """Return uint8 CHW, with a channel for each window, from contiguous stored values."""
        if not self._tables:
            values = self._compute_real_values(plane)
            return np.stack([_apply_window(values, window) for window in self._windows])
        return np.stack([look_up_levels(plane, table) for table in self._tables])

    def find_text(
        self, plane: np.ndarray, channels: np.ndarray, pixel_spacing: Sequence[float]
    ) -> tuple[set[Box], float]:
        """Search each window, and the plane's full range if the windows clip it.

        Args:
            plane: contiguous stored values.
            channels: the result of `apply_windows`.
            pixel_spacing: a pixel's height and width.

        Returns:
            The boxes in the coordinates of `plane`, and the highest score of a candidate outside them.
        """
        from monai_ppe.owner.images.text import find_text  # numba is slow to import

        boxes: set[Box] = set()
        text_score = 0.0
        for image in self.render_views(plane, channels, pixel_spacing):
            detection = find_text(image)
            boxes.update(box.resize(image.shape[1:], plane.shape) for box in detection.boxes)
            text_score = max(text_score, detection.text_score)
        return boxes, text_score

    def render_views(self, plane: np.ndarray, channels: np.ndarray, pixel_spacing: Sequence[float]) -> list[np.ndarray]:
        """Return the gray CHW images, with square pixels, that `find_text` searches."""
        views = [*channels, *self._render_full_range(plane)]
        return [convert_for_display(view, *pixel_spacing) for view in views if not is_constant(view[None])]

    def _render_full_range(self, plane: np.ndarray) -> list[np.ndarray]:
        """A window may clip text to fragments or a faint trace, which the detector misses and a reader does not."""
        low, high = compute_value_range(plane, self._rescale)
        if any(window.low <= low and high <= window.high for window in self._windows):
            return []
        width = max(high - low, min(window.width for window in self._windows))  # never amplifies noise further
        full_range = Window.from_range(low, low + width)
        if not self._tables:
            return [_apply_window(self._compute_real_values(plane), full_range)]
        used_values = np.arange(int(plane.min()), int(plane.max()) + 1).astype(plane.dtype)
        unsigned = f"u{plane.itemsize}"
        table = np.zeros_like(self._tables[0])
        table[used_values.view(unsigned)] = _apply_window(self._rescale.apply(used_values), full_range)
        return [look_up_levels(plane, table)]

    def _compute_real_values(self, plane: np.ndarray) -> np.ndarray:
        return plane if self._rescale == Rescale() else self._rescale.apply(plane)


@lru_cache(maxsize=8)
def _create_table(dtype: np.dtype, rescale: Rescale, window: Window) -> np.ndarray:
    """Return the gray level of each integer of `dtype`, indexed by its unsigned bit pattern."""
    stored_values = np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)
    return _apply_window(rescale.apply(stored_values), window)


def _apply_window(values: np.ndarray, window: Window) -> np.ndarray:
    """Map float32 values to uint8. NaN is black."""
    levels = np.fmax(values, np.float32(window.low))
    levels -= np.float32(window.low)
    levels *= np.float32(255 / window.width)
    np.minimum(levels, 255, out=levels)
    return np.rint(levels, out=levels).astype(np.uint8)
