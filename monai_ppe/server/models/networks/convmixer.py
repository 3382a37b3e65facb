"""ConvMixer with an adaptive permutation matrix (Qi, MaungMaung and Kiya, 2023)."""

import torch
from timm.models.convmixer import ConvMixer
from torch import nn

from monai_ppe.core.blocks import compute_block_grid
from monai_ppe.core.errors import PPEError
from monai_ppe.server.models.networks.depthwise import DepthwiseConv
from monai_ppe.server.models.networks.interfaces import PenalizedNetwork
from monai_ppe.server.models.networks.permutation import LearnedPermutation

_ACTIVATIONS = {"gelu": nn.GELU, "relu": nn.ReLU}


class _MeanOverPatches(nn.Module):
    """Average pooling with a channels-last gradient. With torch's, the preceding layers are ten times slower."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.permute(0, 2, 3, 1).mean((1, 2))


class PermutedConvMixer(ConvMixer, PenalizedNetwork):
    """timm's ConvMixer, with a learned N x N matrix that mixes the N patches after the patch embedding.

    Add `penalty()` to the loss. A plain ConvMixer's weights load with `strict=False`: only the matrix is new.

    Args:
        dim: channels of every layer.
        depth: ConvMixer blocks.
        kernel_size: the size of the depthwise kernels.
        patch_size: the height and width of a patch; normally the cipher's block size.
        image_size: the input's size, or its height and width.
        num_classes: output logits.
        in_channels: input channels.
        permutation: if False, the network has no matrix.
        activation: `gelu` or `relu`. Pretrained weights need the one that they were trained with.

    Raises:
        PPEError: `activation` is unknown, or `image_size` is not a multiple of `patch_size`.
    """

    def __init__(
        self,
        dim: int,
        depth: int,
        kernel_size: int,
        patch_size: int,
        image_size: int | tuple[int, int],
        num_classes: int,
        in_channels: int = 3,
        *,
        permutation: bool = True,
        activation: str = "gelu",
    ) -> None:
        if activation not in _ACTIVATIONS:
            raise PPEError(f"activation must be gelu or relu, not {activation!r}.")
        super().__init__(
            dim, depth, kernel_size, patch_size, in_channels, num_classes, act_layer=_ACTIVATIONS[activation]
        )
        for block in self.blocks:
            block[0].fn[0] = DepthwiseConv(dim, kernel_size)
        self.global_pool.pool = _MeanOverPatches()
        height, width = (image_size, image_size) if isinstance(image_size, int) else image_size
        rows, columns = compute_block_grid(height, width, patch_size)
        self.permutation = LearnedPermutation(rows * columns) if permutation else nn.Identity()

    def forward_features(self, x: torch.Tensor) -> torch.Tensor:
        return self.blocks(self.permutation(self.stem(x)))

    def penalty(self) -> torch.Tensor:
        """Return L_U of the paper's eq. 11, which weights it by 1e-4."""
        return self.permutation.penalty() if isinstance(self.permutation, LearnedPermutation) else torch.zeros(())
