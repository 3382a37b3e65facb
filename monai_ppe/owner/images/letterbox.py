"""Resize an image without distortion, and center it in a black square."""

import math

import cv2
import numpy as np

from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.pyramid import Pyramid


def letterbox_image(image: np.ndarray | Pyramid, size: int) -> np.ndarray:
    """Resize and pad a CHW image of any shape to `size` x `size`."""
    pyramid = image if isinstance(image, Pyramid) else Pyramid(image)
    channels, height, width = pyramid[0].shape
    if height == width == size:
        return pyramid[0]
    region = compute_image_region(height, width, size)
    level = _select_pyramid_level(height, width, region)
    method = cv2.INTER_AREA if size < max(height, width) else cv2.INTER_LINEAR_EXACT
    square = np.zeros((channels, size, size), pyramid[0].dtype)
    for channel, output_channel in zip(pyramid[level], square):
        output_channel[region.slices] = cv2.resize(channel, (region.width, region.height), interpolation=method)
    return square


def convert_channels(image: np.ndarray, channels: int) -> np.ndarray:
    """Convert a CHW image to 1 or 3 `channels`: grayscale is repeated, and color becomes its luma."""
    if len(image) == channels:
        return image
    if channels == 3:
        return image.repeat(3, axis=0)
    return cv2.cvtColor(cv2.merge(list(image)), cv2.COLOR_RGB2GRAY)[None]


def letterbox_box(box: Box, height: int, width: int, size: int) -> Box:
    """Return the output pixels to which `box`, in an image of `height` x `width`, contributes."""
    region = compute_image_region(height, width, size)
    step = 2 ** _select_pyramid_level(height, width, region)
    row_scale = region.height / (height // step)
    column_scale = region.width / (width // step)
    scaled = Box(
        top=math.floor(box.top // step * row_scale),
        left=math.floor(box.left // step * column_scale),
        bottom=math.ceil(math.ceil(box.bottom / step) * row_scale),
        right=math.ceil(math.ceil(box.right / step) * column_scale),
    )
    return scaled.clip(region.height, region.width).translate(region.top, region.left)


def compute_image_region(height: int, width: int, size: int) -> Box:
    """Return the region of the square that an image of `height` x `width` occupies."""
    scale = size / max(height, width)
    resized_height = max(1, round(height * scale))
    resized_width = max(1, round(width * scale))
    top = (size - resized_height) // 2
    left = (size - resized_width) // 2
    return Box(top, left, top + resized_height, left + resized_width)


def _select_pyramid_level(height: int, width: int, region: Box) -> int:
    """Return the smallest pyramid level that is at least twice as large as `region`."""
    level = 0
    while height >> level >= 4 * region.height and width >> level >= 4 * region.width:
        level += 1
    return level
