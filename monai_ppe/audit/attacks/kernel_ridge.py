"""Kernel ridge regression, with its input scaling, kernel width and penalty selected on held-out examples."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, svd

_WHITENING_POWERS = (0.0, 0.5, 1.0)  # 0 keeps the input's covariance, and 1 whitens it fully
_KERNEL_WIDTHS = (2.0, 8.0)  # squared, relative to the mean squared distance between examples
_PENALTIES = (0.001, 0.01, 0.1, 1.0)
_MAX_SELECTION_COUNT = 1200
_VALIDATION_FRACTION = 0.2


def predict_by_kernel_ridge(inputs: np.ndarray, outputs: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Fit a Gaussian kernel regression from `inputs` (N, D) to `outputs` (N, K), and return (len(queries), K)."""
    input_mean = inputs.mean(0)
    output_mean = outputs.mean(0)
    centered_outputs = outputs - output_mean
    _, singular_values, directions = svd(inputs - input_mean, full_matrices=False)  # NumPy would use float64
    scales = singular_values + 0.01 * singular_values[0] + 1e-9
    components = (np.concatenate([inputs, queries]) - input_mean) @ directions.T

    selection_count = min(len(inputs), _MAX_SELECTION_COUNT)
    fit_count = max(1, int(selection_count * (1 - _VALIDATION_FRACTION)))
    errors = {}
    for power in _WHITENING_POWERS:
        distances = _compute_relative_distances(components[:selection_count] / scales**power, fit_count)
        for width in _KERNEL_WIDTHS:
            kernel = _compute_kernel(distances, width)
            for penalty in _PENALTIES:
                predictions = _solve_ridge(kernel, centered_outputs[:fit_count], penalty)
                residuals = predictions - centered_outputs[fit_count:selection_count]
                errors[power, width, penalty] = np.square(residuals).sum()

    power, width, penalty = min(errors, key=errors.__getitem__)
    distances = _compute_relative_distances(components / scales**power, len(inputs))
    return output_mean + _solve_ridge(_compute_kernel(distances, width), centered_outputs, penalty)


def _compute_relative_distances(points: np.ndarray, fit_count: int) -> np.ndarray:
    """Return the squared distances from every point to the first `fit_count`, divided by their mean among those."""
    squared_norms = np.square(points).sum(1)
    distances = squared_norms[:, None] + squared_norms[:fit_count] - 2 * points @ points[:fit_count].T
    return distances.clip(0) / (np.abs(distances[:fit_count]).mean() + 1e-20)


def _compute_kernel(distances: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-distances / width, dtype=float)


def _solve_ridge(kernel: np.ndarray, outputs: np.ndarray, penalty: float) -> np.ndarray:
    """Fit on the first `len(outputs)` rows of `kernel`, and predict the other rows."""
    fit_kernel, query_kernel = np.split(kernel, [len(outputs)])
    regularized = fit_kernel.copy().T  # it is symmetric, and LAPACK works in place on column-major order
    regularized[np.diag_indices(len(outputs))] += penalty
    factor = cho_factor(regularized, lower=True, overwrite_a=True, check_finite=False)
    return cho_solve(factor, query_kernel.T, check_finite=False).T.astype(np.float32) @ outputs
