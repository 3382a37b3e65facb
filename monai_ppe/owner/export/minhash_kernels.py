"""The Numba kernels of `minhash.py`."""

import numpy as np
from numba import njit

WINDOW_SIZE = 8
NO_HASH = np.iinfo(np.int64).max

_MIN_TEXTURED_PIXELS = 40  # pixels of a window
_LOW_BYTE = 0xFF


@njit(cache=True, nogil=True)
def find_smallest_hashes(gray: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A window's hash is the sum of its pixels' codes, whose low byte counts the pixels that have texture."""
    height, width = gray.shape
    hashes = np.full(count, NO_HASH)
    positions = np.zeros(count, np.int64)
    last_rows = np.zeros((WINDOW_SIZE, width), np.int64)
    column_sums = np.zeros(width, np.int64)
    for y in range(1, height - 1):
        _replace_row(gray[y - 1], gray[y], gray[y + 1], last_rows[y % WINDOW_SIZE], column_sums)
        if y < WINDOW_SIZE:
            continue
        total = 0
        for x in range(width - 2):
            total += column_sums[x]
            if x >= WINDOW_SIZE:
                total -= column_sums[x - WINDOW_SIZE]
            if total < hashes[-1] and (total & _LOW_BYTE) >= _MIN_TEXTURED_PIXELS and x + 1 >= WINDOW_SIZE:
                middle_row = y + 1 - WINDOW_SIZE // 2
                middle_column = x + 2 - WINDOW_SIZE // 2
                _insert_hash(
                    hashes, positions, total & ~_LOW_BYTE, _encode_position(middle_row, middle_column, height, width)
                )
    return hashes, positions


@njit(cache=True, nogil=True, inline="always")
def _replace_row(above: np.ndarray, row: np.ndarray, below: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    """A pixel's code hashes its 3 x 3 neighborhood, and is invariant to rotations and flips."""
    for x in range(len(row) - 2):
        center = np.int64(row[x + 1])
        cross = np.int64(row[x]) + row[x + 2] + above[x + 1] + below[x + 1]
        corners = np.int64(above[x]) + above[x + 2] + below[x] + below[x + 2]
        code = (center | cross << 16 | corners << 32) * 0x2545F4914F6CDD1D
        code = (code ^ code >> 29) * 0x5851F42D4C957F2D
        has_texture = 4 * center != cross
        code = (code ^ code >> 32) & ~_LOW_BYTE | has_texture
        sums[x] += code - codes[x]
        codes[x] = code


@njit(cache=True, nogil=True)
def _insert_hash(hashes: np.ndarray, positions: np.ndarray, new_hash: int, position: int) -> None:
    """Keep the hashes sorted and distinct, and drop the largest. Of equal windows, the smallest position counts."""
    insert_index = np.searchsorted(hashes, new_hash)
    if hashes[insert_index] == new_hash:
        positions[insert_index] = min(positions[insert_index], position)
        return
    for index in range(len(hashes) - 1, insert_index, -1):
        hashes[index] = hashes[index - 1]
        positions[index] = positions[index - 1]
    hashes[insert_index] = new_hash
    positions[insert_index] = position


@njit(cache=True, nogil=True)
def _encode_position(row: int, column: int, height: int, width: int) -> int:
    """Return the distances to the two nearest edges, in 16 bits each, whatever the image's orientation."""
    vertical_distance = min(row, height - row)
    horizontal_distance = min(column, width - column)
    return min(vertical_distance, horizontal_distance) << 16 | max(vertical_distance, horizontal_distance)
