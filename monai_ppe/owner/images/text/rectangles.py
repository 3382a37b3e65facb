"""Rotated rectangles with quantized angles: fit them to points, and rasterize them into axis-aligned boxes."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.boxes import Box

# A redaction's outline is visible to the server, so its angle is quantized like its other coordinates.
_ANGLES = np.arange(0, 90, 7.5)
_COSINES = np.cos(np.radians(_ANGLES))
_SINES = np.sin(np.radians(_ANGLES))
_MAX_ROTATED_AREA_RATIO = 0.8  # to the axis-aligned bounding box, which is used unless a rotation saves this much
_MIN_VERTICAL_ASPECT_RATIO = 2  # an axis-aligned rectangle with a smaller height / width counts as horizontal
_STRIP_HEIGHT = 2  # pixels


class RotatedRectangle(NamedTuple):
    """`box` in a coordinate frame that is rotated clockwise by `angle` degrees about the image's top left corner.

    A text line runs along the frame's x axis, from `box.left` to `box.right`.
    """

    angle: float
    box: Box

    @property
    def thickness(self) -> int:
        return min(self.box.height, self.box.width)

    def rasterize(self) -> list[Box]:
        """Return axis-aligned boxes that cover the rectangle. They can extend beyond the image."""
        top, left, bottom, right = self.box
        if self.angle == 0:
            return [self.box]
        corners = rotate_points(np.array([(left, top), (right, top), (right, bottom), (left, bottom)]), -self.angle)
        if self.angle % 90 == 0:
            return [compute_bounding_box(corners, radius=0)]
        return list(_rasterize_quadrilateral(corners))

    def contains(self, points: np.ndarray, margin: int = 0) -> np.ndarray:
        """Return whether each (x, y) point of the image is inside the rectangle, grown by `margin`."""
        top, left, bottom, right = self.box.expand(margin, margin)
        x, y = rotate_points(points, self.angle).T
        return (left <= x) & (x <= right) & (top <= y) & (y <= bottom)


def compute_direction(angle: float) -> tuple[float, float]:
    """Return the cosine and sine of `angle` degrees, rounded so that they do not depend on the math library."""
    return round(math.cos(math.radians(angle)), 12), round(math.sin(math.radians(angle)), 12)


def rotate_points(points: np.ndarray, angle: float) -> np.ndarray:
    """Convert (x, y) points of shape (N, 2) to the frame that is rotated clockwise by `angle` degrees."""
    if angle == 0:
        return points
    cosine, sine = compute_direction(angle)
    x, y = points.T
    # Rounded, so that a point on a pixel boundary is not moved across it by floating-point error.
    return np.stack([x * cosine + y * sine, y * cosine - x * sine], axis=1).round(6)


def estimate_angle(points: np.ndarray, radius: float) -> float:
    """Return the angle of the long axis of a small rectangle that encloses (x, y) points with a margin of `radius`."""
    x, y = points.T[..., None]
    widths = np.ptp(x * _COSINES + y * _SINES, axis=0).round(6) + 2 * radius
    heights = np.ptp(y * _COSINES - x * _SINES, axis=0).round(6) + 2 * radius
    areas = widths * heights
    best = areas.argmin()
    if areas[best] < _MAX_ROTATED_AREA_RATIO * areas[0]:
        return float(_ANGLES[best] + 90 * (heights[best] > widths[best]))
    return 90 if heights[0] > _MIN_VERTICAL_ASPECT_RATIO * widths[0] else 0


def compute_bounding_box(points: np.ndarray, radius: float) -> Box:
    """Return the smallest box that encloses (x, y) points with a margin of `radius`."""
    left, top = np.floor(points.min(axis=0) - radius).astype(int).tolist()
    right, bottom = np.ceil(points.max(axis=0) + radius).astype(int).tolist()
    return Box(top, left, bottom, right)


def _rasterize_quadrilateral(corners: np.ndarray) -> Iterator[Box]:
    """Cover a convex quadrilateral that has no horizontal edge with horizontal strips. `corners` run clockwise."""
    corners = np.roll(corners, -corners[:, 1].argmin(), axis=0)
    top_corner, right_corner, bottom_corner, left_corner = corners
    tops = np.arange(math.floor(top_corner[1]), bottom_corner[1], _STRIP_HEIGHT, dtype=int)
    bottoms = tops + _STRIP_HEIGHT
    # A strip is widest in the row that is nearest to the left or the right corner.
    left_x, left_y = corners[[0, 3, 2]].T
    right_x, right_y = corners[[0, 1, 2]].T
    lefts = np.interp(left_corner[1].clip(tops, bottoms), left_y, left_x).round(6)
    rights = np.interp(right_corner[1].clip(tops, bottoms), right_y, right_x).round(6)
    edges = np.stack([tops, np.floor(lefts), bottoms, np.ceil(rights)], axis=1)
    return map(Box._make, edges.astype(int).tolist())
