"""Derive permutations and random choices from a keystream. These rules are part of the format."""

import numpy as np
from blake3 import blake3

from monai_ppe.owner.cipher.kernel_interface import import_kernels


class Stream:
    """A keystream: the extendable output of a keyed hash, read in sequence as little-endian integers."""

    def __init__(self, keyed_hash: blake3) -> None:
        self._hash = keyed_hash
        self._position = 0

    def permutation(self, count: int) -> np.ndarray:
        """Draw a permutation of `range(count)`.

        Fisher-Yates: for i from 0 up, item i swaps with item (64-bit draw i) mod (i + 1).
        """
        items = np.arange(count, dtype=np.uint32)
        return self.shuffle_rows(items[None])[0]

    def shuffle_rows(self, items: np.ndarray) -> np.ndarray:
        """Return a copy of `items` with each row reordered by the next `permutation`."""
        draws = self.read_integers(items.size, "<u8")
        return import_kernels().apply_fisher_yates(items, draws.reshape(items.shape))

    def choices(self, count: int, options: int) -> np.ndarray:
        """Draw `count` integers in `range(options)`, each a 32-bit draw mod `options`."""
        draws = self.read_integers(count, "<u4")
        if options & (options - 1) == 0:  # a power of two needs no division
            return draws & np.uint32(options - 1)
        return draws % np.uint32(options)

    def read_integers(self, count: int, dtype: str) -> np.ndarray:
        """Read the next `count` integers of an unsigned `dtype`, such as "<u4"."""
        data = self._hash.digest(count * np.dtype(dtype).itemsize, seek=self._position)
        self._position += len(data)
        return np.frombuffer(data, dtype)
