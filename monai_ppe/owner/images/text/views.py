"""A pyramid level in a rotated coordinate frame, sampled on demand."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.text.network import CELL_SIZE
from monai_ppe.owner.images.text.rectangles import compute_bounding_box, compute_direction, rotate_points


class View(NamedTuple):
    """A grid of cells that covers `planes`, in which text at a clockwise `angle` is horizontal."""

    planes: np.ndarray  # uint8 (C, H, W)
    angle: float  # degrees
    bounds: Box  # in cells of the frame that `rotate_points` converts to

    def crop(self, window: Box, shift: int = 0) -> np.ndarray:
        """Return the network input for `window`, in cells from the corner of `bounds`, moved by `shift` pixels."""
        box = window.translate(self.bounds.top, self.bounds.left).scale(CELL_SIZE).translate(shift, shift)
        if self.angle == 0:
            return _crop_with_border(self.planes, box.top, box.left, box.height, box.width)
        cosine, sine = compute_direction(self.angle)
        return _crop_rotated_with_border(self.planes, box.top, box.left, box.height, box.width, cosine, sine)


class ScoredView(NamedTuple):
    view: View
    logits: np.ndarray  # from the refinement network, 2 x 2 for each cell of the view


def create_view(planes: np.ndarray, angle: float = 0) -> View:
    _, height, width = planes.shape
    if angle == 0:
        return View(planes, angle, Box(0, 0, math.ceil(height / CELL_SIZE), math.ceil(width / CELL_SIZE)))
    corners = np.array([(0, 0), (width, 0), (width, height), (0, height)]) / CELL_SIZE
    return View(planes, angle, compute_bounding_box(rotate_points(corners, angle), radius=0))


@njit(cache=True, nogil=True)
def _crop_with_border(planes: np.ndarray, top: int, left: int, height: int, width: int) -> np.ndarray:
    """Return a channels-last crop with a border of one pixel. Outside the image, its edge is replicated."""
    channel_count, image_height, image_width = planes.shape
    crop = np.empty((height + 2, width + 2, channel_count), np.float32)
    valid_width = max(0, min(width, image_width - left))
    for y in range(height + 2):
        for channel in range(channel_count):
            source_row = planes[channel, min(max(top + y - 1, 0), image_height - 1)]
            source = source_row[left:]
            target = crop[y, 1:].reshape(-1)
            if channel_count == 1:  # a separate loop, which the compiler vectorizes
                for x in range(valid_width):
                    target[x] = source[x]
            else:
                for x in range(valid_width):
                    target[x * channel_count + channel] = source[x]
            crop[y, 0, channel] = source_row[min(max(left - 1, 0), image_width - 1)]
            for x in range(valid_width, width + 1):
                crop[y, x + 1, channel] = source_row[min(left + x, image_width - 1)]
    return crop


@njit(cache=True, nogil=True)
def _crop_rotated_with_border(
    planes: np.ndarray, top: int, left: int, height: int, width: int, cosine: float, sine: float
) -> np.ndarray:
    """Like `_crop_with_border`, in a rotated frame. The bilinear sampling gives the same result on every CPU."""
    channel_count, image_height, image_width = planes.shape
    crop = np.empty((height + 2, width + 2, channel_count), np.float32)
    for row in range(height + 2):
        frame_y = top + row - 0.5  # the pixel's center
        for column in range(width + 2):
            frame_x = left + column - 0.5
            x = min(max(frame_x * cosine - frame_y * sine - 0.5, 0.0), image_width - 1.0)
            y = min(max(frame_x * sine + frame_y * cosine - 0.5, 0.0), image_height - 1.0)
            x0, y0 = int(x), int(y)
            x1, y1 = min(x0 + 1, image_width - 1), min(y0 + 1, image_height - 1)
            x_weight, y_weight = x - x0, y - y0
            for channel in range(channel_count):
                upper = planes[channel, y0, x0] * (1 - x_weight) + planes[channel, y0, x1] * x_weight
                lower = planes[channel, y1, x0] * (1 - x_weight) + planes[channel, y1, x1] * x_weight
                crop[row, column, channel] = upper * (1 - y_weight) + lower * y_weight
    return crop
