"""A low-resolution image, made by arranging each zone's tiles so that brightness varies smoothly between zones."""

import numpy as np
import torch
from torch import nn

from monai_ppe.server.data.tiles.sorting import find_top_indices

_ITERATION_COUNT = 6
_BLUR_DEVIATION = 0.4  # as a fraction of the zone size
_WEIGHT_STEPS = 1024


class CoarseReconstruction(nn.Module):
    """Repeatedly blurs the image, and assigns each zone's tile segments to its positions by brightness rank.

    It has no parameters.

    Args:
        zones: zones per axis.
        zone_size: output positions per axis in a zone. The input has `zone_size**2` segments a zone, brightest first.
    """

    blur: torch.Tensor
    position_indices: torch.Tensor

    def __init__(self, zones: int, zone_size: int) -> None:
        super().__init__()
        self.zones = zones
        self.zone_size = zone_size
        self.iteration_count = _ITERATION_COUNT if zone_size > 1 else 0
        self.register_buffer(
            "blur", create_blur_matrix(zones * zone_size, _BLUR_DEVIATION * zone_size), persistent=False
        )
        self.register_buffer("position_indices", torch.arange(zone_size * zone_size), persistent=False)

    def forward(self, segments: torch.Tensor) -> torch.Tensor:
        """Map (N, zones * zones, statistics, segments) to (N, statistics, rows, columns)."""
        brightness = (segments[:, :, :1] * 16).round().double()  # integers keep the blur exact
        arranged = brightness.sum(-1, keepdim=True).expand_as(brightness)
        blur = self.blur.double()
        order = self.position_indices.expand_as(brightness)
        for _ in range(self.iteration_count):
            blurred = self._split_zones(blur @ self._merge_zones(arranged) @ blur.T)
            # Unique, so the order is deterministic.
            keys = blurred.long() * len(self.position_indices) + self.position_indices
            order = find_top_indices(keys, self.zone_size * self.zone_size)
            arranged = torch.zeros_like(brightness).scatter(-1, order, brightness)
        return self._merge_zones(torch.zeros_like(segments).scatter(-1, order.expand_as(segments), segments))

    def _merge_zones(self, by_zone: torch.Tensor) -> torch.Tensor:
        statistics = by_zone.shape[2]
        size = self.zones * self.zone_size
        zone_grid = by_zone.reshape(-1, self.zones, self.zones, statistics, self.zone_size, self.zone_size)
        return zone_grid.permute(0, 3, 1, 4, 2, 5).reshape(-1, statistics, size, size)

    def _split_zones(self, image: torch.Tensor) -> torch.Tensor:
        zone_grid = image.reshape(-1, self.zones, self.zone_size, self.zones, self.zone_size)
        return zone_grid.transpose(2, 3).reshape(-1, self.zones * self.zones, 1, self.zone_size * self.zone_size)


def create_blur_matrix(size: int, deviation: float) -> torch.Tensor:
    """Return (size, size) integer Gaussian weights, with the same sum in every row. `deviation` is in positions."""
    positions = np.arange(size)
    weights = np.exp(-((positions[:, None] - positions) ** 2) / (2 * deviation**2))
    integer_weights = np.rint(_WEIGHT_STEPS * weights / weights.sum(1, keepdims=True)).astype(np.int64)
    integer_weights[positions, positions] += _WEIGHT_STEPS - integer_weights.sum(1)
    return torch.tensor(integer_weights)
