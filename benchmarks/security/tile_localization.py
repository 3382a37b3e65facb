"""Localize tiles from several zoned ciphertexts of one image that share a tile grid.

`export` excludes the images that allow this attack. It measures what would leak otherwise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_ppe.core.blocks import to_blocks
from monai_ppe.jigsaw.solver import compute_tile_hashes, extract_oriented_tiles

_ITERATION_COUNT = 30
_MIN_CERTAINTY = 0.95


class View(NamedTuple):
    """The visible bits of a square ciphertext, whose image was first rolled up and left by `shift` whole tiles."""

    image: np.ndarray
    zones: int
    shift: tuple[int, int] = (0, 0)


class Localization(NamedTuple):
    """One value for each tile position. A cell is a set of positions that are in the same zone in every view."""

    brightness: np.ndarray  # the expected brightness of the position's cell
    certain_fraction: np.ndarray  # the fraction of that cell's tiles that are known to be in it


def localize_tiles(views: Sequence[View], block_size: int) -> Localization:
    """Fit the maximum-entropy distribution of tiles over cells to all views' bags (iterative proportional fitting)."""
    tiles_per_axis = views[0].image.shape[-1] // block_size
    hashes = np.stack([compute_tile_hashes(extract_oriented_tiles(view.image, block_size)) for view in views])
    unique_hashes, first_indices, tile_ids = np.unique(hashes, return_index=True, return_inverse=True)
    tile_brightness = np.concatenate([to_blocks(view.image, block_size).mean((2, 3, 4)).ravel() for view in views])[
        first_indices
    ]

    bags = []
    zone_maps = []
    for view, view_tile_ids in zip(views, tile_ids.reshape(hashes.shape)):
        zone_map = _build_zone_map(tiles_per_axis, view.zones)
        bag = np.zeros((len(unique_hashes), view.zones**2))
        np.add.at(bag, (view_tile_ids, zone_map.ravel()), 1)
        bags.append(bag)
        zone_maps.append(np.roll(zone_map, view.shift, (0, 1)).ravel())
    zones_by_cell, cell_by_position, areas = np.unique(zone_maps, axis=1, return_inverse=True, return_counts=True)

    is_possible = np.all([(bag > 0)[:, zones] for bag, zones in zip(bags, zones_by_cell)], axis=0)
    tile_id, cell = np.nonzero(is_possible)
    entries = [np.ravel_multi_index((tile_id, zones[cell]), bag.shape) for bag, zones in zip(bags, zones_by_cell)]
    count = areas[cell].astype(float)
    for _ in range(_ITERATION_COUNT):
        for bag, entry in zip(bags, entries):
            count *= bag.ravel()[entry] / np.bincount(entry, count)[entry]
        count *= areas[cell] / np.bincount(cell, count)[cell]

    is_certain = count >= _MIN_CERTAINTY * bags[0].ravel()[entries[0]]
    brightness = np.bincount(cell, count * tile_brightness[tile_id]) / areas
    certain_fraction = np.bincount(cell, count * is_certain) / areas
    return Localization(
        brightness[cell_by_position].reshape(tiles_per_axis, tiles_per_axis),
        certain_fraction[cell_by_position].reshape(tiles_per_axis, tiles_per_axis),
    )


def compute_known_zone_fraction(large_tiles: np.ndarray, zoned: View, block_size: int) -> float:
    """Return the fraction of `large_tiles` (unzoned, twice `block_size`) whose four quarters match exactly one zone."""
    tiles_per_axis = zoned.image.shape[-1] // block_size
    parts = compute_tile_hashes(extract_oriented_tiles(large_tiles, block_size)).reshape(
        1, tiles_per_axis, tiles_per_axis
    )
    parts_by_tile = to_blocks(parts, 2).reshape(-1, 4)
    zoned_hashes = compute_tile_hashes(extract_oriented_tiles(zoned.image, block_size)).reshape(
        1, tiles_per_axis, tiles_per_axis
    )
    bags = to_blocks(zoned_hashes, tiles_per_axis // zoned.zones).reshape(zoned.zones**2, -1)
    matching_zone_counts = sum(np.isin(parts_by_tile, bag).all(1).astype(int) for bag in bags)
    return float(np.mean(matching_zone_counts == 1))


def _build_zone_map(tiles_per_axis: int, zones: int) -> np.ndarray:
    band = np.arange(tiles_per_axis) * zones // tiles_per_axis
    return band[:, None] * zones + band
