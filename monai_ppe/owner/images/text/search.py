"""Score one pyramid level: run the proposal network everywhere, and the refinement network on its proposals.

The proposal network also estimates each region's angle. The refinement network gets the region rotated to horizontal.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import cv2
import numpy as np
from numba import njit

from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.text.lines import REGION_THRESHOLD
from monai_ppe.owner.images.text.network import (
    CELL_SIZE,
    OUTPUT_COUNT,
    Network,
    load_inverted_refinement_network,
    load_proposal_network,
    load_refinement_network,
)
from monai_ppe.owner.images.text.rectangles import compute_bounding_box, rotate_points
from monai_ppe.owner.images.text.regions import Region, find_regions
from monai_ppe.owner.images.text.views import ScoredView, View, create_view

# In logits.
_UNSCORED = -20.0
_HORIZONTAL_PEAK_THRESHOLD = -0.75  # a proposed region is refined if its peak reaches this
_ROTATED_PEAK_THRESHOLD = 1.0
_PROPOSAL_REGION_THRESHOLD = -1.0
_EXPANSION_THRESHOLD = 1.0  # a refined area is expanded along its text if its peak reaches this
_RESCORING_RANGE = (0.0, 3.5)  # a tile whose refined peak is in this range is rescored
_ROTATED_RESCORING_RANGE = (1.5, 5.0)  # higher, like the threshold for rotated text

# In degrees.
_MAX_HORIZONTAL_ANGLE = 12
_ANGLE_STEP = 15

# In cells.
_CONTEXT_MARGIN = 2  # of network input around the scored area
_PROPOSAL_MARGIN = 1  # refined around a proposed region
_EXPANSION_STEP = 4
_TILE_SIZE = 48  # a larger area is scored in tiles, which fit the CPU cache

# A larger level is searched only near sharp edges. Blurred text in it is detected in a coarser level.
_MAX_DENSE_LEVEL_SIZE = 1024  # pixels
_PATCH_SIZE = 4  # cells
_MIN_SHARP_GRADIENT = 20  # gray levels over two pixels


def score_level(planes: np.ndarray) -> Iterator[ScoredView]:
    """Yield a scored view for each angle at which text is proposed."""
    upright_view = create_view(planes)
    proposals = _compute_proposals(upright_view)
    horizontal_regions = _find_proposed_regions(proposals[..., 0], _HORIZONTAL_PEAK_THRESHOLD)
    if horizontal_regions:
        yield _refine_areas(upright_view, [region.box for region in horizontal_regions])
    for angle, point_sets in _group_rotated_proposals(proposals).items():
        view = create_view(planes, angle)
        areas = [compute_bounding_box(rotate_points(points + 0.5, angle), radius=0) for points in point_sets]
        yield _refine_areas(view, [area.translate(-view.bounds.top, -view.bounds.left) for area in areas])


def _compute_proposals(view: View) -> np.ndarray:
    """Return the proposal network's outputs for every cell of an upright view."""
    network = load_proposal_network(len(view.planes))
    _, _, row_count, column_count = view.bounds
    if max(row_count, column_count) <= _TILE_SIZE:
        return network.compute_outputs(view.crop(view.bounds))
    proposals = np.full((row_count, column_count, OUTPUT_COUNT), _UNSCORED, np.float32)
    is_dense = max(view.planes.shape) <= _MAX_DENSE_LEVEL_SIZE
    for area in [view.bounds] if is_dense else _find_sharp_areas(view.planes):
        for tile in _split_into_tiles(area.clip(row_count, column_count)):
            window = _add_context(tile, view)
            outputs = network.compute_outputs(view.crop(window))
            proposals[tile.slices] = outputs[tile.translate(-window.top, -window.left).slices]
    return proposals


def _find_proposed_regions(logits: np.ndarray, peak_threshold: float) -> list[Region]:
    if logits.max() < peak_threshold:
        return []
    return [region for region in find_regions(logits, _PROPOSAL_REGION_THRESHOLD) if region.peak >= peak_threshold]


def _group_rotated_proposals(proposals: np.ndarray) -> dict[int, list[np.ndarray]]:
    """Return the (x, y) cells of each proposed region that is not horizontal, keyed by its quantized angle."""
    point_sets = defaultdict(list)
    for region in _find_proposed_regions(proposals[..., 1], _ROTATED_PEAK_THRESHOLD):
        points = region.compute_points()
        _, logits, cosines, sines = proposals[points[:, 1], points[:, 0]].T
        weights = logits - _PROPOSAL_REGION_THRESHOLD
        angle = math.degrees(math.atan2(math.fsum(weights * sines), math.fsum(weights * cosines))) / 2
        if abs(angle) > _MAX_HORIZONTAL_ANGLE:
            point_sets[round(angle / _ANGLE_STEP) * _ANGLE_STEP % 180].append(points)
    return point_sets


def _refine_areas(view: View, areas: list[Box]) -> ScoredView:
    """Score each area, which is in cells, and expand it while text crosses one of its edges."""
    row_count, column_count = view.bounds.height, view.bounds.width
    logits = np.full((2 * row_count, 2 * column_count), _UNSCORED, np.float32)
    for proposed_area in areas:
        area = proposed_area.expand(_PROPOSAL_MARGIN, _PROPOSAL_MARGIN).clip(row_count, column_count)
        strip: Box | None = area
        while strip is not None:
            if logits[strip.scale(2).slices].min() == _UNSCORED:
                _write_refined_logits(view, strip, logits)
            area = area.union(strip)
            strip = _find_expansion_strip(area, logits[area.scale(2).slices], row_count, column_count)
    return ScoredView(view, logits)


