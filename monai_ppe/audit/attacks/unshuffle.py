"""Invert a permutation and negation of values that all blocks share. Each block is one sample of that permutation."""

import math

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from monai_ppe.audit.attacks.jigsaws import SchemeTraits, solve_jointly
from monai_ppe.core.blocks import (
    ORIENTATION_COUNT,
    apply_orientation,
    from_blocks,
    get_orientation_indices,
    split_halves,
    to_blocks,
)

_MAX_SAMPLED_VALUES = 3_000_000


def unshuffle_blocks(images: np.ndarray, traits: SchemeTraits) -> np.ndarray:
    """Recover the order of values inside the blocks, and then the blocks' positions."""
    block_size = traits.block_size
    if traits.halves:
        images = split_halves(images) * 17  # from 4 bits to the whole range
    blocks = to_blocks(images, block_size)
    values = blocks.reshape(-1, blocks[0, 0, 0].size)
    stride = math.ceil(values.size / _MAX_SAMPLED_VALUES)
    brightness = _compute_principal_component(values[::stride])
    if traits.negates:
        values = np.where(brightness < 0, ~values, values)
    if traits.halves:  # low halves are close to noise, and high ones follow the brightness
        high_halves = np.argsort(-np.abs(brightness))[: len(brightness) // 2]
        values = values[:, high_halves]
    order = _estimate_value_order(values[::stride].T.astype(np.float32), block_size)
    restored = values[:, order].reshape(*blocks.shape[:3], -1, block_size, block_size)
    if traits.moves_blocks:
        return solve_jointly(from_blocks(restored), SchemeTraits(block_size))
    return min(
        (from_blocks(apply_orientation(restored, orientation)) for orientation in range(ORIENTATION_COUNT)),
        key=_compute_total_variation,
    )


def _estimate_value_order(samples: np.ndarray, block_size: int) -> np.ndarray:
    """Return the ciphertext position of each value of a (C, B, B) block. Adjacent pixels have similar samples."""
    distance = cdist(samples, samples, "cityblock") / samples.shape[1]
    planes = []
    for positions in _cluster_channels(samples, distance, block_size**2):
        channel_distance = distance[np.ix_(positions, positions)]
        planes.append(positions[embed_in_grid(channel_distance, block_size)])
    aligned = []
    for plane in planes:
        rotated = plane[get_orientation_indices(block_size)]
        distance_to_first = distance[rotated, planes[0]].sum(1)
        aligned.append(rotated[distance_to_first.argmin()])
    return np.concatenate(aligned)


def _compute_principal_component(values: np.ndarray) -> np.ndarray:
    """A block's values are positively correlated, so a negated position has the opposite sign in the result."""
    covariance = np.cov(values.T.astype(np.float32))
    largest = len(covariance) - 1
    _, directions = eigh(covariance, subset_by_index=(largest, largest))
    return directions[:, 0]


def _cluster_channels(samples: np.ndarray, distance: np.ndarray, size: int) -> list[np.ndarray]:
    """Partition the positions into channels. A grayscale image stored as RGB gives one channel."""
    if len(distance) == size:
        return [np.arange(size)]
    distinct = np.unique((distance == 0).argmax(1))
    if len(distinct) == size:
        return [distinct]
    # A block of uniform color has three levels, one per channel, so those blocks separate the channels.
    thirds = np.sort(samples, axis=0).reshape(3, size, -1)
    uniformity = thirds.mean(1).var(0) / (thirds.var(1).mean(0) + 1)
    uniform_blocks = samples[:, np.argsort(-uniformity)[: max(4, len(uniformity) // 20)]]
    points = (uniform_blocks - uniform_blocks.mean(0)) / (uniform_blocks.std(0) + 1)
    centers = points[[np.square(points).sum(1).argmax()]]
    for _ in range(2):
        centers = np.vstack([centers, points[cdist(points, centers).min(1).argmax()]])
    for _ in range(4):
        channel = linear_sum_assignment(cdist(points, centers, "sqeuclidean").repeat(size, 1))[1] // size
        centers = np.stack([points[channel == channel_index].mean(0) for channel_index in range(3)])
    return [np.flatnonzero(channel == channel_index) for channel_index in range(3)]


def _build_knn_graph(distance: np.ndarray, count: int) -> np.ndarray:
    is_near = distance.argsort(1).argsort(1) <= count
    np.fill_diagonal(is_near, False)
    return is_near | is_near.T


def embed_in_grid(distance: np.ndarray, block_size: int) -> np.ndarray:
    """Return the position for each grid cell: embed in 2D (Isomap), assign to cells, and improve by pairwise swaps."""
    cells = np.indices((block_size, block_size)).reshape(2, -1).T - (block_size - 1) / 2
    cell_distance = cdist(cells, cells)
    adjacency_weights = np.where((cell_distance > 0) & (cell_distance < 1.5), 1 / np.maximum(cell_distance, 1) ** 2, 0)
    candidates = []
    for count in (4, 8, 16):
        points = _compute_isomap(distance, count) * np.linalg.norm(cells[:, 0])
        for angle in np.radians(np.arange(0, 90, 10)):
            rotated = points @ np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
            candidates.append(linear_sum_assignment(cdist(cells, rotated, "sqeuclidean"))[1])

    def compute_cost(order: np.ndarray) -> float:
        return float((distance[np.ix_(order, order)] * adjacency_weights).sum())

    best_candidates = sorted(candidates, key=compute_cost)[:3]
    improved = [_improve_by_swaps(order, distance, adjacency_weights) for order in best_candidates]
    return min(improved, key=compute_cost)


def _compute_isomap(distance: np.ndarray, neighbor_count: int) -> np.ndarray:
    """Return 2D points whose distances approximate the shortest paths in the k-nearest-neighbor graph."""
    graph = np.where(_build_knn_graph(distance, neighbor_count), distance + 1e-6, 0)
    paths = shortest_path(graph, directed=False)
    longest = paths[np.isfinite(paths)].max()
    squares = np.nan_to_num(paths, posinf=2 * longest) ** 2
    centered = squares - squares.mean(0) - squares.mean(1, keepdims=True) + squares.mean()
    _, points = eigh(centered, subset_by_index=(0, 1))
    return points


def _improve_by_swaps(order: np.ndarray, distance: np.ndarray, adjacency_weights: np.ndarray) -> np.ndarray:
    for _ in range(len(order)):
        ordered_distance = distance[np.ix_(order, order)]
        move_costs = ordered_distance @ adjacency_weights
        change = (
            move_costs
            + move_costs.T
            - move_costs.diagonal()
            - move_costs.diagonal()[:, None]
            + 2 * ordered_distance * adjacency_weights
        )
        a, b = np.unravel_index(change.argmin(), change.shape)
        if change[a, b] > -1e-6:
            break
        order[[a, b]] = order[[b, a]]
    return order


def _compute_total_variation(images: np.ndarray) -> float:
    return float(sum(np.abs(np.diff(images.astype(np.int16), axis=axis)).mean() for axis in (2, 3)))
