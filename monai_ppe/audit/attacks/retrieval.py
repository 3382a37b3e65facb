"""Image retrieval by tile statistics, which no key changes: find a known image, a near duplicate or a patient."""

import numpy as np

from monai_ppe.audit.attacks.jigsaws import to_grayscale
from monai_ppe.core.blocks import to_blocks

_BRIGHTNESS_BINS = 32
_CONTRAST_BINS = 8


def compute_descriptor(image: np.ndarray, block_size: int, zones: int = 1) -> np.ndarray:
    """Return a brightness-contrast histogram of the tiles, and zone means. Encryption does not change the result."""
    tiles = to_blocks(to_grayscale(image).astype(np.float32), block_size)
    brightness = tiles.mean((2, 3, 4)) / 256
    contrast = np.minimum(1.5 * np.log2(1 + tiles.std((2, 3, 4))), _CONTRAST_BINS - 1)
    bins = (brightness * _BRIGHTNESS_BINS).astype(int) * _CONTRAST_BINS + contrast.astype(int)
    histogram = np.sqrt(np.bincount(bins.ravel(), minlength=_BRIGHTNESS_BINS * _CONTRAST_BINS) / bins.size)
    if zones == 1:
        return histogram
    planes = np.stack([brightness, contrast / _CONTRAST_BINS])
    zone_means = to_blocks(planes, len(brightness) // zones).mean((3, 4))
    return np.concatenate([histogram, zone_means.ravel() * 4 / zones])


def compute_similarities(queries: np.ndarray, gallery: np.ndarray) -> np.ndarray:
    """Return (queries, gallery) cosine similarities, after regularized PCA whitening fitted on `gallery`."""
    mean = gallery.mean(0)
    _, singular_values, directions = np.linalg.svd(gallery - mean, full_matrices=False)
    whitening = directions.T / (singular_values + 0.15 * singular_values[0] + 1e-9)

    def normalize_descriptors(descriptors: np.ndarray) -> np.ndarray:
        whitened = (descriptors - mean) @ whitening
        return whitened / (np.linalg.norm(whitened, axis=1, keepdims=True) + 1e-9)

    return normalize_descriptors(queries) @ normalize_descriptors(gallery).T
