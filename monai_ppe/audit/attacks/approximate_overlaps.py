"""Jigsaw attacks that use similar images: resized or recompressed copies of the target, or adjacent slices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from monai_ppe.core.blocks import ORIENTATION_COUNT, apply_orientation
from monai_ppe.jigsaw.edge_costs import (
    EdgeCosts,
    compute_distance_terms,
    compute_gradient_costs,
    expand_to_all_directions,
)
from monai_ppe.jigsaw.solver import assemble_image, build_bag, solve_puzzle

_MAX_KD_TREE_DIMENSIONS = 8  # above this, brute-force search is faster


class _Shift(NamedTuple):
    dy: int
    dx: int


def solve_with_overlapping_copy(image: np.ndarray, copy: np.ndarray, block_size: int) -> np.ndarray:
    """Each tile of a shifted copy overlaps two adjacent tiles of `image`, and so predicts one from the other."""
    bag = build_bag(image, block_size)
    tiles = _center_values(bag.oriented_tiles)
    copy_tiles = _center_values(_list_oriented_tiles(copy, block_size))
    shift = _estimate_shift(tiles[0], copy_tiles)
    tile_parts, copy_parts = _extract_overlaps(tiles, copy_tiles, shift)
    nearest_indices, distances = _find_nearest(tile_parts.reshape(-1, tile_parts.shape[-1]), copy_parts)

    # The copy tile's remaining columns, in the overlapping rows, predict the right neighbor's first columns.
    continuations = copy_tiles[..., : block_size - shift.dy, block_size - shift.dx :].reshape(len(copy_tiles), -1)
    predicted = continuations[nearest_indices].reshape(*tiles.shape[:2], -1)
    observed = tiles[..., shift.dy :, : shift.dx].reshape(predicted.shape)
    confidence = 1 / (1 + distances.reshape(*tiles.shape[:2], 1))
    queries, keys = compute_distance_terms(predicted, observed)

    gradient = compute_gradient_costs(bag.oriented_tiles)
    costs = EdgeCosts(
        queries=np.concatenate([gradient.queries, expand_to_all_directions(queries * confidence)], -1),
        keys=np.concatenate([gradient.keys, expand_to_all_directions(keys)], -1),
    )
    row_count, column_count = (length // block_size for length in image.shape[1:])
    return assemble_image(bag.oriented_tiles, solve_puzzle(costs, row_count, column_count, bag.counts))


def solve_with_adjacent_slices(images: Sequence[np.ndarray], block_size: int) -> np.ndarray:
    """Match each tile of `images[0]` to its nearest in each other image, and solve their mean, which has less noise."""
    bag = build_bag(images[0], block_size)
    target_tiles = _center_values(bag.oriented_tiles[0]).reshape(len(bag.counts), -1)
    layers = [bag.oriented_tiles]
    for image in images[1:]:
        other_tiles = _list_oriented_tiles(image, block_size)
        nearest_indices, _ = _find_nearest(target_tiles, _center_values(other_tiles).reshape(len(other_tiles), -1))
        layers.append(
            np.stack(
                [
                    apply_orientation(other_tiles[nearest_indices], orientation)
                    for orientation in range(ORIENTATION_COUNT)
                ]
            )
        )
    costs = compute_gradient_costs(np.mean(layers, 0))
    row_count, column_count = (length // block_size for length in images[0].shape[1:])
    return assemble_image(bag.oriented_tiles, solve_puzzle(costs, row_count, column_count, bag.counts))


def _list_oriented_tiles(image: np.ndarray, block_size: int) -> np.ndarray:
    return np.concatenate(list(build_bag(image, block_size).oriented_tiles))


def _center_values(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32) - 128


def _estimate_shift(tiles: np.ndarray, copy_tiles: np.ndarray) -> _Shift:
    """Return the shift at which the most textured tiles have the lowest match error, normalized by overlap size."""
    max_shift = tiles.shape[-1] // 2
    most_textured_first = np.argsort(-tiles.std((1, 2, 3)))
    probes = tiles[most_textured_first[: max(8, len(tiles) // 20)]]

    def compute_shift_error(shift: _Shift) -> float:
        tile_parts, copy_parts = _extract_overlaps(probes, copy_tiles, shift)
        _, distances = _find_nearest(tile_parts, copy_parts)
        return float(np.quantile(distances, 0.2) + 0.5) / tile_parts.shape[-1] ** 2

    shifts = [_Shift(dy, dx) for dy in range(max_shift + 1) for dx in range(1, max_shift + 1)]
    return min(shifts, key=compute_shift_error)


def _extract_overlaps(tiles: np.ndarray, copy_tiles: np.ndarray, shift: _Shift) -> tuple[np.ndarray, np.ndarray]:
    """Return the overlapping parts of `tiles` and of `copy_tiles` at `shift`, flattened."""
    block_size = tiles.shape[-1]
    tile_parts = tiles[..., shift.dy :, shift.dx :]
    copy_parts = copy_tiles[..., : block_size - shift.dy, : block_size - shift.dx]
    return tile_parts.reshape(*tile_parts.shape[:-3], -1), copy_parts.reshape(len(copy_parts), -1)


def _find_nearest(queries: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each query's nearest point, and its squared distance."""
    if points.shape[1] <= _MAX_KD_TREE_DIMENSIONS:
        _, nearest_indices = KDTree(points).query(queries)
    else:
        query_terms, point_terms = compute_distance_terms(queries, points)
        point_terms = np.ascontiguousarray(point_terms.T)
        nearest_indices = np.concatenate(
            [(query_terms[start : start + 64] @ point_terms).argmin(1) for start in range(0, len(query_terms), 64)]
        )
    return nearest_indices, np.square(queries - points[nearest_indices]).sum(1)
