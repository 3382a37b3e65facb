"""Axis-aligned pixel rectangles."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Box(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`; `bottom` and `right` are exclusive."""

    top: int
    left: int
    bottom: int
    right: int

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def slices(self) -> tuple[slice, slice]:
        """An index into an array of shape (H, W)."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def scale(self, factor: int) -> Box:
        return Box(self.top * factor, self.left * factor, self.bottom * factor, self.right * factor)

    def resize(self, shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Box:
        """The box that covers this one once its image is resized from `shape` to `new_shape`, both (H, W)."""
        (height, width), (new_height, new_width) = shape, new_shape
        return Box(
            top=self.top * new_height // height,
            left=self.left * new_width // width,
            bottom=math.ceil(self.bottom * new_height / height),
            right=math.ceil(self.right * new_width / width),
        )

    def translate(self, row_offset: int, column_offset: int) -> Box:
        return Box(
            self.top + row_offset, self.left + column_offset, self.bottom + row_offset, self.right + column_offset
        )

    def expand(self, rows: int, columns: int) -> Box:
        return Box(self.top - rows, self.left - columns, self.bottom + rows, self.right + columns)

    def union(self, other: Box) -> Box:
        """The smallest box that contains both boxes."""
        return Box(
            top=min(self.top, other.top),
            left=min(self.left, other.left),
            bottom=max(self.bottom, other.bottom),
            right=max(self.right, other.right),
        )

    def overlaps(self, other: Box) -> bool:
        rows_overlap = self.top < other.bottom and other.top < self.bottom
        columns_overlap = self.left < other.right and other.left < self.right
        return rows_overlap and columns_overlap

    def clip(self, height: int, width: int) -> Box:
        return Box(max(0, self.top), max(0, self.left), min(height, self.bottom), min(width, self.right))


def create_box_mask(boxes: Iterable[Box], shape: tuple[int, ...]) -> np.ndarray:
    """Return a mask of shape (H, W) that is true inside the boxes."""
    mask = np.zeros(shape, bool)
    for box in boxes:
        mask[box.slices] = True
    return mask
