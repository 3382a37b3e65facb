"""Estimate the secret rotation of the first band, by aligning public images with an export that contains none of them.

Each `align_` function returns a matrix that maps `public.leading_directions` to `export.leading_directions`.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from monai_ppe.audit.attacks.point_cloud import PointCloud, normalize_rows

_CLUSTER_COUNT = 24
_ICA_ITERATIONS = 100
_MAX_ITERATED_ROWS = 10_000
_MAX_NEIGHBOR_ROWS = 4000
_ANNEALING_STEPS = 200
_FINAL_TEMPERATURE = 0.002  # relative to the gradient's largest singular value
_PROCRUSTES_ITERATIONS = 15
_LABEL_BONUS = 0.1  # added to the cosine of two rows for each label that they share


class _Moments(NamedTuple):
    first: np.ndarray  # (invariants, K): each invariant's covariance with the coordinates
    second: np.ndarray  # (invariants + 1, K, K): with their products; the last is the covariance matrix
    third: np.ndarray  # (K, K, K)


def align_principal_components(public: PointCloud, export: PointCloud) -> np.ndarray:
    """Pair the components by rank, and choose each sign by its skewness and its covariance with the invariants."""
    public_odd, export_odd = (_describe_axes(cloud.leading_directions, cloud)[0] for cloud in (public, export))
    return np.diag(np.sign((public_odd * export_odd).sum(1)))


def align_independent_components(public: PointCloud, export: PointCloud) -> np.ndarray:
    """Pair the components of FastICA by their moments."""
    unmixing_matrices = [_fit_independent_components(cloud) for cloud in (public, export)]
    (public_odd, public_even), (export_odd, export_even) = (
        _describe_axes(cloud.leading_directions @ unmixing.T, cloud)
        for cloud, unmixing in zip((public, export), unmixing_matrices)
    )
    odd_products = public_odd @ export_odd.T
    rows, columns = linear_sum_assignment(np.abs(odd_products) + public_even @ export_even.T, maximize=True)
    signs = np.sign(odd_products[rows, columns])[:, None]
    return _orthogonalize(unmixing_matrices[0][rows].T @ (signs * unmixing_matrices[1][columns]))


def align_class_means(public: PointCloud, export: PointCloud) -> np.ndarray:
    """Align the few directions along which the labels and the band norms vary."""
    public_means, export_means = (cloud.invariants.T @ cloud.leading_directions for cloud in (public, export))
    return _orthogonalize(public_means.T @ export_means, temperature=_FINAL_TEMPERATURE)


def align_clusters(public: PointCloud, export: PointCloud) -> np.ndarray:
    """Pair k-means centroids by their mean invariants, and then also by their aligned positions."""
    cluster_count = min(_CLUSTER_COUNT, len(public) // 2, len(export) // 2)
    (sources, public_invariants), (targets, export_invariants) = (
        np.split(_fit_centroids(cloud, cluster_count), [cloud.leading_count], axis=1) for cloud in (public, export)
    )
    invariant_costs = cdist(public_invariants, export_invariants, "sqeuclidean")
    rotation = np.zeros((public.leading_count, export.leading_count))
    for _ in range(_PROCRUSTES_ITERATIONS):
        _, permutation = linear_sum_assignment(invariant_costs + cdist(sources @ rotation, targets, "sqeuclidean"))
        rotation = _orthogonalize(sources.T @ targets[permutation], temperature=_FINAL_TEMPERATURE)
    return rotation


def align_moments(public: PointCloud, export: PointCloud) -> np.ndarray:
    """Maximize the agreement of all moments up to the third, which whitening does not remove.

    Deterministic annealing starts from the class means, and each aligned direction then constrains further ones.
    """
    public_moments, export_moments = _compute_moments(public), _compute_moments(export)
    size = public.leading_count
    rotation = np.zeros((size, size), np.float32)
    for temperature in np.geomspace(1, _FINAL_TEMPERATURE, _ANNEALING_STEPS):
        gradient = public_moments.first.T @ export_moments.first
        gradient += (public_moments.second @ rotation @ export_moments.second).sum(0)
        rotated_third = rotation.T @ public_moments.third @ rotation
        gradient += rotated_third.reshape(size, -1) @ export_moments.third.reshape(size, -1).T / 2
        rotation = (rotation + _orthogonalize(gradient, float(temperature))) / 2
    return rotation


def refine_by_procrustes(public: PointCloud, export: PointCloud, rotation: np.ndarray) -> np.ndarray:
    """Alternate between pairing nearest neighbors and solving the orthogonal Procrustes problem for those pairs."""
    public, export = (cloud.select_rows(np.s_[:_MAX_NEIGHBOR_ROWS]) for cloud in (public, export))
    sources, targets = (normalize_rows(cloud.leading_directions) for cloud in (public, export))
    bonuses = _LABEL_BONUS * public.labels @ export.labels.T
    for _ in range(_PROCRUSTES_ITERATIONS):
        similarities = normalize_rows(sources @ rotation) @ targets.T + bonuses
        nearest_sources = (similarities == similarities.max(0)).argmax(0)  # much faster than argmax on floats
        rotation = _orthogonalize(sources.T @ targets[similarities.argmax(1)] + sources[nearest_sources].T @ targets)
    return rotation


def find_nearest_rows(queries: PointCloud, export: PointCloud, rotation: np.ndarray) -> np.ndarray:
    """Return the index of the export's row that is nearest to each rotated query, with the band norms' help."""
    left, singular_values, right = np.linalg.svd(rotation)
    weights = singular_values / (singular_values[0] + 1e-9)  # an axis that is not aligned has a weight near 0
    query_points = np.concatenate([queries.leading_directions @ left * weights, queries.band_norms], axis=1)
    export_points = np.concatenate([export.leading_directions @ right.T * weights, export.band_norms], axis=1)
    return cdist(query_points, export_points, "sqeuclidean").argmin(1)


def _orthogonalize(matrix: np.ndarray, temperature: float = 1e-9) -> np.ndarray:
    """Return the nearest orthogonal matrix, but shrink axes whose relative singular value is under `temperature`."""
    left, singular_values, right = np.linalg.svd(matrix)
    return left * np.tanh(singular_values / (temperature * singular_values[0] + 1e-20)) @ right


def _fit_centroids(cloud: PointCloud, count: int) -> np.ndarray:
    points = np.concatenate([cloud.leading_directions, cloud.invariants], axis=1)[:_MAX_ITERATED_ROWS]
    return KMeans(count, n_init=2, random_state=0).fit(points).cluster_centers_


def _fit_independent_components(cloud: PointCloud) -> np.ndarray:
    ica = FastICA(max_iter=_ICA_ITERATIONS, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the weakest never converge
        return ica.fit(cloud.leading_directions[:_MAX_ITERATED_ROWS].astype(float)).components_


def _describe_axes(scores: np.ndarray, cloud: PointCloud) -> tuple[np.ndarray, np.ndarray]:
    """Return the statistics of each column of `scores` that change sign with it, and those that do not."""
    scores = scores / (scores.std(0) + 1e-9)
    energies = scores**2 - 1
    odd = np.column_stack([(scores * energies).mean(0) / 6**0.5, scores.T @ cloud.invariants / len(cloud)])
    even = np.column_stack([((scores**4).mean(0) - 3) / 24**0.5, energies.T @ cloud.invariants / len(cloud) / 2**0.5])
    return odd, even


def _compute_moments(cloud: PointCloud) -> _Moments:
    points = cloud.leading_directions
    points -= points.mean(0)
    invariants = cloud.invariants

    def compute_weighted_covariances(weights: np.ndarray) -> np.ndarray:
        return np.stack([(points.T * column) @ points for column in weights.T]) / len(points)

    covariance = points.T @ points / len(points) - np.eye(points.shape[1], dtype=np.float32)
    second = np.concatenate([compute_weighted_covariances(invariants), covariance[None]])
    return _Moments(invariants.T @ points / len(points), second, compute_weighted_covariances(points))
