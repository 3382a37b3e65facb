"""Find known images in an export by norms and pairwise angles, which the secret rotation preserves."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from monai_ppe.audit.attacks.point_cloud import PointCloud, normalize_rows

_ANCHOR_COUNT = 20
_BEAM_WIDTH = 300
_COMPONENT_COUNT = 256
_COSINE_WEIGHT = 100.0  # the variance of a band norm's error, divided by that of a cosine's
_REFINEMENT_COUNT = 4
_RESTART_COUNT = 6


def match_band_norms(queries: PointCloud, export: PointCloud) -> np.ndarray:
    """Return the index of the export's row with the nearest band norms, for each query."""
    return _compute_norm_costs(queries, export).argmin(1)


def match_pairwise_distances(queries: PointCloud, export: PointCloud) -> np.ndarray:
    """Return a distinct row index for each query, such that their cosines agree. The export must contain all queries.

    A beam search assigns a few anchors, and the cosines with those then locate the other queries.
    """
    query_points, export_points = (
        normalize_rows(cloud.coordinates[:, :_COMPONENT_COUNT]) for cloud in (queries, export)
    )
    query_cosines = query_points @ query_points.T
    norm_costs = _compute_norm_costs(queries, export)
    solutions = []
    for first_anchor in np.argsort(-(query_cosines**4).sum(1))[:_RESTART_COUNT]:
        anchors = _select_anchors(query_cosines, int(first_anchor))
        rows = _search_beam(query_cosines[np.ix_(anchors, anchors)], norm_costs[anchors], export_points)
        for _ in range(_REFINEMENT_COUNT):
            export_cosines = export_points @ export_points[rows].T
            costs = norm_costs + _COSINE_WEIGHT * cdist(query_cosines[:, anchors], export_cosines, "sqeuclidean")
            anchors, rows = linear_sum_assignment(costs)
        solutions.append(rows)
    return min(solutions, key=lambda rows: np.square(export_points[rows] @ export_points[rows].T - query_cosines).sum())


def _compute_norm_costs(queries: PointCloud, export: PointCloud) -> np.ndarray:
    return cdist(queries.band_norms, export.band_norms, "sqeuclidean").astype(np.float32)


def _select_anchors(cosines: np.ndarray, first_anchor: int) -> np.ndarray:
    """Greedily choose queries with large mutual cosines, since few rows match those by chance."""
    strengths = np.square(cosines - np.eye(len(cosines)))
    anchors = [first_anchor]
    while len(anchors) < min(_ANCHOR_COUNT, len(cosines)):
        totals = strengths[anchors].sum(0)
        totals[anchors] = -1
        anchors.append(int(totals.argmax()))
    return np.array(anchors)


def _search_beam(anchor_cosines: np.ndarray, norm_costs: np.ndarray, export_points: np.ndarray) -> np.ndarray:
    """Return the row index of each anchor in the assignment with the lowest cost."""
    assignments = np.empty((1, 0), int)
    assignment_costs = np.zeros(1, np.float32)
    for anchor, anchor_norm_costs in enumerate(norm_costs):
        costs = assignment_costs[:, None] + anchor_norm_costs
        for expected_cosine, rows in zip(anchor_cosines[anchor], assignments.T):
            unique_rows, inverse = np.unique(rows, return_inverse=True)
            errors = _COSINE_WEIGHT * np.square(export_points[unique_rows] @ export_points.T - expected_cosine)
            costs += errors[inverse]
        np.put_along_axis(costs, assignments, np.inf, axis=1)
        kept_count = min(_BEAM_WIDTH, len(costs) * (len(export_points) - anchor))
        kept = np.argpartition(costs.ravel(), kept_count - 1)[:kept_count]
        parents, new_rows = np.unravel_index(kept, costs.shape)
        assignments = np.column_stack([assignments[parents], new_rows])
        assignment_costs = costs[parents, new_rows]
    return assignments[assignment_costs.argmin()]
