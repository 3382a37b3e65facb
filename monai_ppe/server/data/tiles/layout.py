"""The canonical layout: a small image that depends only on each zone's multiset of tiles.

Tiles are only counted and summed, as integers. So their order, their orientation and the masked bits cannot change
the result, even where tiles tie. Trained models depend on every constant here.
"""

import math

import numpy as np
import torch
from torch import nn

from monai_ppe.core.approved_settings import DEFAULT_SCHEME
from monai_ppe.core.blocks import compute_zone_grid
from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.tiles.binning import compute_bin_fractions, look_up_bins
from monai_ppe.server.data.tiles.coarse_reconstruction import CoarseReconstruction, create_blur_matrix
from monai_ppe.server.data.tiles.sorting import find_top_indices
from monai_ppe.server.data.tiles.statistics import (
    TILE_SIZE,
    SegmentMean,
    compute_equal_segments,
    compute_prefix_sums,
    compute_tile_statistics,
    compute_visible_levels,
)

# Indices into the result of `compute_tile_statistics`.
_BRIGHTNESS, _STRONG_EDGE, _WEAK_EDGE, _DIAGONAL_EDGE, _RED, _BLUE = range(6)
# The statistics on the rows and the columns of each channel of a histogram layout.
_GRAY_AXES = ((_BRIGHTNESS, _STRONG_EDGE), (_BRIGHTNESS, _WEAK_EDGE), (_BRIGHTNESS, _DIAGONAL_EDGE))
_COLOR_AXES = ((_BRIGHTNESS, _STRONG_EDGE), (_BRIGHTNESS, _RED), (_BRIGHTNESS, _BLUE), (_RED, _BLUE))
_BIN_COUNT = 32
_EDGE_BINS_PER_LOG_UNIT = 6

_MOSAIC_SIZE = 56  # px, rounded up to a multiple of the zones
_SEAM_BLUR_DEVIATION = 1.0  # px
_FIXED_POINT_SCALE = 256


