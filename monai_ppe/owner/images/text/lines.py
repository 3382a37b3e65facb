"""Group the refinement network's logits into text lines, and compute the rectangles that redact them."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.text.network import CELL_SIZE, MAX_GLYPH_HEIGHT
from monai_ppe.owner.images.text.rectangles import RotatedRectangle, compute_bounding_box, estimate_angle, rotate_points
from monai_ppe.owner.images.text.regions import Region, find_regions
from monai_ppe.owner.images.text.views import ScoredView, View

_LOGIT_STRIDE = 4  # pixels between the refinement network's logits
_LOGIT_RADIUS = _LOGIT_STRIDE / 2

# In logits, chosen on validation images. A candidate line is a region above REGION_THRESHOLD, and it is text if its
# peak reaches _PEAK_THRESHOLD plus penalties. Most false positives are thick, rotated, or in a cluttered image.
REGION_THRESHOLD = -1.5
_PEAK_THRESHOLD = 1.0
_THICKNESS_PENALTY = 1.3  # for each doubling of _TYPICAL_THICKNESS
_ROTATION_PENALTY = 2.0  # in a rotated view
_VERTICAL_PENALTY = 3.3  # for a line that is vertical in its view; real text is detected in another view
_OVERSIZE_PENALTY = 1.3
_CLUTTER_PENALTY = 1.0  # for each doubling of _TYPICAL_WEAK_REGION_COUNT
_TYPICAL_WEAK_REGION_COUNT = 2
_TYPICAL_THICKNESS = 16  # pixels of the level
_OVERSIZE_FRACTION = 1 / 14  # of the image size

_ROTATED_PRIORITY_FACTOR = 1.5

_MARGIN = 1  # pixels of the level
_END_PADDING = 0.5  # of a line's thickness, at each end, for a glyph that has no contrast with its background


class _Quantization(NamedTuple):
    """The server sees a redaction's area in each zone, so its edges are rounded outward to hide a name's length."""

    end_step_count: int  # grid steps across the image, for the ends of a line
    side_step: int  # pixels of the level
    min_fill_fraction: float  # a rectangle that its region fills less is bisected


_HORIZONTAL_QUANTIZATION = _Quantization(end_step_count=14, side_step=4, min_fill_fraction=0.65)
# Coarser, because a rotated rectangle also varies in angle, and crosses more zones.
_ROTATED_QUANTIZATION = _Quantization(end_step_count=7, side_step=8, min_fill_fraction=0.45)


class Line(NamedTuple):
    view_angle: float
    points: np.ndarray  # the (x, y) centers of its logits
    rectangles: list[RotatedRectangle]  # empty unless the line is text
    text_score: float  # 1 for text

    @property
    def bounding_box(self) -> Box:
        return compute_bounding_box(self.points, _LOGIT_RADIUS)

    @property
    def priority(self) -> float:
        """A rotated view is aligned with its line, whereas the upright view also detects slanted lines."""
        return len(self.points) * (_ROTATED_PRIORITY_FACTOR if self.view_angle else 1)


def find_lines(scored_views: Iterable[ScoredView], is_downsampled: bool) -> list[Line]:
    """Return the candidate text lines in the views of one level, in the pixels of that level."""
    lines = [line for view, logits in scored_views for line in _find_lines_in_view(view, logits, is_downsampled)]
    return [line for line in lines if not (line.rectangles and _is_fragment(line, lines))]


def _is_fragment(line: Line, lines: list[Line]) -> bool:
    """Non-maximum suppression: a view at the wrong angle detects fragments of a line, which would reveal its glyphs."""
    return any(
        rectangle.contains(line.points, margin=_LOGIT_STRIDE).all()
        for other in lines
        if other.view_angle != line.view_angle and other.priority > line.priority
        for rectangle in other.rectangles
    )


def _find_lines_in_view(view: View, logits: np.ndarray, is_downsampled: bool) -> Iterator[Line]:
    level_size = math.ceil(max(view.planes.shape[1:]) / CELL_SIZE) * CELL_SIZE
    origin = np.array([view.bounds.left, view.bounds.top]) * CELL_SIZE
    regions = find_regions(logits, REGION_THRESHOLD)
    view_penalty = _compute_clutter_penalty(regions) + (_ROTATION_PENALTY if view.angle else 0)
    for region in regions:
        view_points = origin + (region.compute_points() + 0.5) * _LOGIT_STRIDE
        level_points = rotate_points(view_points, -view.angle)
        threshold = _compute_threshold(region, level_size, is_downsampled) + view_penalty
        if region.peak < threshold:
            yield Line(
                view.angle,
                level_points,
                [],
                text_score=(region.peak - REGION_THRESHOLD) / (threshold - REGION_THRESHOLD),
            )
            continue
        rectangles = _compute_rectangles(view_points, view.angle, level_size)
        yield Line(view.angle, level_points, rectangles, text_score=1)


def _compute_rectangles(view_points: np.ndarray, view_angle: float, level_size: int) -> list[RotatedRectangle]:
    residual_angle = estimate_angle(view_points, _LOGIT_RADIUS)
    angle = view_angle + residual_angle
    quantization = _ROTATED_QUANTIZATION if angle else _HORIZONTAL_QUANTIZATION
    segments = _split_into_segments(rotate_points(view_points, residual_angle), quantization.min_fill_fraction)
    if residual_angle % 90:  # the outermost logits of a slanted line already lie beyond its glyphs
        segments = (segment.expand(-_LOGIT_STRIDE // 2, 0) for segment in segments)
    end_step = level_size // quantization.end_step_count
    return [RotatedRectangle(angle, _pad_segment(segment, end_step, quantization.side_step)) for segment in segments]


def _compute_clutter_penalty(regions: list[Region]) -> float:
    weak_count = sum(region.peak < _PEAK_THRESHOLD for region in regions)
    return _CLUTTER_PENALTY * math.log2(min(max(1, weak_count / _TYPICAL_WEAK_REGION_COUNT), 4))


def _compute_threshold(region: Region, level_size: int, is_downsampled: bool) -> float:
    thickness = _LOGIT_STRIDE * region.area / max(region.box.height, region.box.width)
    threshold = _PEAK_THRESHOLD
    threshold += _THICKNESS_PENALTY * min(max(-0.5, math.log2(thickness / _TYPICAL_THICKNESS)), 1.5)
    if region.box.height > 1.3 * region.box.width:
        threshold += _VERTICAL_PENALTY
    if is_downsampled and thickness > _OVERSIZE_FRACTION * level_size:
        threshold += _OVERSIZE_PENALTY
    return threshold


def _split_into_segments(points: np.ndarray, min_fill_fraction: float) -> Iterator[Box]:
    """Yield boxes that cover the logits at `points` tightly, for a region that is curved or has several lines."""
    box = compute_bounding_box(points, _LOGIT_RADIUS)
    fill_fraction = len(points) * _LOGIT_STRIDE**2 / (box.height * box.width)
    if fill_fraction >= min_fill_fraction or max(box.height, box.width) <= 4 * _LOGIT_STRIDE:
        yield box
        return
    if box.width >= box.height:
        is_in_first_half = points[:, 0] < (box.left + box.right) / 2
    else:
        is_in_first_half = points[:, 1] < (box.top + box.bottom) / 2
    yield from _split_into_segments(points[is_in_first_half], min_fill_fraction)
    yield from _split_into_segments(points[~is_in_first_half], min_fill_fraction)


def _pad_segment(segment: Box, end_step: int, side_step: int) -> Box:
    """Add the margins, and round every edge outward: the ends to `end_step`, and the sides to `side_step`."""
    top = math.floor(segment.top / side_step) * side_step - _MARGIN
    bottom = math.ceil(segment.bottom / side_step) * side_step + _MARGIN
    end_padding = _MARGIN + _END_PADDING * min(bottom - top, MAX_GLYPH_HEIGHT)
    left = math.floor((segment.left - end_padding) / end_step) * end_step
    right = math.ceil((segment.right + end_padding) / end_step) * end_step
    return Box(top, left, bottom, right)
