"""Attention-based multiple-instance pooling of per-slice logits, which depends on the order of the slices."""

import math

import torch
from torch import nn
from torch.nn import functional as F

_POSITION_FREQUENCY_COUNT = 4
_KERNEL_SIZE = 5  # slices
_WIDTH = 16
_MIN_EVIDENCE = 1e-9


class SliceAttention(nn.Module):
    """Pools each class's slice logits with attention weights.

    A convolution along the depth reads the logits of adjacent slices and their relative positions, and corrects each
    slice's logits and attention. It starts at zero, where the attention is the softmax of the logits themselves. So a
    few suspicious slices outweigh hundreds of normal ones, and every slice gets a gradient.

    Args:
        class_count: logits for each slice.
    """

    frequencies: torch.Tensor

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.context = nn.Conv1d(
            class_count + _POSITION_FREQUENCY_COUNT, _WIDTH, _KERNEL_SIZE, padding=_KERNEL_SIZE // 2
        )
        self.correction = nn.Conv1d(_WIDTH, 2 * class_count, 1, bias=False)
        nn.init.zeros_(self.correction.weight)
        frequencies = math.pi * torch.arange(1, _POSITION_FREQUENCY_COUNT + 1)
        self.register_buffer("frequencies", frequencies[:, None], persistent=False)

    def forward(self, slice_logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return (N, classes) for (N, classes, D) `slice_logits`. The (N, 1, D) `mask` is False for padding."""
        logits, attention = self.compute_attention(slice_logits, mask)
        return (attention * logits).sum(2)

    def compute_attention(self, slice_logits: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the corrected logits and their attention weights, both (N, classes, D). See `forward`."""
        is_slice = mask.to(slice_logits.dtype)
        positions = (is_slice.cumsum(2) - 0.5) / is_slice.sum(2, keepdim=True)
        # Padding is zero here, as is the convolution's own padding, so its amount makes no difference.
        inputs = torch.cat([slice_logits, (positions * self.frequencies).cos()], 1) * is_slice
        logit_offsets, attention_offsets = self.correction(F.gelu(self.context(inputs))).chunk(2, 1)
        logits = slice_logits + logit_offsets
        return logits, (logits + attention_offsets).masked_fill(~mask, float("-inf")).softmax(2)

    def compute_slice_weights(self, slice_logits: torch.Tensor, mask: torch.Tensor, multi_label: bool) -> torch.Tensor:
        """Compute each slice's fraction of the evidence for each class.

        Evidence is a slice's attention times the excess of its logit over the volume's mean. Attention alone would
        not tell whether a slice supports the class or contradicts it.

        Args:
            slice_logits: as in `forward`.
            mask: as in `forward`.
            multi_label: if False, evidence against the other classes also counts for a class.

        Returns:
            (N, classes, D) weights that sum to 1 over the slices, and are 0 for padding.
        """
        logits, attention = self.compute_attention(slice_logits, mask)
        mean_logits = (logits * mask).sum(2, keepdim=True) / mask.sum(2, keepdim=True)
        evidence = attention * (logits - mean_logits)
        if not multi_label:
            evidence = evidence - evidence.mean(1, keepdim=True)
        weights = evidence.clamp(min=_MIN_EVIDENCE) * mask
        return weights / weights.sum(2, keepdim=True)