class HistogramLayout(nn.Module):
    """The layout without zones, where no tile has a known position: two statistics of a tile select its pixel.

    Each channel is a joint histogram, and a pixel is the square root of its fraction of the tiles.

    Args:
        channels: 1 or 3.
        visible_bits: the cipher's visible bits.

    Attributes:
        shape: (C, H, W) of the output.
    """

    brightness_bins: torch.Tensor
    edge_bins: torch.Tensor
    chroma_bins: torch.Tensor
    row_statistics: torch.Tensor
    column_statistics: torch.Tensor

    def __init__(self, channels: int, visible_bits: int) -> None:
        super().__init__()
        level_count = 2**visible_bits
        axes = _GRAY_AXES if channels == 1 else _COLOR_AXES
        self.shape = (len(axes), _BIN_COUNT, _BIN_COUNT)
        self.level_step = 256 // level_count
        self.chroma_offset = 4 * level_count

        # Most edges and chroma values are small, so their bins widen with the magnitude.
        brightness = np.arange(4 * channels * level_count)
        edges = np.arange(2 * channels * level_count)
        chroma = np.arange(-self.chroma_offset, self.chroma_offset)
        tables = {
            "brightness_bins": brightness * _BIN_COUNT // len(brightness),
            "edge_bins": np.minimum(edges, _EDGE_BINS_PER_LOG_UNIT * np.log1p(edges)),
            "chroma_bins": _BIN_COUNT / 2 * (1 + np.tanh(chroma / level_count)),
        }
        for name, bins in tables.items():
            self.register_buffer(name, torch.tensor(bins.clip(max=_BIN_COUNT - 1)).long(), persistent=False)
        self.register_buffer("row_statistics", torch.tensor([row for row, _ in axes]), persistent=False)
        self.register_buffer("column_statistics", torch.tensor([column for _, column in axes]), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        statistics = compute_tile_statistics(compute_visible_levels(images, self.level_step), 1)[0][:, 0]
        parts = [
            look_up_bins(self.brightness_bins, statistics[:, :1]),
            look_up_bins(self.edge_bins, statistics[:, 1:4]),
        ]
        if statistics.shape[1] > 4:
            parts.append(look_up_bins(self.chroma_bins, statistics[:, 4:6] + self.chroma_offset))
        bins = torch.cat(parts, 1)
        channels, height, width = self.shape
        positions = bins.index_select(1, self.row_statistics) * width + bins.index_select(1, self.column_statistics)
        return compute_bin_fractions(positions, height * width).sqrt().reshape(-1, channels, height, width)


class MosaicLayout(nn.Module):
    """The layout with zones: an approximate image, in which brightness varies smoothly from zone to zone.

    Its channels are red, green and blue; the logarithms of the stronger, the weaker and the diagonal edge; and the
    horizontal position, by which a network that trains with flips can still distinguish left from right.

    Args:
        channels: 1 or 3.
        size: the height and width of the input.
        zones: zones per axis.
        visible_bits: the cipher's visible bits.

    Attributes:
        shape: (C, H, W) of the output.
    """

    channel_weights: torch.Tensor
    blur: torch.Tensor
    horizontal_positions: torch.Tensor

    def __init__(self, channels: int, size: int, zones: int, visible_bits: int) -> None:
        super().__init__()
        zone_size = math.ceil(_MOSAIC_SIZE / zones)
        mosaic_size = zones * zone_size
        self.shape = (7, mosaic_size, mosaic_size)
        self.zones = zones
        self.level_step = 256 // 2**visible_bits
        self.brightness_count = 4 * channels * 2**visible_bits
        self.tile_count = (size // zones // TILE_SIZE) ** 2
        self.fixed_point_scale = _FIXED_POINT_SCALE
        self.segments = SegmentMean(*compute_equal_segments(self.tile_count, zone_size**2))
        self.reconstruction = CoarseReconstruction(zones, zone_size)
        channel_weights = self.level_step * _create_channel_weights(channels)
        self.register_buffer("channel_weights", torch.tensor(channel_weights).float(), persistent=False)
        blur = create_blur_matrix(mosaic_size, _SEAM_BLUR_DEVIATION)
        self.register_buffer("blur", blur / blur.sum(1, keepdim=True), persistent=False)
        self.register_buffer("horizontal_positions", torch.linspace(0, 1, mosaic_size), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        statistics, _ = compute_tile_statistics(compute_visible_levels(images, self.level_step), self.zones)
        by_brightness = self._sort_tiles(statistics[:, :, : self.channel_weights.shape[1]].long())
        segments = self.segments(compute_prefix_sums(by_brightness)) / self.fixed_point_scale
        gray_levels = torch.einsum("cs,nshw->nchw", self.channel_weights, self.reconstruction(segments))
        mosaic = torch.cat([gray_levels[:, :3] / 255, gray_levels[:, 3:].log1p() / math.log(256)], 1)
        blurred = (self.blur @ mosaic @ self.blur.T).clamp(0, 1)
        return torch.cat([blurred, self.horizontal_positions.expand_as(blurred[:, :1])], 1)

    def _sort_tiles(self, statistics: torch.Tensor) -> torch.Tensor:
        """Sort each zone, brightest first, in fixed point. Tiles that tie all get their mean, so they need no order."""
        brightness = statistics[:, :, :1]
        summands = torch.cat([torch.ones_like(brightness), statistics], 2)
        totals = summands.new_zeros(summands.shape[0], summands.shape[1], summands.shape[2], self.brightness_count)
        totals = totals.scatter_add(3, brightness.expand_as(summands), summands)
        sorted_brightness = brightness.gather(3, find_top_indices(brightness, self.tile_count))
        sorted_totals = totals.gather(3, sorted_brightness.expand_as(summands))
        return sorted_totals[:, :, 1:] * self.fixed_point_scale // sorted_totals[:, :, :1]


def _create_channel_weights(channels: int) -> np.ndarray:
    """Return the matrix that maps a tile's statistics to its mean red, green and blue, and its edges, in levels."""
    weights = np.zeros((6, 4 if channels == 1 else 6))
    weights[:3, _BRIGHTNESS] = 1 / 4 / channels
    weights[3:, [_STRONG_EDGE, _WEAK_EDGE, _DIAGONAL_EDGE]] = np.eye(3) / 2 / channels
    if channels == 3:  # the chroma statistics are red minus green, and blue minus green
        weights[:3, [_RED, _BLUE]] = np.array([[2, -1], [-1, -1], [-1, 2]]) / 12
    return weights


def has_layout(cipher: CipherSpec) -> bool:
    """Return whether image networks read `cipher` through the canonical layout."""
    return cipher.scheme == DEFAULT_SCHEME and cipher.key_scope is KeyScope.IMAGE


def check_cipher_has_layout(cipher: CipherSpec) -> None:
    """Check that the canonical layout of `cipher` is independent of the key.

    Args:
        cipher: the images' cipher.

    Raises:
        PPEError: the scheme is not `tiles`, or its tiles cannot be split into tiles of 2 px.
    """
    if not has_layout(cipher):
        raise PPEError(f"The scheme {cipher.scheme} has no canonical layout; encrypt with {DEFAULT_SCHEME}.")
    if cipher.block_size % TILE_SIZE:
        raise PPEError(
            f"The canonical layout cannot split tiles of {cipher.block_size} px into tiles of {TILE_SIZE} px; "
            "encrypt with the default block size."
        )


def create_layout(channels: int, size: int, zones: int, visible_bits: int) -> HistogramLayout | MosaicLayout:
    """Create the canonical layout of a cipher. It has no parameters.

    Args:
        channels: 1 or 3.
        size: the height and width of the input.
        zones: zones per axis.
        visible_bits: the cipher's visible bits.

    Returns:
        A module that maps (N, channels, size, size) floats from 0 to 1 to (N, *shape) floats from 0 to 1.

    Raises:
        PPEError: `size` is not a multiple of 2 * `zones`.
    """
    compute_zone_grid(size, size, TILE_SIZE, zones)
    if zones == 1:
        return HistogramLayout(channels, visible_bits)
    return MosaicLayout(channels, size, zones, visible_bits)