def _find_expansion_strip(area: Box, logits: np.ndarray, row_count: int, column_count: int) -> Box | None:
    """Return a strip of cells outside an edge of `area` that its text touches."""
    if logits.max() < _EXPANSION_THRESHOLD:
        return None
    top, left, bottom, right = area
    if top > 0 and logits[0].max() > REGION_THRESHOLD:
        return Box(max(0, top - _EXPANSION_STEP), left, top, right)
    if bottom < row_count and logits[-1].max() > REGION_THRESHOLD:
        return Box(bottom, left, min(row_count, bottom + _EXPANSION_STEP), right)
    if left > 0 and logits[:, 0].max() > REGION_THRESHOLD:
        return Box(top, max(0, left - _EXPANSION_STEP), bottom, left)
    if right < column_count and logits[:, -1].max() > REGION_THRESHOLD:
        return Box(top, right, bottom, min(column_count, right + _EXPANSION_STEP))
    return None


def _write_refined_logits(view: View, area: Box, logits: np.ndarray) -> None:
    plane_count = len(view.planes)
    min_peak, max_peak = _ROTATED_RESCORING_RANGE if view.angle else _RESCORING_RANGE
    for tile in _split_into_tiles(area):
        window = _add_context(tile, view)
        window_logits = _compute_quadrant_logits(load_refinement_network(plane_count), view.crop(window))
        if min_peak < window_logits.max() < max_peak:
            # Test-time augmentation: average with the logits of the inverted image, shifted by half a cell.
            shifted_crop = view.crop(window, shift=CELL_SIZE // 2)
            shifted_logits = _compute_quadrant_logits(load_inverted_refinement_network(plane_count), shifted_crop)
            window_logits[1:, 1:] = (window_logits[1:, 1:] + shifted_logits[:-1, :-1]) / 2
        tile_logits = window_logits[tile.translate(-window.top, -window.left).scale(2).slices]
        logits[tile.scale(2).slices] = np.maximum(tile_logits, _UNSCORED + 1)


def _compute_quadrant_logits(network: Network, crop: np.ndarray) -> np.ndarray:
    outputs = network.compute_outputs(crop)
    row_count, column_count, _ = outputs.shape
    quadrants = outputs.reshape(row_count, column_count, 2, 2)
    return quadrants.transpose(0, 2, 1, 3).reshape(2 * row_count, 2 * column_count)


def _add_context(tile: Box, view: View) -> Box:
    return tile.expand(_CONTEXT_MARGIN, _CONTEXT_MARGIN).clip(view.bounds.height, view.bounds.width)


def _split_into_tiles(area: Box, tile_size: int = _TILE_SIZE) -> Iterator[Box]:
    for top in range(area.top, area.bottom, tile_size):
        for left in range(area.left, area.right, tile_size):
            yield Box(top, left, min(top + tile_size, area.bottom), min(left + tile_size, area.right))


def _find_sharp_areas(planes: np.ndarray) -> Iterator[Box]:
    """Yield the bounding box of each tile's sharp edges, in cells. Most tiles of an X-ray have none."""
    is_sharp = np.max([_compute_max_gradients(plane) for plane in planes], axis=0) >= _MIN_SHARP_GRADIENT
    for tile in _split_into_tiles(Box(0, 0, *is_sharp.shape), _TILE_SIZE // _PATCH_SIZE):
        left, top, width, height = cv2.boundingRect(is_sharp[tile.slices].astype(np.uint8))
        if width:
            yield Box(top, left, top + height, left + width).translate(tile.top, tile.left).scale(_PATCH_SIZE)


@njit(cache=True, nogil=True)
def _compute_max_gradients(plane: np.ndarray) -> np.ndarray:
    """Return each patch's maximum horizontal or vertical difference over two pixels, sampled on every second row."""
    height, width = plane.shape
    patch_size = _PATCH_SIZE * CELL_SIZE
    patch_maxima = np.zeros((math.ceil(height / patch_size), math.ceil(width / patch_size)), np.uint8)
    column_maxima = np.zeros(patch_maxima.shape[1] * patch_size, np.uint8)
    for patch_row in range(len(patch_maxima)):
        column_maxima[:] = 0
        for y in range(patch_row * patch_size, min(height - 2, (patch_row + 1) * patch_size), 2):
            center = plane[y]
            right = plane[y, 2:]
            below = plane[y + 2]
            for x in range(width - 2):
                horizontal = np.uint8(max(center[x], right[x]) - min(center[x], right[x]))
                vertical = np.uint8(max(center[x], below[x]) - min(center[x], below[x]))
                column_maxima[x] = max(column_maxima[x], horizontal, vertical)
        for patch_column in range(patch_maxima.shape[1]):
            maximum = np.uint8(0)
            for x in range(patch_size):
                maximum = max(maximum, column_maxima[patch_column * patch_size + x])
            patch_maxima[patch_row, patch_column] = maximum
    return patch_maxima
