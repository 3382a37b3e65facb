"""Determine adjacencies exactly, from a copy that is shifted left by half a tile.

Each tile of the copy overlaps two adjacent tiles of the original. If exactly one original tile ends with its left part,
and exactly one begins with its right part, then those two tiles are neighbors.
"""

from typing import NamedTuple

import numpy as np

from monai_ppe.core.blocks import hash_vectors, to_blocks
from monai_ppe.jigsaw.solver import Bag, build_bag

_ABSENT = -1
_AMBIGUOUS = -2


class TilePairs(NamedTuple):
    """Horizontally adjacent tiles. Each array has shape (pairs, C, B, B)."""

    left: np.ndarray
    right: np.ndarray


def get_half_tile_shift(block_size: int) -> int:
    return block_size // 2


def hash_last_columns(tiles: np.ndarray, width: int) -> np.ndarray:
    """Hash the last `width` columns of each (..., C, B, B) tile."""
    part = tiles[..., -width:]
    return hash_vectors(part.reshape(*part.shape[:-3], -1))


def hash_first_columns(tiles: np.ndarray, width: int) -> np.ndarray:
    """Hash the first `width` columns of each (..., C, B, B) tile."""
    return hash_last_columns(tiles[..., :width], width)


def find_unique_matches(image: np.ndarray, shifted_copy: np.ndarray, block_size: int, zones: int) -> TilePairs:
    """Return the adjacencies that two square ciphertexts determine uniquely, in each consistent orientation."""
    zone_size = image.shape[-1] // zones
    image_zones = to_blocks(image, zone_size)
    copy_zones = to_blocks(shifted_copy, zone_size)
    matches = []
    for row in range(zones):
        bags = [build_bag(zone, block_size) for zone in image_zones[row]]
        for column, bag in enumerate(bags):
            copy_tiles = build_bag(copy_zones[row, column], block_size).oriented_tiles
            copy_tiles = copy_tiles.reshape(-1, *copy_tiles.shape[2:])
            # A copy tile at the zone's right edge overlaps the next zone.
            matches += [_match_pairs(copy_tiles, bag, right_bag) for right_bag in bags[column : column + 2]]
    return TilePairs(
        np.concatenate([pairs.left for pairs in matches]), np.concatenate([pairs.right for pairs in matches])
    )


def _match_pairs(copy_tiles: np.ndarray, left_bag: Bag, right_bag: Bag) -> TilePairs:
    block_size = copy_tiles.shape[-1]
    right_width = get_half_tile_shift(block_size)
    left_width = block_size - right_width
    left = _find_unique_indices(
        hash_first_columns(copy_tiles, left_width), hash_last_columns(left_bag.oriented_tiles, left_width)
    )
    right = _find_unique_indices(
        hash_last_columns(copy_tiles, right_width), hash_first_columns(right_bag.oriented_tiles, right_width)
    )
    is_unique = (left >= 0) & (right >= 0)
    left_tiles = left_bag.oriented_tiles.reshape(-1, *copy_tiles.shape[1:])[left[is_unique]]
    right_tiles = right_bag.oriented_tiles.reshape(-1, *copy_tiles.shape[1:])[right[is_unique]]
    # A vertically symmetric edge determines the neighbor but not its orientation, so return both.
    return TilePairs(np.concatenate([left_tiles, left_tiles[..., ::-1, :]]), np.concatenate([right_tiles, right_tiles]))


def _find_unique_indices(query_hashes: np.ndarray, edge_hashes: np.ndarray) -> np.ndarray:
    """Return each query's flat index in the (orientations, tiles) `edge_hashes`; negative unless one tile matches."""
    tile_count = edge_hashes.shape[1]
    flat_hashes = edge_hashes.ravel()
    tile_indices = np.arange(len(flat_hashes)) % tile_count
    order = np.lexsort((tile_indices, flat_hashes))
    starts = np.searchsorted(flat_hashes[order], query_hashes, "left")
    ends = np.searchsorted(flat_hashes[order], query_hashes, "right")
    first_indices = order[np.minimum(starts, len(order) - 1)]
    last_indices = order[ends - 1]
    indices = np.where(tile_indices[first_indices] == tile_indices[last_indices], first_indices, _AMBIGUOUS)
    return np.where(starts < ends, indices, _ABSENT)
