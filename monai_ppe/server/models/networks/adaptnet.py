"""The networks that Qi et al. compare against: ShakeDrop PyramidNet, alone or behind LE- or ELE-AdaptNet."""

import math

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from monai_ppe.core.blocks import to_blocks
from monai_ppe.server.models.networks.interfaces import PenalizedNetwork
from monai_ppe.server.models.networks.permutation import LearnedPermutation

_ADAPTED_CHANNELS = 16
_FIRST_WIDTH = 16


class ShakeDropBlock(nn.Module):
    """A residual block whose branch is sometimes scaled at random, by one factor forward and another backward.

    Args:
        in_channels: input channels.
        out_channels: output channels. The shortcut is padded with zeros.
        stride: 1 or 2.
        drop_probability: the probability of scaling the branch in a training step.
    """

    def __init__(self, in_channels: int, out_channels: int, stride: int, drop_probability: float) -> None:
        super().__init__()
        self.stride = stride
        self.drop_probability = drop_probability
        self.added_channels = out_channels - in_channels
        self.branch = nn.Sequential(
            nn.BatchNorm2d(in_channels),
            nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(True),
            nn.Conv2d(out_channels, out_channels, 3, 1, 1, bias=False),
            nn.BatchNorm2d(out_channels),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        branch = self.branch(x)
        if not self.training:
            branch = branch * (1 - self.drop_probability)
        elif torch.rand(()) < self.drop_probability:
            alpha, beta = torch.rand(2, len(x), 1, 1, 1, device=x.device, dtype=branch.dtype).unbind()
            alpha = 2 * alpha - 1
            # The value is scaled by `alpha`, and the gradient by `beta` alone.
            branch = branch * beta + (branch * (alpha - beta)).detach()
        shortcut = F.avg_pool2d(x, 2, ceil_mode=True) if self.stride == 2 else x
        return branch + F.pad(shortcut, (0, 0, 0, 0, 0, self.added_channels))


class PyramidNet(nn.Sequential):
    """PyramidNet with ShakeDrop (Yamada et al., 2019).

    Args:
        num_classes: output logits.
        in_channels: input channels.
        depth: layers; each of the three stages has (depth - 2) // 6 blocks.
        alpha: the total increase in channels, spread evenly over the blocks.
    """

    def __init__(self, num_classes: int, in_channels: int, depth: int = 110, alpha: int = 270) -> None:
        blocks_per_stage = (depth - 2) // 6
        block_count = 3 * blocks_per_stage
        widths = [_FIRST_WIDTH + math.ceil(alpha * index / block_count) for index in range(block_count + 1)]
        stem = nn.Conv2d(in_channels, _FIRST_WIDTH, 3, padding=1, bias=False)
        blocks = []
        for index in range(block_count):
            stride = 2 if index in (blocks_per_stage, 2 * blocks_per_stage) else 1
            drop_probability = 0.5 * (index + 1) / block_count
            blocks.append(ShakeDropBlock(widths[index], widths[index + 1], stride, drop_probability))
        super().__init__(
            stem,
            nn.BatchNorm2d(_FIRST_WIDTH),
            *blocks,
            nn.BatchNorm2d(widths[-1]),
            nn.ReLU(True),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(widths[-1], num_classes),
        )


class BlockSubnetworks(nn.Module):
    """A spectrally normalized linear layer, batch norm and LeakyReLU for each block.

    Args:
        in_channels: input channels.
        block_size: the cipher's block size, in pixels.
        blocks: the number of blocks in an image.
        features: output features for each block.
        shared: if True, all blocks use one subnetwork.
    """

    def __init__(self, in_channels: int, block_size: int, blocks: int, features: int, shared: bool) -> None:
        super().__init__()
        self.block_size = block_size
        subnetwork_count = 1 if shared else blocks
        block_value_count = in_channels * block_size**2
        self.layers = nn.ModuleList(
            spectral_norm(nn.Linear(block_value_count, features, bias=False)) for _ in range(subnetwork_count)
        )
        self.norm = nn.BatchNorm1d(features * subnetwork_count)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Map (N, C, H, W) `images` to (N, features, rows, columns)."""
        blocks = to_blocks(images, self.block_size)
        weights = torch.stack([layer.weight for layer in self.layers])  # type: ignore[misc]
        embedded = torch.einsum("nbv,bfv->nbf", blocks.flatten(3).flatten(1, 2), weights)
        normalized = self.norm(embedded.reshape(-1, self.norm.num_features))
        on_grid = normalized.reshape(*blocks.shape[:3], -1)
        return F.leaky_relu(on_grid, 0.2).permute(0, 3, 1, 2)


class AdaptNet(nn.Module, PenalizedNetwork):
    """ELE-AdaptNet or LE-AdaptNet (Madono et al., 2020), followed by PyramidNet.

    Args:
        num_classes: output logits.
        in_channels: input channels.
        image_size: the height and width of the input.
        block_size: the cipher's block size, in pixels.
        shared: if True, build LE-AdaptNet, which has one subnetwork and no permutation matrix.
        depth: as in `PyramidNet`.
        alpha: as in `PyramidNet`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        image_size: int,
        block_size: int,
        shared: bool,
        depth: int = 110,
        alpha: int = 270,
    ) -> None:
        super().__init__()
        blocks = (image_size // block_size) ** 2
        self.subnetworks = BlockSubnetworks(in_channels, block_size, blocks, _ADAPTED_CHANNELS * block_size**2, shared)
        self.permutation = nn.Identity() if shared else LearnedPermutation(blocks)
        self.unfold = nn.PixelShuffle(block_size)
        self.classifier = PyramidNet(num_classes, _ADAPTED_CHANNELS, depth, alpha)
        self._smoothness_loss = torch.zeros(())

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        adapted = self.unfold(self.permutation(self.subnetworks(images)))
        if self.training:
            self._smoothness_loss = adapted.diff(dim=-1).square().mean() + adapted.diff(dim=-2).square().mean()
        return self.classifier(adapted)

    def penalty(self) -> torch.Tensor:
        """Return 0.001 L_U plus 0.1 times the smoothness loss of the last adapted map; 0 for LE-AdaptNet."""
        if not isinstance(self.permutation, LearnedPermutation):
            return torch.zeros(())
        return 0.001 * self.permutation.penalty() + 0.1 * self._smoothness_loss
