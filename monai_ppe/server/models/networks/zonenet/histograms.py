"""Tile histograms: fine ones of the whole image, and coarse ones of each zone."""

import numpy as np
import torch
from torch import nn

from monai_ppe.server.data.tiles.binning import compute_bin_fractions, count_bins, look_up_bins

_BRIGHTNESS_BINS = 16
_STRONG_BINS = 12
_WEAK_BINS = 8
_HUE_BINS = 16
_DIAGONAL_BINS = 6


class TileHistograms(nn.Module):
    """The square roots of normalized histograms of pixel levels, and of pairs and triples of tile statistics.

    Args:
        channels: 1 or 3.
        visible_bits: the cipher's visible bits.
        with_textures: whether to add `TextureHistograms`.
    """

    fine_bins: torch.Tensor
    coarse_bins: torch.Tensor
    edge_bins: torch.Tensor
    wide_edge_bins: torch.Tensor
    hue_bins: torch.Tensor

    def __init__(self, channels: int, visible_bits: int, with_textures: bool) -> None:
        super().__init__()
        self.textures = nn.ModuleList([TextureHistograms()] if with_textures else [])
        self.channels = channels
        self.levels = 2**visible_bits
        self.brightness_bins = _BRIGHTNESS_BINS
        self.strong_bins = _STRONG_BINS
        self.weak_bins = _WEAK_BINS
        self.hue_count = _HUE_BINS
        self.zone_bins = _BRIGHTNESS_BINS + 3 * _WEAK_BINS

        brightness = torch.arange(4 * channels * self.levels)
        fine_bins = brightness * 4 * _BRIGHTNESS_BINS // len(brightness)
        self.register_buffer("fine_bins", fine_bins.int(), persistent=False)
        self.register_buffer("coarse_bins", self.fine_bins // 4, persistent=False)

        # Most edges are weak, so the bins are logarithmic: two for each doubling.
        edges = np.arange(2 * channels * self.levels)
        edge_bins = np.floor(2 * np.log2(1 + edges / channels) + 1e-9)
        self.register_buffer("edge_bins", torch.tensor(edge_bins).int(), persistent=False)
        self.register_buffer("wide_edge_bins", (self.edge_bins * 3 // 4).clamp(max=_WEAK_BINS - 1), persistent=False)

        # A hue is a sum of four differences of two channels. Most are small, so these bins widen too.
        hues = np.arange(-4 * self.levels, 4 * self.levels) / (4 * self.levels)
        hue_bins = np.floor(_HUE_BINS / 2 * (1 + np.tanh(4 * hues))).clip(max=_HUE_BINS - 1)
        self.register_buffer("hue_bins", torch.tensor(hue_bins).int(), persistent=False)

    def forward(self, levels: torch.Tensor, statistics: torch.Tensor, has_dark_corner: torch.Tensor) -> torch.Tensor:
        """Return (N, bins) for the (N, C, H, W) visible `levels` and the two results of `compute_tile_statistics`."""
        tiles = statistics.transpose(1, 2).flatten(2)
        brightness = look_up_bins(self.coarse_bins, tiles[:, 0])
        edge_bins = look_up_bins(self.edge_bins, tiles[:, 1:4])
        edges = edge_bins.clamp(max=self.strong_bins - 1)
        strong = edges[:, 0]
        weak = edges[:, 1].clamp(max=self.weak_bins - 1)
        diagonal = edges[:, 2].clamp(max=self.weak_bins - 1)

        shapes = (strong * self.weak_bins + weak) * self.weak_bins + diagonal
        parts = [
            compute_bin_fractions(levels.flatten(2), self.levels),
            compute_bin_fractions(shapes[:, None], self.strong_bins * self.weak_bins * self.weak_bins),
            compute_bin_fractions(
                brightness[:, None] * self.strong_bins + edges, self.brightness_bins * self.strong_bins
            ),
        ]
        if self.channels == 3:
            hues = look_up_bins(self.hue_bins, tiles[:, 4:6] + 4 * self.levels)
            color_bins = (brightness // 2 * self.hue_count + hues[:, 0]) * self.hue_count + hues[:, 1]
            parts.append(
                compute_bin_fractions(color_bins[:, None], self.brightness_bins // 2 * self.hue_count * self.hue_count)
            )
            parts.append(
                compute_bin_fractions(hues * self.strong_bins + strong[:, None], self.hue_count * self.strong_bins)
            )
        for textures in self.textures:
            parts.append(textures(brightness, edge_bins, has_dark_corner.flatten(1)))
        return torch.cat([part.flatten(1) for part in parts], 1).sqrt()

    def compute_zone_histograms(self, statistics: torch.Tensor) -> torch.Tensor:
        """Compute each zone's histograms of brightness and edges. Brightness bins overlap, since a zone has few tiles.

        Args:
            statistics: the first result of `compute_tile_statistics`.

        Returns:
            (N, zones * zones, bins).
        """
        fine = compute_bin_fractions(look_up_bins(self.fine_bins, statistics[:, :, 0]), 4 * self.brightness_bins)
        parts = [nn.functional.avg_pool1d(fine, 8, 4, padding=2) * 4]
        for edge in range(1, 4):
            parts.append(
                compute_bin_fractions(look_up_bins(self.wide_edge_bins, statistics[:, :, edge]), self.weak_bins)
            )
        return torch.cat(parts, 2).sqrt()


class TextureHistograms(nn.Module):
    """Joint histograms of three or four tile statistics, and edge histograms conditioned on brightness.

    The conditional histograms describe a tissue's texture, independently of the area that the tissue covers.
    """

    def __init__(self) -> None:
        super().__init__()
        self.brightness_bins = _BRIGHTNESS_BINS
        self.strong_bins = _STRONG_BINS
        self.weak_bins = _WEAK_BINS
        self.diagonal_bins = _DIAGONAL_BINS

    def forward(self, brightness: torch.Tensor, edge_bins: torch.Tensor, has_dark_corner: torch.Tensor) -> torch.Tensor:
        """Return (N, bins) for each tile's bin indices: (N, 3, tiles) in `edge_bins`, and (N, tiles) in the others."""
        edges = (edge_bins - 1).clamp(min=0)  # no gray edge falls in the second bin
        bins = brightness * self.strong_bins + edges[:, 0].clamp(max=self.strong_bins - 1)
        bins = bins * self.weak_bins + edges[:, 1].clamp(max=self.weak_bins - 1)
        bins = bins * self.diagonal_bins + edges[:, 2].clamp(max=self.diagonal_bins - 1)
        bins = bins * 2 + has_dark_corner.int()
        all_bins = self.brightness_bins * self.strong_bins * self.weak_bins * self.diagonal_bins * 2
        joint = count_bins(bins[:, None], all_bins)
        joint = joint.reshape(-1, self.brightness_bins, self.strong_bins, self.weak_bins, self.diagonal_bins * 2)

        without_diagonal = joint.sum(4)
        without_weak = joint.sum(3)
        coarse = without_weak[:, 0::2] + without_weak[:, 1::2]
        joint_histograms = [
            joint.sum(1),
            without_diagonal[:, 0::2] + without_diagonal[:, 1::2],
            coarse[..., 0::2] + coarse[..., 1::2],
        ]
        parts = [part.flatten(1) / brightness.shape[1] for part in joint_histograms]

        for by_brightness in [without_diagonal.sum(3), without_diagonal.sum(2), without_weak.sum(2)]:
            total = by_brightness.sum(2, keepdim=True) + 2  # shrinks the histogram of a brightness with few tiles
            parts.append((by_brightness / total / self.brightness_bins).flatten(1))
        return torch.cat(parts, 1)
