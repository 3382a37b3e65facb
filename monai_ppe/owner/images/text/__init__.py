"""Detect burned-in text of any size and orientation, in any kind of image.

Each level of an image pyramid is searched for glyphs 7 to 30 pixels tall. A small proposal network scores the whole
level, and a larger refinement network scores only the proposed regions, each rotated to horizontal.
"""

import functools
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.pyramid import Pyramid
from monai_ppe.owner.images.text.lines import find_lines
from monai_ppe.owner.images.text.network import CELL_SIZE
from monai_ppe.owner.images.text.rectangles import RotatedRectangle
from monai_ppe.owner.images.text.search import score_level

_MIN_IMAGE_SIZE = 48  # pixels; a name does not fit in a smaller image
_MIN_LEVEL_SIZE = 100
_REPEAT_MARGIN = 8  # pixels
_MIN_MERGED_LINE_COUNT = 3
_MIN_MERGED_AREA_FRACTION = 0.4


class TextDetection(NamedTuple):
    boxes: tuple[Box, ...] = ()
    text_score: float = 0  # 0 to 1: how close the best candidate outside `boxes` came to its threshold


class _Redaction(NamedTuple):
    """A rectangle and its rasterization, in the pixels of the full-size image."""

    rectangle: RotatedRectangle
    boxes: list[Box]
    bounding_box: Box


def find_text(image: np.ndarray | Pyramid) -> TextDetection:
    """Return boxes that cover the text in a uint8 CHW image: light, dark or colored, at any angle, flipped or not."""
    pyramid = image if isinstance(image, Pyramid) else Pyramid(image)
    _, height, width = pyramid[0].shape
    redactions: list[_Redaction] = []
    candidates = []
    for level in range(_count_levels(height, width)):
        scale = 2**level
        finer_redactions = list(redactions)
        scored_views = score_level(_compute_planes(pyramid[level]))
        for line in find_lines(scored_views, is_downsampled=level > 0):
            if _repeats_finer_line(line.points * scale, finer_redactions):
                continue
            candidates.append((line.text_score, line.bounding_box.scale(scale)))
            for rectangle in line.rectangles:
                redaction = _create_redaction(rectangle, scale, height, width)
                if redaction and not _merges_finer_lines(redaction, finer_redactions):
                    redactions.append(redaction)
    boxes = {box for redaction in redactions for box in redaction.boxes}
    unredacted_scores = [score for score, candidate in candidates if not any(map(candidate.overlaps, boxes))]
    return TextDetection(tuple(sorted(boxes)), max(unredacted_scores, default=0))


def _create_redaction(rectangle: RotatedRectangle, scale: int, height: int, width: int) -> _Redaction | None:
    """Return None if the scaled rectangle lies outside the image of `height` x `width`."""
    clipped_boxes = [box.scale(scale).clip(height, width) for box in rectangle.rasterize()]
    boxes = [box for box in clipped_boxes if box.height > 0 and box.width > 0]
    if not boxes:
        return None
    return _Redaction(rectangle._replace(box=rectangle.box.scale(scale)), boxes, functools.reduce(Box.union, boxes))


def _repeats_finer_line(points: np.ndarray, finer_redactions: list[_Redaction]) -> bool:
    """Return whether a rotated rectangle already covers `points`. A coarse level would only thicken it."""
    rectangles = [finer.rectangle for finer in finer_redactions if finer.rectangle.angle]
    return any(rectangle.contains(points, margin=_REPEAT_MARGIN).all() for rectangle in rectangles)


def _merges_finer_lines(redaction: _Redaction, finer_redactions: list[_Redaction]) -> bool:
    """A coarse level detects several small lines as one large line, which would also redact the gaps between them."""
    bounds = redaction.bounding_box
    overlapping = [finer for finer in finer_redactions if finer.bounding_box.overlaps(bounds)]
    thin_count = sum(2 * finer.rectangle.thickness < redaction.rectangle.thickness for finer in overlapping)
    if thin_count < _MIN_MERGED_LINE_COUNT:
        return False
    coarse_mask = _compute_cropped_mask(redaction.boxes, bounds)
    finer_mask = _compute_cropped_mask([box for finer in overlapping for box in finer.boxes], bounds)
    return bool(finer_mask[coarse_mask].mean() > _MIN_MERGED_AREA_FRACTION)


def _compute_cropped_mask(boxes: list[Box], crop: Box) -> np.ndarray:
    shifted_boxes = [box.translate(-crop.top, -crop.left) for box in boxes if box.overlaps(crop)]
    return create_box_mask([box.clip(crop.height, crop.width) for box in shifted_boxes], (crop.height, crop.width))


def _count_levels(height: int, width: int) -> int:
    if max(height, width) < _MIN_IMAGE_SIZE:
        return 0
    count = 1
    while max(height, width) >> count >= _MIN_LEVEL_SIZE and min(height, width) >> count >= CELL_SIZE:
        count += 1
    return count


def _compute_planes(image: np.ndarray) -> np.ndarray:
    """Return the network input: for color, each pixel's maximum and minimum channel. Any hue has contrast in one."""
    if len(image) == 1:
        return image
    return np.stack([image.max(axis=0), image.min(axis=0)])
