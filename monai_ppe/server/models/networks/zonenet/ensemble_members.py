"""ZoneNet's ensemble members. Each reads one view of the features. Their layers' names are state-dict keys."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from monai_ppe.server.data.tiles.sorting import find_top_indices


def create_conv_block(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Create a convolution with batch norm and ReLU.

    Args:
        in_channels: input channels.
        out_channels: output channels.
        kernel_size: the height and width of the kernel.
        stride: the convolution's stride.

    Returns:
        The three layers.
    """
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


class ZoneMember(nn.Module):
    """A convolution over the grid of zones, with positional embeddings.

    Args:
        num_classes: output logits.
        features: input features for each zone.
        zones: zones per axis.
        width: hidden channels.
        keeps_layout: if True, the head has weights for each zone, for findings with a typical location. Otherwise it
            reads each feature's mean and maximum over the zones, for findings at any location.
    """

    def __init__(self, num_classes: int, features: int, zones: int, width: int, keeps_layout: bool = False) -> None:
        super().__init__()
        self.zones = zones
        self.keeps_layout = keeps_layout
        self.embed = nn.Conv2d(features, width, 1)
        self.positions = nn.Parameter(torch.zeros(zones, zones, width))
        self.settle = nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        self.across = create_conv_block(width, width, kernel_size=3 if zones > 1 else 1)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(width * (1 + (zones**2 if keeps_layout else 1)), num_classes)

    def forward(self, zones: torch.Tensor) -> torch.Tensor:
        embedded = self.embed(zones.contiguous(memory_format=torch.channels_last))
        positions = 4 * self.positions.permute(2, 0, 1)  # scaled, so that they train as fast as the rest
        features = self.settle(embedded + positions.to(embedded.dtype))
        features = features + self.across(features)
        pooled = features.flatten(1) / self.zones if self.keeps_layout else features.mean((2, 3))
        return self.head(self.dropout(torch.cat([pooled, features.amax((2, 3))], 1)))


class MILMember(nn.Module):
    """Multiple-instance learning: scores each zone alone and pools by log-sum-exp, for small findings.

    The positional embeddings are symmetric, so the left and right halves share what they learn.

    Args:
        num_classes: output logits.
        features: input features for each zone.
        zones: zones per axis.
        width: hidden channels.
    """

    def __init__(self, num_classes: int, features: int, zones: int, width: int) -> None:
        super().__init__()
        self.embed = nn.Conv2d(features, width, 1)
        self.positions = nn.Parameter(torch.zeros(2, width, zones, zones))
        self.layers = nn.Sequential(
            nn.BatchNorm2d(width), nn.ReLU(inplace=True), create_conv_block(width, width, kernel_size=1)
        )
        self.head = nn.Conv2d(width, num_classes, 1)
        self.log_zone_count = math.log(zones**2)

    def forward(self, zones: torch.Tensor) -> torch.Tensor:
        embedded = self.embed(zones.contiguous(memory_format=torch.channels_last))
        positions = 2 * (self.positions + self.positions.flip(-1)).to(embedded.dtype)
        features = self.layers(embedded + positions[0])
        scores = self.head(features + positions[1])  # the second embedding is a prior on a finding's location
        return scores.flatten(2).float().logsumexp(2) - self.log_zone_count


