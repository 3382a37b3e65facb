"""Volumes of different depths share a batch by zero padding. So a black slice is padding, and is never classified."""

from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence


def pad_volumes(volumes: Sequence[torch.Tensor]) -> torch.Tensor:
    """Stack (..., D) `volumes` as (N, ..., greatest D). Each slice of the result is contiguous."""
    return pad_sequence([volume.movedim(-1, 0) for volume in volumes], batch_first=True).movedim(1, -1)


def compute_slice_mask(volumes: torch.Tensor, quantization_step: int) -> torch.Tensor:
    """Find the slices that are not padding.

    Args:
        volumes: (N, ..., D) ciphertext from 0 to 255.
        quantization_step: the lowest value that has a visible bit. The masked bits of a black slice are noise.

    Returns:
        An (N, D) mask. A volume that is entirely black keeps its first slice.
    """
    mask = volumes.flatten(1, -2).amax(1) >= quantization_step
    is_empty = mask.long().sum(1, keepdim=True) == 0
    return torch.cat([mask[:, :1] | is_empty, mask[:, 1:]], 1)


def compute_feature_mask(features: torch.Tensor) -> torch.Tensor:
    """Return `compute_slice_mask` for (N, ..., D) extracted `features`, in which only padding is all zeros."""
    return compute_slice_mask(features != 0, 1)
