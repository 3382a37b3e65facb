"""The learned permutation matrix of Madono et al. (2020)."""

import torch
from torch import nn


class LearnedPermutation(nn.Module):
    """Mixes the positions of a feature map by an unconstrained matrix, initialized uniformly on +-1/sqrt(N).

    Args:
        positions: N, the feature map's height times its width.
    """

    def __init__(self, positions: int) -> None:
        super().__init__()
        bound = positions**-0.5
        self.matrix = nn.Parameter(torch.empty(positions, positions).uniform_(-bound, bound))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Mix (N, C, H, W) `features`. The result is channels-last, like the adjacent layers."""
        channels_last = features.permute(0, 2, 3, 1)
        batched_matrix = self.matrix.expand(features.shape[0], -1, -1)  # broadcasting would transpose the gradient
        mixed = batched_matrix @ channels_last.flatten(1, 2)
        return mixed.reshape(channels_last.shape).permute(0, 3, 1, 2)

    def penalty(self) -> torch.Tensor:
        """Return the L1 norm minus the L2 norm of every row and column, over N^2. It is zero for a permutation."""
        norm_differences = [self.matrix.abs().sum(axis) - self.matrix.norm(dim=axis) for axis in (0, 1)]
        return torch.cat(norm_differences).sum() / self.matrix.numel()