class LayoutMember(nn.Module):
    """Warps the coarse reconstruction and sorts each zone again, to approximate a shifted image's ciphertext.

    Args:
        num_classes: output logits.
        statistics: channels of the reconstruction.
        size: the height and width of the reconstruction.
        zones: zones per axis.
        width: hidden channels.
    """

    position_indices: torch.Tensor

    def __init__(self, num_classes: int, statistics: int, size: int, zones: int, width: int) -> None:
        super().__init__()
        self.zones = zones
        self.zone_size = size // zones
        self.zone_area = self.zone_size**2
        self.segment_length = min(self.zone_area, max(2, self.zone_area // 16))
        self.register_buffer("position_indices", torch.arange(self.zone_area), persistent=False)
        self.warp = RandomAffine(size)
        features = statistics * (self.zone_area // self.segment_length)
        self.zone_member = ZoneMember(num_classes, features, zones, width, keeps_layout=True)

    def forward(self, reconstruction: torch.Tensor) -> torch.Tensor:
        batch_size, statistics, _, _ = reconstruction.shape
        zone_grid = self.warp(reconstruction).reshape(
            batch_size, statistics, self.zones, self.zone_size, self.zones, self.zone_size
        )
        by_zone = zone_grid.permute(0, 2, 4, 1, 3, 5).reshape(-1, statistics, self.zone_area)
        brightness = (by_zone[:, :1] * 4096).long()
        keys = brightness * self.zone_area + self.position_indices  # unique, so the order is deterministic
        order = find_top_indices(keys, self.zone_area)
        segments = F.avg_pool1d(by_zone.gather(-1, order.expand(-1, statistics, -1)), self.segment_length)
        return self.zone_member(segments.reshape(batch_size, self.zones, self.zones, -1).permute(0, 3, 1, 2))


class ReconstructionMember(nn.Module):
    """A CNN on the coarse reconstruction, to which affine augmentation applies, unlike to a set of tiles.

    Args:
        num_classes: output logits.
        statistics: channels of the reconstruction.
        size: the height and width of the reconstruction.
        width: channels of the first layer.
    """

    coordinates: torch.Tensor

    def __init__(self, num_classes: int, statistics: int, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("coordinates", _create_coordinate_channels(size), persistent=False)
        self.warp = RandomAffine(size)
        self.layers = _create_reconstruction_layers(statistics, width)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(8 * width, num_classes)

    def forward(self, reconstruction: torch.Tensor) -> torch.Tensor:
        inputs = torch.cat([self.warp(reconstruction), self.coordinates.expand(reconstruction.shape[0], -1, -1, -1)], 1)
        features = self.layers(inputs.contiguous(memory_format=torch.channels_last))
        return self.head(self.dropout(features.mean((2, 3))))


class FlipMember(nn.Module):
    """A second CNN on the coarse reconstruction, with horizontal flips and a weaker affine augmentation.

    The coordinate channels are flipped with the image, so the network can still distinguish left from right.

    Args:
        num_classes: output logits.
        statistics: channels of the reconstruction.
        size: the height and width of the reconstruction.
        width: channels of the first layer.
    """

    coordinates: torch.Tensor

    def __init__(self, num_classes: int, statistics: int, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("coordinates", _create_coordinate_channels(size), persistent=False)
        self.warp = RandomAffine(size, geometric_range=0.1)
        self.layers = _create_reconstruction_layers(statistics, width)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(16 * width, num_classes)

    def forward(self, reconstruction: torch.Tensor) -> torch.Tensor:
        inputs = torch.cat([self.warp(reconstruction), self.coordinates.expand(reconstruction.shape[0], -1, -1, -1)], 1)
        if self.training:
            is_flipped = torch.rand_like(inputs[:, :1, :1, :1]) < 0.5
            return self._compute_logits(torch.where(is_flipped, inputs.flip(-1), inputs))
        return (self._compute_logits(inputs) + self._compute_logits(inputs.flip(-1))) / 2

    def _compute_logits(self, inputs: torch.Tensor) -> torch.Tensor:
        features = self.layers(inputs.contiguous(memory_format=torch.channels_last))
        return self.head(self.dropout(torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1)))


def _create_coordinate_channels(size: int) -> torch.Tensor:
    ramp = torch.linspace(-1.5, 1.5, size).expand(size, size)
    return torch.stack([ramp, ramp.T])


def _create_reconstruction_layers(statistics: int, width: int) -> nn.Sequential:
    """The layers map the reconstruction and its two coordinate channels to 8 * `width` channels."""
    return nn.Sequential(
        create_conv_block(statistics + 2, width, stride=2),
        create_conv_block(width, 2 * width),
        create_conv_block(2 * width, 4 * width, stride=2),
        create_conv_block(4 * width, 4 * width),
        create_conv_block(4 * width, 8 * width, stride=2),
    )


class RandomAffine(nn.Module):
    """In training mode, translates, rotates and scales each image, and jitters its intensity. It never flips.

    Args:
        size: the height and width of the input.
        geometric_range: the maximum zoom, angle in radians, and translation in half image sizes.
        intensity_range: the maximum change of gain, and the standard deviation of the offset.
    """

    points: torch.Tensor

    def __init__(self, size: int, geometric_range: float = 0.2, intensity_range: float = 0.2) -> None:
        super().__init__()
        self.geometric_range = geometric_range
        self.intensity_range = intensity_range
        centers = (2 * torch.arange(size) + 1) / size - 1
        self.register_buffer("points", centers.expand(size, size).clone(), persistent=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return images
        samples = torch.rand(5, images.shape[0], 1, 1, device=images.device) * 2 - 1
        zoom, angle, shift_x, shift_y = (samples[:4] * self.geometric_range).unbind(0)
        cos = (1 + zoom) * angle.cos()
        sin = (1 + zoom) * angle.sin()
        columns = cos * self.points - sin * self.points.T + shift_x
        rows = sin * self.points + cos * self.points.T + shift_y
        warped = F.grid_sample(images, torch.stack([columns, rows], -1), padding_mode="border", align_corners=False)
        gain = 1 + self.intensity_range * samples[4, :, None]
        return warped * gain + self.intensity_range * torch.randn_like(images[:, :, :1, :1])


class HistogramMember(nn.Module):
    """An MLP with two hidden layers, on the histograms of the whole image.

    Args:
        num_classes: output logits.
        bins: input features.
        width: hidden units.
    """

    def __init__(self, num_classes: int, bins: int, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Dropout(0.3),
            nn.Linear(bins, width),
            nn.BatchNorm1d(width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width),
            nn.BatchNorm1d(width),
            nn.ReLU(inplace=True),
            nn.Dropout(0.2),
        )
        self.head = nn.Linear(width, num_classes)

    def forward(self, histograms: torch.Tensor) -> torch.Tensor:
        return self.head(self.layers(histograms))
