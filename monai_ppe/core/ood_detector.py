"""Detect out-of-distribution images from their ciphertext, without a key.

An image's descriptor is a histogram of the brightness, contrast and chroma of its 2 px tiles, which is invariant to
shuffling and rotating tiles. An image is flagged if its Mahalanobis distance from the training set is too large.
"""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from monai_ppe.core.cipher_spec import BYTE_BITS, clear_masked_bits
from monai_ppe.core.errors import PPEError

_MIN_IMAGE_COUNT = 10
_MAX_SLICE_COUNT = 32  # of a volume, evenly spaced

# The bin of each 8-bit value.
_BRIGHTNESS_BIN_BY_VALUE = np.digitize(np.arange(256), [8, 32, 64, 96, 128, 160, 192, 224, 248])
_CONTRAST_BIN_BY_VALUE = np.digitize(np.arange(256), [1, 3, 6, 12, 24, 48, 96])
_BRIGHTNESS_BINS = 10
_CONTRAST_BINS = 8
_DESCRIPTOR_LENGTH = _BRIGHTNESS_BINS * _CONTRAST_BINS + _CONTRAST_BINS

_NOISE_STD = 0.03  # regularizes the covariance, so that an entry that was constant in training does not dominate
_MAX_WHITENING = 100  # `fit` stays below 1 / _NOISE_STD
_FOLD_COUNT = 5
_THRESHOLD_QUANTILE = 0.99
_THRESHOLD_MARGIN = 1.2


@dataclass(frozen=True)
class MahalanobisDetector:
    """The mean and whitening matrix of the training set's descriptors, and the distance threshold, `limit`."""

    visible_bits: int
    mean: np.ndarray
    whitening: np.ndarray
    limit: float

    @classmethod
    def fit(cls, images: Iterable[np.ndarray], visible_bits: int) -> Self | None:
        """Fit to uint8 ciphertexts, (C, H, W) or (C, H, W, D). Returns None if there are too few."""
        descriptors = np.array([_compute_descriptor(np.asarray(image), visible_bits) for image in images])
        if len(descriptors) < _MIN_IMAGE_COUNT:
            return None

        # The threshold is cross-validated, because new images are out of sample too.
        fold = np.arange(len(descriptors)) % _FOLD_COUNT
        distances = [
            _compute_distances(descriptors[fold == held_out], *_fit_whitening(descriptors[fold != held_out]))
            for held_out in range(_FOLD_COUNT)
        ]
        threshold = _THRESHOLD_MARGIN * np.quantile(np.concatenate(distances), _THRESHOLD_QUANTILE)
        return cls(visible_bits, *_fit_whitening(descriptors), float(threshold))

    def is_out_of_distribution(self, image: np.ndarray) -> bool:
        descriptors = _compute_descriptor(image, self.visible_bits)
        return bool(_compute_distances(descriptors, self.mean, self.whitening) > self.limit)

    def to_dict(self) -> dict[str, Any]:
        """Convert to built-in types, for a checkpoint."""
        return {
            "visible_bits": self.visible_bits,
            "mean": self.mean.tolist(),
            "whitening": self.whitening.tolist(),
            "limit": self.limit,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_dict`. Raise `PPEError` if a value in `stored` could not have come from `fit`."""
        if stored["visible_bits"] not in range(1, BYTE_BITS + 1):
            raise PPEError(f"likeness.visible_bits is {stored['visible_bits']!r}, expected 1 to {BYTE_BITS}")
        if not 0 <= stored["limit"] < np.inf:
            raise PPEError(f"likeness.limit is {stored['limit']!r}, expected a finite number that is at least 0")
        mean = _parse_array(stored, "mean", (_DESCRIPTOR_LENGTH,), max_magnitude=1)
        whitening = _parse_array(
            stored, "whitening", (_DESCRIPTOR_LENGTH, _DESCRIPTOR_LENGTH), max_magnitude=_MAX_WHITENING
        )
        return cls(stored["visible_bits"], mean, whitening, float(stored["limit"]))


def _parse_array(stored: Mapping[str, Any], name: str, shape: tuple[int, ...], max_magnitude: float) -> np.ndarray:
    with suppress(ValueError, TypeError, OverflowError):
        values = np.array(stored[name], float)
        if values.shape == shape and (np.abs(values) <= max_magnitude).all():
            return values
    raise PPEError(f"likeness.{name} must have shape {shape}, and magnitudes of at most {max_magnitude}")


def _compute_descriptor(image: np.ndarray, visible_bits: int) -> np.ndarray:
    """Return the square roots of the normalized histograms, which gives rare bins more weight."""
    slices = [image] if image.ndim == 3 else _sample_slices(image, visible_bits)
    return np.sqrt(np.mean([_compute_histograms(pixels, visible_bits) for pixels in slices], axis=0))


def _sample_slices(volume: np.ndarray, visible_bits: int) -> list[np.ndarray]:
    """Black slices are padding, so they are left out."""
    slices = list(np.moveaxis(volume, -1, 0))
    slices = [pixels for pixels in slices if clear_masked_bits(pixels.max(), visible_bits)] or slices
    return slices[:: math.ceil(len(slices) / _MAX_SLICE_COUNT)]


def _compute_histograms(image: np.ndarray, visible_bits: int) -> np.ndarray:
    _, height, width = image.shape
    visible = clear_masked_bits(image[:, : height // 2 * 2, : width // 2 * 2], visible_bits)
    gray = visible.max(axis=0)
    chroma = gray - visible.min(axis=0)

    corners = [gray[row::2, column::2] for row in (0, 1) for column in (0, 1)]
    brightest = np.maximum.reduce(corners)
    contrast = brightest - np.minimum.reduce(corners)
    tile_bins = _BRIGHTNESS_BIN_BY_VALUE[brightest] * _CONTRAST_BINS + _CONTRAST_BIN_BY_VALUE[contrast]

    tile_histogram = np.bincount(tile_bins.ravel(), minlength=_BRIGHTNESS_BINS * _CONTRAST_BINS) / tile_bins.size
    chroma_levels = np.bincount(chroma.ravel(), minlength=256) / chroma.size
    chroma_histogram = np.bincount(_CONTRAST_BIN_BY_VALUE, chroma_levels)
    return np.concatenate([tile_histogram, chroma_histogram])


def _fit_whitening(descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and the matrix that converts a difference from it to standard deviations."""
    covariance = np.cov(descriptors, rowvar=False) + _NOISE_STD**2 * np.eye(_DESCRIPTOR_LENGTH)
    variances, directions = np.linalg.eigh(covariance)
    return descriptors.mean(axis=0), directions / np.sqrt(variances)


def _compute_distances(descriptors: np.ndarray, mean: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    return np.linalg.norm((descriptors - mean) @ whitening, axis=-1)
