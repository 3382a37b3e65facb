"""What the callers of `kernels` need, without importing Numba."""

from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np

IMAGES_PER_WORD = 4


class GatherTables(NamedTuple):
    """A plan, as offsets into a flattened image."""

    block_offsets: np.ndarray  # the offset of each block's first value
    value_offsets: np.ndarray  # the offset of each value relative to its block
    source_offsets: np.ndarray  # for each output block, the offset of its source block
    variants: np.ndarray  # for each output block, its row of `permuted_offsets`
    permuted_offsets: np.ndarray  # (variants, values): offsets relative to the source block


def import_kernels() -> ModuleType:
    """Importing Numba is slow, and the main process of an export never encrypts."""
    return import_module("monai_ppe.owner.cipher.kernels")
