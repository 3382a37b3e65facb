"""The cost of placing one jigsaw piece next to another."""

from typing import NamedTuple

import numpy as np

from monai_ppe.core.blocks import apply_orientation, get_orientation_indices

# The directions are right, down, left and up. `direction` counterclockwise quarter turns bring that edge to the right.
DIRECTION_OFFSETS = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])
DIRECTION_COUNT = len(DIRECTION_OFFSETS)


class SparseCosts(NamedTuple):
    """Additional costs for pairs of edge ids, as a CSR matrix with one row for each query edge."""

    query_edges: np.ndarray  # (directions, orientations, pieces): the id of the piece's edge in that direction
    key_edges: np.ndarray  # the same shape: the id of the opposite edge, which touches the query piece
    row_starts: np.ndarray
    column_indices: np.ndarray  # the key edge of each entry
    discounts: np.ndarray  # subtracted from `default_costs` for each entry
    default_costs: np.ndarray  # (directions,): the cost of a pair that has no entry


class EdgeCosts(NamedTuple):
    """Piece b (orientation w) in direction d of piece a (orientation v) costs `queries[d, v, a] @ keys[d, w, b]`."""

    queries: np.ndarray
    keys: np.ndarray
    sparse_costs: SparseCosts | None = None


def compute_gradient_costs(oriented_tiles: np.ndarray) -> EdgeCosts:
    """Extrapolate each edge by half a pixel, and divide squared edge distances by the query's gradient energy.

    Channels are whitened first: hue varies far more slowly than brightness, so it is stronger evidence of adjacency.
    """
    values = oriented_tiles.astype(np.float32) - 127.5
    whitening = _compute_whitening_matrix(values[0])
    all_queries = []
    all_keys = []
    for direction in range(DIRECTION_COUNT):
        rotated = apply_orientation(values, direction)
        right_edge, gradient_energy = _extrapolate_left_edge(rotated[..., ::-1], whitening)
        left_edge, _ = _extrapolate_left_edge(rotated, whitening)
        queries, keys = compute_distance_terms(right_edge, left_edge)
        all_queries.append(queries / (gradient_energy + 0.2))
        all_keys.append(keys)
    return EdgeCosts(np.stack(all_queries), np.stack(all_keys))


def compute_distance_terms(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Augment `a` and `b` so that the dot product of the results is their squared distance."""
    a_squared_norm = np.square(a).sum(-1, keepdims=True)
    b_squared_norm = np.square(b).sum(-1, keepdims=True)
    a_terms = np.concatenate([-2 * a, a_squared_norm, np.ones_like(a_squared_norm)], -1)
    b_terms = np.concatenate([b, np.ones_like(b_squared_norm), b_squared_norm], -1)
    return a_terms, b_terms


def expand_to_all_directions(right_edge_values: np.ndarray) -> np.ndarray:
    """Map (8, ...) to (directions, 8, ...): each edge in one orientation is the right edge in another."""
    permutations = get_orientation_indices(2)
    orientation_by_permutation = {permutation.tobytes(): index for index, permutation in enumerate(permutations)}
    markers = permutations.reshape(-1, 2, 2)
    rotated_orientations = [
        [orientation_by_permutation[marker.tobytes()] for marker in apply_orientation(markers, direction)]
        for direction in range(DIRECTION_COUNT)
    ]
    return right_edge_values[rotated_orientations]


def _compute_whitening_matrix(pieces: np.ndarray) -> np.ndarray:
    """Return the matrix that decorrelates the channels' pixel gradients and equalizes their variances."""
    channel_count = pieces.shape[1]
    by_channel = pieces.swapaxes(0, 1)
    vertical_gradients = np.diff(by_channel, axis=2).reshape(channel_count, -1)
    horizontal_gradients = np.diff(by_channel, axis=3).reshape(channel_count, -1)
    gradients = np.concatenate([vertical_gradients, horizontal_gradients], 1)
    covariance = gradients @ gradients.T / max(1, gradients.shape[1])
    ridge = 0.002 * covariance.diagonal().mean() + 0.1
    covariance += ridge * np.eye(channel_count)
    return np.linalg.inv(np.linalg.cholesky(covariance)).astype(np.float32)


def _extrapolate_left_edge(oriented_tiles: np.ndarray, whitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the extrapolated left edge, and the mean squared gradient at that edge."""

    def get_whitened_column(index: int) -> np.ndarray:
        column = np.tensordot(oriented_tiles[..., index], whitening, (2, 1))
        return column.reshape(*oriented_tiles.shape[:2], -1)

    outer = get_whitened_column(0)
    inner = get_whitened_column(min(1, oriented_tiles.shape[-1] - 1))
    slope = outer - inner
    gradient_energy = np.square(slope).mean(-1, keepdims=True)
    return outer + slope / 2, gradient_energy
