"""A greedy jigsaw solver that takes only ciphertext."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from monai_ppe.core.blocks import ORIENTATION_COUNT, apply_orientation, from_blocks, hash_vectors, to_blocks
from monai_ppe.jigsaw.edge_costs import EdgeCosts, compute_gradient_costs
from monai_ppe.jigsaw.greedy_placement import COST_TOLERANCE, EMPTY, place_pieces

# Solving time is quadratic in the piece count, so a larger puzzle is center-cropped.
DEFAULT_PIECES_PER_AXIS = 56
MAX_PIECES_PER_AXIS = 112  # for attacks that need the full image: 224 px in tiles of 2 px


class Layout(NamedTuple):
    """The piece at each grid cell, and its orientation. Both arrays have shape (rows, columns)."""

    piece_indices: np.ndarray
    orientations: np.ndarray


class Bag(NamedTuple):
    """The multiset of an image's tiles. Tiles that differ only in orientation are equal."""

    oriented_tiles: np.ndarray  # (8, unique tiles, C, B, B)
    counts: np.ndarray  # (unique tiles,)


def crop_center(image: np.ndarray, block_size: int, pieces_per_axis: int = DEFAULT_PIECES_PER_AXIS) -> np.ndarray:
    """Crop a square image to at most `pieces_per_axis` blocks, on its block grid. A smaller puzzle is easier."""
    blocks_per_axis = image.shape[-1] // block_size
    start = max(0, blocks_per_axis - pieces_per_axis) // 2 * block_size
    crop = slice(start, start + pieces_per_axis * block_size)
    return image[..., crop, crop]


def extract_oriented_tiles(
    images: np.ndarray, block_size: int, *, with_orientations: bool = True, with_negation: bool = False
) -> np.ndarray:
    """Return (orientations, tiles, C, B, B) for a uint8 CHW image. Images under one key can be extra channels."""
    pieces = to_blocks(images, block_size).reshape(-1, len(images), block_size, block_size)
    orientation_count = ORIENTATION_COUNT if with_orientations else 1
    oriented_tiles = np.stack([apply_orientation(pieces, orientation) for orientation in range(orientation_count)])
    return np.concatenate([oriented_tiles, ~oriented_tiles]) if with_negation else oriented_tiles


def compute_tile_hashes(oriented_tiles: np.ndarray) -> np.ndarray:
    """Return a hash for each tile that is invariant to its orientation."""
    return hash_vectors(oriented_tiles.reshape(*oriented_tiles.shape[:2], -1)).min(0)


def build_bag(image: np.ndarray, block_size: int) -> Bag:
    """The result depends only on the multiset of tiles, so the plaintext and its ciphertext under any key agree."""
    oriented_tiles = extract_oriented_tiles(image, block_size)
    hashes = hash_vectors(oriented_tiles.reshape(*oriented_tiles.shape[:2], -1))
    _, first_indices, counts = np.unique(hashes.min(0), return_index=True, return_counts=True)
    canonical_tiles = oriented_tiles[hashes.argmin(0)[first_indices], first_indices]
    orientations = range(ORIENTATION_COUNT)
    return Bag(np.stack([apply_orientation(canonical_tiles, orientation) for orientation in orientations]), counts)


def solve_puzzle(costs: EdgeCosts, row_count: int, column_count: int, counts: np.ndarray | None = None) -> Layout:
    """Place pieces greedily, always in the cell with the largest margin between its two best candidates."""
    if counts is None:
        counts = np.ones(costs.queries.shape[2], int)
    grid = place_pieces(costs, counts, row_count, column_count, first_piece=_select_first_piece(costs))
    is_filled = grid.piece_indices != EMPTY
    shape = row_count, column_count
    return Layout(grid.piece_indices[is_filled].reshape(shape), grid.orientations[is_filled].reshape(shape))


def assemble_image(oriented_tiles: np.ndarray, layout: Layout) -> np.ndarray:
    return from_blocks(oriented_tiles[layout.orientations, layout.piece_indices])


def solve_by_gradient(image: np.ndarray, block_size: int) -> np.ndarray:
    """Solve a square image of intact tiles in unknown orientations, with gradient costs and no training."""
    bag = build_bag(image, block_size)
    tiles_per_axis = image.shape[-1] // block_size
    layout = solve_puzzle(compute_gradient_costs(bag.oriented_tiles), tiles_per_axis, tiles_per_axis, bag.counts)
    return assemble_image(bag.oriented_tiles, layout)


def solve_by_zone(solve_zone: Callable[..., np.ndarray], images: Sequence[np.ndarray], zones: int) -> np.ndarray:
    """Reconstruct the first of the square CHW `images`. `solve_zone` receives the same zone of each image."""
    if zones == 1:
        return solve_zone(*images)
    zone_size = images[0].shape[-1] // zones
    zone_images = [to_blocks(image, zone_size) for image in images]
    upsampled_means = to_blocks(_upsample_zone_means(images[0], zones), zone_size)
    solved = np.empty_like(zone_images[0])
    for zone in np.ndindex(zones, zones):
        reconstruction = solve_zone(*(zone_image[zone] for zone_image in zone_images))
        # A solved zone has an arbitrary orientation. Select the best fit to the neighboring zones' brightness.
        candidates = [apply_orientation(reconstruction, orientation) for orientation in range(ORIENTATION_COUNT)]
        errors = [np.square(candidate - upsampled_means[zone]).sum() for candidate in candidates]
        solved[zone] = candidates[np.argmin(errors)]
    return from_blocks(solved)


def _upsample_zone_means(image: np.ndarray, zones: int) -> np.ndarray:
    """Return the zone means, upsampled bicubically to the image size."""
    size = image.shape[-1]
    means = to_blocks(image, size // zones).mean((-2, -1), dtype=np.float32)
    planes = [cv2.resize(plane, (size, size), interpolation=cv2.INTER_CUBIC) for plane in means.transpose(2, 0, 1)]
    return np.stack(planes)


def _select_first_piece(costs: EdgeCosts, probe_count: int = 64) -> int:
    """Among `probe_count` pieces, return the one whose edges have the least ambiguous matches."""
    probes = np.linspace(0, costs.queries.shape[2] - 1, probe_count).astype(int)
    cost_by_orientation = costs.queries[:, None, 0, probes] @ costs.keys.swapaxes(2, 3)
    cost = np.maximum(cost_by_orientation.min(1), 0)  # (directions, probes, pieces)
    cost[:, np.arange(probe_count), probes] = cost.max()  # a piece cannot be its own neighbor
    best_two = np.sort(cost, axis=-1)[..., :2] + COST_TOLERANCE
    margins = np.log(best_two[..., -1] / best_two[..., 0]).sum(0)
    return int(probes[margins.argmax()])
