"""Compute an image's MinHash features: the smallest hashes of its textured windows, each with its position.

A copy with identical pixels has many of the same hashes under any shift, crop, rotation or flip. The hashes are part of
the index's format.
"""

import numpy as np

MIN_SHARED_FEATURES = 4  # for two images to count as copies

_MAX_FEATURES = 64
_MIN_FEATURES = 16
_MAX_MASK_VALUE_COUNT = 8


def is_enlarged_mask(source: np.ndarray, size: int) -> bool:
    """Return whether `source` has few values, and is enlarged to `size`.

    Interpolation then gives unrelated images the same few textured windows, so their features would match. At its own
    size, a mask has almost no textured window.
    """
    return size > max(source.shape) and len(np.unique_values(source)) <= _MAX_MASK_VALUE_COUNT


def compute_minhash_features(image: np.ndarray) -> bytes:
    """Return the packed features of a prepared CHW image. `unpack_features` reads them."""
    # Imported here, so that only worker processes load Numba.
    from monai_ppe.owner.export.minhash_kernels import NO_HASH, WINDOW_SIZE, find_smallest_hashes

    gray = image.sum(axis=0, dtype=np.uint16)
    feature_count = min(_MAX_FEATURES, max(_MIN_FEATURES, gray.size // WINDOW_SIZE**2))
    hashes, positions = find_smallest_hashes(gray, feature_count)
    is_found = hashes != NO_HASH
    pairs = np.stack([hashes[is_found] >> 8, positions[is_found]], axis=1)
    return pairs.astype("<i8").tobytes()
