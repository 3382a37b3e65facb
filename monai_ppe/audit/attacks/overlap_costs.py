"""Use copies shifted by half a tile as soft constraints for the jigsaw solver.

The touching edges of two true neighbors form one tile of the copy, an overlap. A pair with no overlap is nearly ruled
out. A pair's cost falls by the log ratio of its overlap's observed count to the count that the edge costs predict.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from monai_ppe.audit.attacks.unique_matches import get_half_tile_shift, hash_first_columns, hash_last_columns
from monai_ppe.jigsaw.edge_costs import DIRECTION_COUNT, EdgeCosts, SparseCosts, expand_to_all_directions
from monai_ppe.jigsaw.solver import Bag

_NO_OVERLAP_COST = 12.0  # nats
_MAX_GAIN = 8.0


class _Edges(NamedTuple):
    """The unique hashes of the tiles' edges in one direction, and each oriented tile's index into them."""

    hashes: np.ndarray
    edge_ids: np.ndarray  # (orientations, tiles)


class _Overlaps(NamedTuple):
    """The unique overlaps as pairs of edge ids, sorted by `left`."""

    left: np.ndarray
    right: np.ndarray
    counts: np.ndarray


def add_overlap_costs(costs: EdgeCosts, bag: Bag, copies: list[Bag], *, is_log_probability: bool) -> EdgeCosts:
    """Add the constraints of a horizontally shifted copy and, if there is a second, of a vertically shifted one.

    Args:
        is_log_probability: whether `costs` are negative log probabilities, which the expected counts require.
    """
    if not copies:
        return costs
    right_width = get_half_tile_shift(bag.oriented_tiles.shape[-1])
    left_width = bag.oriented_tiles.shape[-1] - right_width
    right_edges = _index_edges(hash_last_columns(bag.oriented_tiles, left_width))
    left_edges = _index_edges(hash_first_columns(bag.oriented_tiles, right_width))
    rows_per_copy = max(len(right_edges.hashes), len(left_edges.hashes))

    rows = []
    column_indices = []
    discounts = []
    for axis, copy in enumerate(copies):
        overlaps = _count_overlaps(copy, right_edges, left_edges, left_width, right_width)
        gain = np.zeros(len(overlaps.counts))
        if is_log_probability:
            expected = _compute_expected_counts(costs, bag, right_edges, left_edges, overlaps)
            gain = np.log(overlaps.counts / (expected + 1e-9)).clip(-_NO_OVERLAP_COST / 2, _MAX_GAIN)
        rows.append(overlaps.left + axis * rows_per_copy)
        column_indices.append(overlaps.right)
        discounts.append(_NO_OVERLAP_COST + gain)

    axes = np.arange(DIRECTION_COUNT) % 2
    query_edges = expand_to_all_directions(right_edges.edge_ids) + axes[:, None, None] * rows_per_copy
    sparse_costs = SparseCosts(
        query_edges=query_edges.astype(np.int32),
        key_edges=expand_to_all_directions(left_edges.edge_ids).astype(np.int32),
        row_starts=np.searchsorted(np.concatenate(rows), np.arange(2 * rows_per_copy + 1)).astype(np.int32),
        column_indices=np.concatenate(column_indices).astype(np.int32),
        discounts=np.concatenate(discounts).astype(np.float32),
        default_costs=np.where(axes < len(copies), _NO_OVERLAP_COST, 0).astype(np.float32),
    )
    return costs._replace(sparse_costs=sparse_costs)


def _index_edges(hashes: np.ndarray) -> _Edges:
    unique_hashes, edge_ids = np.unique(hashes, return_inverse=True)
    return _Edges(unique_hashes, edge_ids.reshape(hashes.shape))


def _count_overlaps(copy: Bag, right_edges: _Edges, left_edges: _Edges, left_width: int, right_width: int) -> _Overlaps:
    left_hashes = hash_first_columns(copy.oriented_tiles, left_width)
    right_hashes = hash_last_columns(copy.oriented_tiles, right_width)
    is_match = np.isin(left_hashes, right_edges.hashes) & np.isin(right_hashes, left_edges.hashes)
    left = np.searchsorted(right_edges.hashes, left_hashes[is_match])
    right = np.searchsorted(left_edges.hashes, right_hashes[is_match])
    pairs, pair_indices = np.unique(left * len(left_edges.hashes) + right, return_inverse=True)
    counts = np.bincount(pair_indices, np.broadcast_to(copy.counts, is_match.shape)[is_match], len(pairs))
    return _Overlaps(pairs // len(left_edges.hashes), pairs % len(left_edges.hashes), counts)


def _compute_expected_counts(
    costs: EdgeCosts, bag: Bag, right_edges: _Edges, left_edges: _Edges, overlaps: _Overlaps
) -> np.ndarray:
    """Return each overlap's expected count if neighbors were sampled from the edge costs alone."""
    term_count = costs.queries.shape[-1]
    query_order, query_starts = _group_by_edge(right_edges)
    key_order, key_starts = _group_by_edge(left_edges)
    return _sum_probabilities(
        costs.queries[0].reshape(-1, term_count)[query_order],
        bag.counts[query_order % len(bag.counts)],
        query_starts,
        costs.keys[0].reshape(-1, term_count)[key_order],
        key_starts,
        overlaps,
    )


def _group_by_edge(edges: _Edges) -> tuple[np.ndarray, np.ndarray]:
    """Return the oriented tiles' indices sorted by edge id, and the start offset of each edge id."""
    edge_ids = edges.edge_ids.ravel()
    order = np.argsort(edge_ids)
    return order, np.searchsorted(edge_ids[order], np.arange(len(edges.hashes) + 1))


@njit(cache=True, nogil=True, fastmath=True)
def _sum_probabilities(
    queries: np.ndarray,
    tile_counts: np.ndarray,
    query_starts: np.ndarray,
    keys: np.ndarray,
    key_starts: np.ndarray,
    overlaps: _Overlaps,
) -> np.ndarray:
    totals = np.zeros(len(overlaps.left))
    for overlap_index in range(len(totals)):
        left = overlaps.left[overlap_index]
        right = overlaps.right[overlap_index]
        for query_index in range(query_starts[left], query_starts[left + 1]):
            for key_index in range(key_starts[right], key_starts[right + 1]):
                cost = np.float32(0)
                for term in range(queries.shape[1]):
                    cost += queries[query_index, term] * keys[key_index, term]
                totals[overlap_index] += tile_counts[query_index] * np.exp(-max(cost, np.float32(0)))
    return totals
