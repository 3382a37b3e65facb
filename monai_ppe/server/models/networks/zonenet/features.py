"""ZoneNet's first stage: fixed statistics of an image's tiles, which training computes only once."""

import math

import numpy as np
import torch
from torch import nn

from monai_ppe.core.blocks import compute_zone_grid
from monai_ppe.server.data.tiles.coarse_reconstruction import CoarseReconstruction
from monai_ppe.server.data.tiles.statistics import (
    TILE_SIZE,
    SegmentMean,
    TieBreaker,
    compute_equal_segments,
    compute_geometric_segments,
    compute_prefix_sums,
    compute_tile_statistics,
    compute_visible_levels,
    get_statistic_count,
    select_top_tiles,
)
from monai_ppe.server.models.networks.zonenet.histograms import TileHistograms

_RECONSTRUCTION_SIZE = 28
_SEGMENTS_PER_AXIS = 56  # a zone has this many segments, divided by the zones per axis
_TAIL_SEGMENT_COUNT = 3
_EDGE_SEGMENT_COUNT = 5
_TAIL_FRACTION = 1 / 16
_EDGE_FRACTION = 1 / 4


class FeatureExtractor(nn.Module):
    """Computes one feature vector for each image, which `split_views` divides into three views.

    - Zones: each zone's tiles, sorted by brightness and by edge strength, and averaged over segments.
    - A coarse reconstruction: those segments, arranged as a low-resolution image. It is unused with one zone.
    - Histograms of the whole image.

    Args:
        channels: 1 or 3.
        size: the height and width of the input.
        zones: zones per axis.
        visible_bits: the cipher's visible bits.
        with_textures: whether to add texture histograms.

    Raises:
        PPEError: `size` is not a multiple of 2 * `zones`.
    """

    units: torch.Tensor

    def __init__(self, channels: int, size: int, zones: int, visible_bits: int, with_textures: bool) -> None:
        super().__init__()
        tiles_per_axis, _ = compute_zone_grid(size, size, TILE_SIZE, zones)
        tile_count = tiles_per_axis**2
        statistic_count = get_statistic_count(channels)
        self.size = size
        self.zones = zones
        self.level_step = 256 // 2**visible_bits
        self.tile_count = tile_count
        self.edge_tile_count = math.ceil(tile_count * _EDGE_FRACTION)

        # These convert sums of levels to gray levels.
        units = [1 / 4 / channels] + [1 / 2 / channels] * 3 + [1 / 4, 1 / 4, 1 / 2, 1 / 2]
        self.register_buffer(
            "units", self.level_step * torch.tensor(units[:statistic_count]).view(-1, 1), persistent=False
        )
        self.tie_breaker = TieBreaker(statistic_count)

        segment_count = max(8, _SEGMENTS_PER_AXIS // zones)
        self.equal_segments = SegmentMean(*compute_equal_segments(tile_count, segment_count))
        starts, ends = compute_geometric_segments(math.ceil(tile_count * _TAIL_FRACTION), _TAIL_SEGMENT_COUNT)
        self.tail_segments = SegmentMean(np.r_[starts, tile_count - ends], np.r_[ends, tile_count - starts])
        self.edge_segments = SegmentMean(*compute_geometric_segments(self.edge_tile_count, _EDGE_SEGMENT_COUNT))
        self.histograms = TileHistograms(channels, visible_bits, with_textures)
        self.zone_features = (
            statistic_count * (segment_count + 2 * _TAIL_SEGMENT_COUNT + 2 * _EDGE_SEGMENT_COUNT)
            + self.histograms.zone_bins
        )

        reconstruction_zone_size = math.ceil(_RECONSTRUCTION_SIZE / zones) if zones > 1 else 1
        self.reconstruction_segments = SegmentMean(*compute_equal_segments(tile_count, reconstruction_zone_size**2))
        self.reconstruction = CoarseReconstruction(zones, reconstruction_zone_size)
        self.reconstruction_size = zones * reconstruction_zone_size
        self.statistic_count = statistic_count

        zero_tile = torch.zeros(1, channels, TILE_SIZE, TILE_SIZE, dtype=torch.int32)
        self.histogram_bins = self.histograms(zero_tile, *compute_tile_statistics(zero_tile, 1)).shape[1]
        self.lengths = [
            self.zone_features * zones**2,
            statistic_count * self.reconstruction_size**2,
            self.histogram_bins,
        ]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        levels = compute_visible_levels(images, self.level_step)
        statistics, has_dark_corner = compute_tile_statistics(levels, self.zones)
        tie_keys = self.tie_breaker(statistics)

        by_brightness = compute_prefix_sums(select_top_tiles(statistics, tie_keys, 0, self.tile_count))
        by_edge = compute_prefix_sums(select_top_tiles(statistics, tie_keys, 1, self.edge_tile_count))
        by_diagonal = compute_prefix_sums(select_top_tiles(statistics, tie_keys, 3, self.edge_tile_count))
        quantile_means = self._rescale(self.equal_segments(by_brightness))
        tails = [self.tail_segments(by_brightness), self.edge_segments(by_edge), self.edge_segments(by_diagonal)]
        tail_means = self._rescale(torch.cat(tails, -1))
        # A tile's contrast is its brightness relative to its zone's mean.
        contrast = tail_means[:, :, :1] - quantile_means[:, :, :1].mean(-1, keepdim=True)
        zone_histograms = self.histograms.compute_zone_histograms(statistics)
        zones = torch.cat(
            [quantile_means.flatten(2), zone_histograms, contrast.flatten(2), tail_means[:, :, 1:].flatten(2)], 2
        )

        reconstruction = self.reconstruction(self.reconstruction_segments(by_brightness))
        reconstruction = self._rescale(reconstruction.flatten(2)[:, None])
        histograms = self.histograms(levels, statistics, has_dark_corner)
        return torch.cat([zones.flatten(1), reconstruction.flatten(1), histograms], 1)

    def split_views(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Split feature vectors into the three views, without copying.

        Args:
            features: the result of `forward`.

        Returns:
            (N, features, zones, zones), (N, statistics, rows, columns) and (N, bins).
        """
        zones, reconstruction, histograms = features.split(self.lengths, 1)
        zones = zones.reshape(-1, self.zones, self.zones, self.zone_features).permute(0, 3, 1, 2)
        reconstruction = reconstruction.reshape(
            -1, self.statistic_count, self.reconstruction_size, self.reconstruction_size
        )
        return zones, reconstruction, histograms

    def _rescale(self, segments: torch.Tensor) -> torch.Tensor:
        """Convert to gray levels along the third axis. Edges are log-scaled, since they are long-tailed."""
        segments = segments * self.units
        return torch.cat([segments[:, :, :1] / 64, segments[:, :, 1:4].log1p(), segments[:, :, 4:] / 16], 2)
