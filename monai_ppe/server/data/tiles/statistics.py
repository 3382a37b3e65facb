"""Orientation-invariant statistics of each 2 px tile, and exact sorting and averaging of them.

All arithmetic is on integers. So the order and orientation of the tiles, the batch size and the device cannot change
a result by rounding, which a later sort would amplify.
"""

import numpy as np
import torch
from torch import nn

from monai_ppe.server.data.tiles.sorting import find_top_indices

TILE_SIZE = 2  # px


def get_statistic_count(channels: int) -> int:
    """Return the number of statistics of a tile with `channels` channels."""
    return 4 if channels == 1 else 8


def compute_visible_levels(images: torch.Tensor, level_step: int) -> torch.Tensor:
    """Drop the masked bits of `images` from 0 to 1, giving int32. One visible level spans `level_step` 8-bit values."""
    return (images.float() * 255).round_().div_(level_step).floor_().int()


def compute_tile_statistics(levels: torch.Tensor, zones: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Compute the brightness, the stronger and weaker axis-aligned edges, and the diagonal edge of each tile.

    A color tile also has its red and blue chroma, and the range of each within the tile.

    Args:
        levels: (N, C, H, W) int32.
        zones: zones per axis.

    Returns:
        The int32 statistics, of shape (N, zones * zones, statistics, tiles in a zone), and a mask without the
        statistics axis that is True where a tile's outlying corner is dark rather than bright.
    """
    batch_size, channels, size, _ = levels.shape
    tiles_per_axis = size // zones // 2
    tile_grid = levels.reshape(batch_size, channels, zones, tiles_per_axis, 2, zones, tiles_per_axis, 2)
    corners = tile_grid.permute(1, 4, 7, 0, 2, 5, 3, 6).reshape(
        channels, 4, batch_size, zones * zones, tiles_per_axis * tiles_per_axis
    )

    top_left, top_right, bottom_left, bottom_right = _sum_rows(corners).unbind(0)
    top_sum = top_left + top_right
    bottom_sum = bottom_left + bottom_right
    top_difference = top_left - top_right
    bottom_difference = bottom_left - bottom_right
    horizontal_edge = top_difference + bottom_difference
    vertical_edge = top_sum - bottom_sum
    diagonal = top_difference - bottom_difference
    # A rotation or a flip changes two of the three signs, or none.
    has_dark_corner = horizontal_edge * vertical_edge * diagonal.sign() < 0
    horizontal_edge = horizontal_edge.abs()
    vertical_edge = vertical_edge.abs()
    statistics = [
        top_sum + bottom_sum,
        torch.maximum(horizontal_edge, vertical_edge),
        torch.minimum(horizontal_edge, vertical_edge),
        diagonal.abs(),
    ]
    if channels == 3:
        red = corners[0] - corners[1]
        blue = corners[2] - corners[1]
        statistics += [_sum_rows(red), _sum_rows(blue), red.amax(0) - red.amin(0), blue.amax(0) - blue.amin(0)]
    return torch.stack(statistics).permute(1, 2, 0, 3), has_dark_corner  # each statistic stays contiguous


def _sum_rows(values: torch.Tensor) -> torch.Tensor:
    """Return `values.sum(0)` without its conversion to int64, which is several times slower on a CPU."""
    rows = values.unbind(0)
    total = rows[0]
    for row in rows[1:]:
        total = total + row
    return total


class TieBreaker(nn.Module):
    """Hashes each tile's statistics to a 32-bit key, which is uncorrelated with their magnitude.

    Args:
        statistics: the number of statistics of a tile.
    """

    multipliers: torch.Tensor

    def __init__(self, statistics: int) -> None:
        super().__init__()
        roots = np.sqrt([2, 3, 5, 7, 11, 13, 17, 19])[:statistics]
        multipliers = (roots % 1 * 2**32).astype(np.int64)
        self.register_buffer("multipliers", torch.tensor(multipliers).view(-1, 1), persistent=False)

    def forward(self, statistics: torch.Tensor) -> torch.Tensor:
        return (statistics.long() * self.multipliers).sum(2) % 4294967296


def select_top_tiles(statistics: torch.Tensor, tie_keys: torch.Tensor, sort_index: int, count: int) -> torch.Tensor:
    """Select the tiles of each zone that are highest in one statistic.

    Args:
        statistics: (N, zones * zones, statistics, tiles).
        tie_keys: the result of `TieBreaker`.
        sort_index: the statistic to sort by.
        count: the number of tiles to select.

    Returns:
        Their statistics, in descending order.
    """
    keys = statistics[:, :, sort_index].long() * 4294967296 + tie_keys
    order = find_top_indices(keys, count)
    return statistics.gather(-1, order[:, :, None].expand(-1, -1, statistics.shape[2], -1))


class SegmentMean(nn.Module):
    """Averages sorted tiles over segments.

    Args:
        starts: the first index of each segment.
        ends: the index after the last of each segment.
    """

    last_indices: torch.Tensor
    preceding_indices: torch.Tensor
    has_preceding: torch.Tensor
    lengths: torch.Tensor

    def __init__(self, starts: np.ndarray, ends: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("last_indices", torch.tensor(ends - 1), persistent=False)
        self.register_buffer("preceding_indices", torch.tensor(np.maximum(starts - 1, 0)), persistent=False)
        self.register_buffer("has_preceding", torch.tensor(starts > 0).long(), persistent=False)
        self.register_buffer("lengths", torch.tensor(ends - starts), persistent=False)

    def forward(self, prefix_sums: torch.Tensor) -> torch.Tensor:
        """Return the segments' means, from the (N, zones * zones, statistics, tiles) `prefix_sums`."""
        shape = prefix_sums.shape[0], prefix_sums.shape[1], prefix_sums.shape[2], -1
        preceding_sums = prefix_sums.gather(-1, self.preceding_indices.expand(shape)) * self.has_preceding
        sums = prefix_sums.gather(-1, self.last_indices.expand(shape)) - preceding_sums
        return sums.float() / self.lengths.float()


def compute_prefix_sums(statistics: torch.Tensor) -> torch.Tensor:
    """Return the int64 cumulative sums of `statistics` along the tile axis."""
    return statistics.long().cumsum(-1)


def compute_equal_segments(tile_count: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of `count` segments that divide `tile_count` tiles evenly."""
    return _compute_segments(np.arange(count + 1) * tile_count // count)


def compute_geometric_segments(tile_count: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the starts and ends of `count` segments of `tile_count` tiles, whose lengths grow geometrically from 1.

    The short segments keep a few outlying tiles from being averaged away.
    """
    ends = np.rint(np.geomspace(1, tile_count, count)).astype(np.int64)
    return _compute_segments(np.r_[0, ends])


def _compute_segments(boundaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A segment has at least one tile, so the segments of a small zone overlap."""
    ends = np.maximum(boundaries[1:], 1)
    return np.minimum(boundaries[:-1], ends - 1), ends
