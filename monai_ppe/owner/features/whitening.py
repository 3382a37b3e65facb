"""Fit the keyless part of a projection: standardization, principal components and whitening in bands."""

import math
from typing import NamedTuple

import numpy as np

BAND_BOUNDARIES = (64, 256)
_GROUP_VARIANCES = (0.5, 1, 1, 0.5)  # last layer, stages, grid, histograms
_HOLDOUT_FRACTION = 1 / 4
_MIN_RELATIVE_DEVIATION = 0.01  # of the group's mean deviation, so that a nearly constant feature is not amplified
_MIN_DEVIATION = 1e-5
_MIN_RELATIVE_SINGULAR_VALUE = 1e-4
_MISFIT_QUANTILE = 0.95
_MISFIT_MARGIN = 2.0


class Whitening(NamedTuple):
    """The arrays of a `Projection` before its rotation. `matrix` gives the sample a mean variance of 1."""

    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    matrix: np.ndarray
    max_residual: float


def fit_whitening(sample: np.ndarray, group_sizes: list[int], max_component_count: int) -> Whitening:
    """Fit on raw features in random order. The last rows are held out from the principal components."""
    holdout_start = len(sample) - int(_HOLDOUT_FRACTION * len(sample))
    mean = sample.mean(0, dtype=np.float64).astype(np.float32)
    standardized = sample - mean
    scale = _compute_scale(standardized, group_sizes)
    standardized *= scale
    components = _compute_components(standardized[:holdout_start], max_component_count)
    scores = (standardized @ components).astype(np.float64)

    # The training rows get an exactly isotropic covariance in each band. Any other covariance would have
    # eigenvectors that an attacker can compute from the export, and that undo the rotation.
    cholesky_factor = np.linalg.cholesky(scores.T @ scores / len(scores))
    matrix = np.linalg.inv(cholesky_factor).T
    holdout_variances = np.square(scores[holdout_start:]).mean(0)
    bands = [band for band in np.split(holdout_variances, BAND_BOUNDARIES) if len(band)]
    band_variances = [np.full_like(band, band.mean()) for band in bands]
    matrix *= np.sqrt(np.concatenate(band_variances) / holdout_variances.mean())

    residuals = np.square(standardized[holdout_start:]).sum(1) - np.square(scores[holdout_start:]).sum(1)
    max_residual = _MISFIT_MARGIN * float(np.quantile(residuals, _MISFIT_QUANTILE))
    return Whitening(mean, scale, components, matrix, max_residual)


def _compute_scale(centered: np.ndarray, group_sizes: list[int]) -> np.ndarray:
    """Standardize the network's features, and give each group its total variance. Histogram bins share one scale."""
    *network_groups, histograms = np.split(centered.std(0), np.cumsum(group_sizes)[:-1])
    deviations_by_group = [*network_groups, np.full_like(histograms, np.sqrt(np.square(histograms).mean()))]
    scales = []
    for deviations, total_variance in zip(deviations_by_group, _GROUP_VARIANCES, strict=True):
        if len(deviations):
            floor = max(_MIN_RELATIVE_DEVIATION * deviations.mean(), _MIN_DEVIATION)
            scales.append(math.sqrt(total_variance / len(deviations)) / np.maximum(deviations, floor))
    return np.concatenate(scales).astype(np.float32)


def _compute_components(standardized: np.ndarray, max_count: int) -> np.ndarray:
    """Return the leading principal components as columns. Their count is a perfect square."""
    from sklearn.utils.extmath import randomized_svd

    _, singular_values, components = randomized_svd(standardized, max_count, n_iter=2, random_state=0)
    rank = np.count_nonzero(singular_values > _MIN_RELATIVE_SINGULAR_VALUE * singular_values[0])
    return np.ascontiguousarray(components[: math.isqrt(rank) ** 2].T)
