"""`topk` of integer keys, which NumPy's vectorized sort computes several times faster on a CPU."""

import numpy as np
import torch

_INT64_VALUE_BITS = 63


def find_top_indices(keys: torch.Tensor, count: int) -> torch.Tensor:
    """Return `keys.topk(count, -1).indices` for int64 `keys`. The order of equal keys depends on the device."""
    if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips only an `if` with this condition alone
        if _is_sortable_by_numpy(keys):
            return torch.from_numpy(_sort_packed_keys(keys.numpy(), count))
    return keys.topk(count, -1).indices


def _is_sortable_by_numpy(keys: torch.Tensor) -> bool:
    """A traced or compiled graph cannot call NumPy, and each key must leave enough bits for its index."""
    if not keys.is_cpu or torch.jit.is_tracing() or torch.compiler.is_compiling():
        return False
    limit = 1 << (_INT64_VALUE_BITS - keys.shape[-1].bit_length())
    values = keys.numpy()
    return bool(-limit <= values.min(initial=0) and values.max(initial=0) < limit)


def _sort_packed_keys(keys: np.ndarray, count: int) -> np.ndarray:
    """Each key carries its index in its low bits, since `sort` is three times as fast as `argsort`."""
    length = keys.shape[-1]
    index_bits = length.bit_length()
    packed = keys << index_bits
    packed |= np.arange(length)
    if count < length:
        packed.partition(length - count)
    largest = packed[..., length - count :]
    largest.sort()
    return largest[..., ::-1] & ((1 << index_bits) - 1)
