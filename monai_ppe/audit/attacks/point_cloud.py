"""A set of feature vectors in its own principal axes, and the statistics of each that no rotation changes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

_TINY = 1e-9


@dataclass(frozen=True)
class PointCloud:
    """The rows of an export, or public images under the attacker's own projection.

    Attributes:
        coordinates: (N, K), along the principal axes, with the strongest first. Bands are thus consecutive columns.
        band_norms: (N, bands), the logarithm of each band's norm, standardized.
        labels: (N, classes), of 0 and 1. An unlabeled cloud has no columns.
        leading_count: the number of columns in the first band.
    """

    coordinates: np.ndarray
    band_norms: np.ndarray
    labels: np.ndarray
    leading_count: int

    @classmethod
    def from_vectors(
        cls, vectors: np.ndarray, labels: np.ndarray, band_boundaries: Sequence[int], axis_count: int | None = None
    ) -> Self:
        """Find the bands of `vectors`, (N, K), from their covariance. `axis_count` drops the weaker axes."""
        centered = (vectors - vectors.mean(0)).astype(np.float32)
        _, axes = np.linalg.eigh(centered.T @ centered)
        coordinates = centered @ axes[:, ::-1][:, :axis_count]
        bands = [band for band in np.split(coordinates, band_boundaries, axis=1) if band.size]
        log_norms = np.log(np.stack([np.linalg.norm(band, axis=1) for band in bands], axis=1) + _TINY)
        return cls(coordinates, standardize_columns(log_norms), labels.astype(np.float32), bands[0].shape[1])

    def __len__(self) -> int:
        return len(self.coordinates)

    @property
    def leading_directions(self) -> np.ndarray:
        """The first band of each row, scaled to a mean square of 1, so that outliers do not dominate."""
        return normalize_rows(self.coordinates[:, : self.leading_count]) * self.leading_count**0.5

    @property
    def invariants(self) -> np.ndarray:
        """The band norms and the labels, standardized."""
        return np.concatenate([self.band_norms, standardize_columns(self.labels)], axis=1)

    def select_rows(self, indices: np.ndarray | slice) -> Self:
        return replace(
            self,
            coordinates=self.coordinates[indices],
            band_norms=self.band_norms[indices],
            labels=self.labels[indices],
        )


def standardize_columns(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(0)) / (values.std(0) + _TINY)


def normalize_rows(values: np.ndarray) -> np.ndarray:
    return values / (np.linalg.norm(values, axis=1, keepdims=True) + _TINY)
