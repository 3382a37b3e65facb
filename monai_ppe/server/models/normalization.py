"""Converts ciphertext to a network's input."""

import torch


def normalize_pixels(
    images: torch.Tensor, mean: torch.Tensor, deviation: torch.Tensor, quantization_step: int, channels_last: bool
) -> torch.Tensor:
    """Drop the masked bits, which are noise, and standardize.

    Args:
        images: (N, C, H, W) ciphertext from 0 to 255, of any dtype. It is not modified.
        mean: (C, 1, 1), from 0 to 255. The result has its dtype.
        deviation: (C, 1, 1).
        quantization_step: the number of 8-bit values in one visible level.
        channels_last: whether the result has that memory format.

    Returns:
        (N, C, H, W) floats.
    """
    values = images.to(mean.dtype, copy=True)
    if quantization_step > 1:
        values = values.div_(quantization_step).floor_().mul_(quantization_step)
    values = values.sub_(mean).div_(deviation)
    return values.contiguous(memory_format=torch.channels_last) if channels_last else values
