"""Block arithmetic on channel-first images."""

from functools import cache, lru_cache
from typing import Any

import numpy as np

from monai_ppe.core.errors import PPEError

ORIENTATION_COUNT = 8


def check_block_size(block_size: int) -> None:
    if not isinstance(block_size, int | np.integer) or block_size < 1:
        raise PPEError(f"block_size must be a positive integer, not {block_size!r}.")


def compute_block_grid(height: int, width: int, block_size: int) -> tuple[int, int]:
    """Return the number of block rows and block columns."""
    for name, length in (("Height", height), ("Width", width)):
        if length % block_size or not length:
            nearest_size = max(1, round(length / block_size)) * block_size
            raise PPEError(
                f"{name} {length} is not a multiple of block size {block_size}; use a size of {nearest_size}."
            )
    return height // block_size, width // block_size


def compute_zone_grid(height: int, width: int, block_size: int, zones: int) -> tuple[int, int]:
    """Return the number of block rows and block columns in each of `zones` x `zones` zones."""
    rows, columns = compute_block_grid(height, width, block_size)
    if rows % zones or columns % zones:
        valid_zone_counts = [str(count) for count in range(1, 17) if rows % count == columns % count == 0]
        step = zones * block_size
        nearest_size = max(1, round(height / step)) * step
        raise PPEError(
            f"{zones} zones per axis do not divide {height} x {width} px into whole blocks of {block_size} px; "
            f"use {', '.join(valid_zone_counts)} zones, or a size of {nearest_size}."
        )
    return rows // zones, columns // zones


@lru_cache(maxsize=16)
def group_blocks_by_zone(rows: int, columns: int, zones: int) -> np.ndarray:
    """Return each zone's block indices, as (zones * zones, blocks per zone). Both are in row-major order."""
    block_indices = np.arange(rows * columns, dtype=np.uint32)
    grid = block_indices.reshape(zones, rows // zones, zones, columns // zones)
    return grid.swapaxes(1, 2).reshape(zones * zones, -1)


def to_blocks(images: Any, block_size: int) -> Any:
    """(..., C, H, W) to (..., rows, columns, C, B, B), for an array or a tensor."""
    *batch, channels, height, width = images.shape
    rows, columns = compute_block_grid(height, width, block_size)
    grid = images.reshape(*batch, channels, rows, block_size, columns, block_size)
    return grid.swapaxes(-5, -4).swapaxes(-4, -2).swapaxes(-3, -2)


def from_blocks(blocks: Any) -> Any:
    """The inverse of `to_blocks`."""
    *batch, rows, columns, channels, block_size, _ = blocks.shape
    reordered = blocks.swapaxes(-3, -2).swapaxes(-4, -2).swapaxes(-5, -4)
    return reordered.reshape(*batch, channels, rows * block_size, columns * block_size)


def split_halves(images: Any, bits: int = 4, concatenate: Any = np.concatenate) -> Any:
    """NCHW with twice the channels: the low `bits` of every value, then the high ones."""
    return concatenate([images & (2**bits - 1), images >> bits], 1)


def join_halves(halves: Any, bits: int = 4) -> Any:
    """The inverse of `split_halves`."""
    channels = halves.shape[1] // 2
    return halves[:, :channels] | halves[:, channels:] * 2**bits  # NumPy multiplies bytes faster than it shifts them


def apply_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate the last two axes by `orientation` x 90 degrees counterclockwise; 4 to 7 flip horizontally first."""
    return np.rot90(array[..., ::-1] if orientation >= 4 else array, orientation % 4, axes=(-2, -1))


@cache
def get_orientation_indices(block_size: int, channels: int = 1) -> np.ndarray:
    """Return (8, C*B*B) gather indices: for each orientation, the source index of each value of a block."""
    positions = np.arange(channels * block_size**2).reshape(channels, block_size, block_size)
    return np.stack([apply_orientation(positions, orientation).ravel() for orientation in range(ORIENTATION_COUNT)])


def hash_vectors(values: np.ndarray) -> np.ndarray:
    """Return a non-cryptographic 64-bit hash of each vector along the last axis."""
    return values.astype(np.uint64) @ _get_hash_weights(values.shape[-1])


@lru_cache(maxsize=32)
def _get_hash_weights(length: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 2**64, length, np.uint64)
