"""The compiled greedy placement loop.

Cells are indexed in row-major order, on a grid large enough to extend in any direction from the first piece.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from monai_ppe.jigsaw.edge_costs import DIRECTION_COUNT, DIRECTION_OFFSETS, EdgeCosts, SparseCosts

EMPTY = -1
COST_TOLERANCE = 0.1  # costs below this are treated as equal


class Grid(NamedTuple):
    width: int
    piece_indices: np.ndarray
    orientations: np.ndarray


class CandidatePool(NamedTuple):
    """The unplaced pieces. They occupy the first slots, so that each search is one contiguous pass."""

    keys: np.ndarray  # (directions, orientations, terms, slots)
    key_edges: np.ndarray  # (directions, orientations, slots)
    piece_by_slot: np.ndarray
    slot_by_piece: np.ndarray
    counts: np.ndarray  # the remaining count of each piece


class ScratchBuffers(NamedTuple):
    cost: np.ndarray  # (orientations, slots)
    min_cost: np.ndarray  # (slots,)
    discount_by_edge: np.ndarray  # (edges,), zero between uses


def place_pieces(costs: EdgeCosts, counts: np.ndarray, row_count: int, column_count: int, first_piece: int) -> Grid:
    """Place each piece `counts` times in `row_count` x `column_count` cells, starting with `first_piece`."""
    _, orientation_count, piece_count, _ = costs.queries.shape
    sparse_costs = costs.sparse_costs or _create_empty_sparse_costs(orientation_count, piece_count)
    width = 2 * column_count + 1
    cell_count = (2 * row_count + 1) * width
    grid = Grid(width, piece_indices=np.full(cell_count, EMPTY), orientations=np.zeros(cell_count, np.int64))
    pool = CandidatePool(
        keys=np.array(costs.keys.swapaxes(2, 3), np.float32, order="C"),
        key_edges=sparse_costs.key_edges.copy(),
        piece_by_slot=np.arange(piece_count),
        slot_by_piece=np.arange(piece_count),
        counts=counts.astype(np.int64),
    )
    scratch = ScratchBuffers(
        cost=np.empty((orientation_count, piece_count), np.float32),
        min_cost=np.empty(piece_count, np.float32),
        discount_by_edge=np.zeros(len(sparse_costs.row_starts), np.float32),
    )
    queries = np.ascontiguousarray(costs.queries, np.float32)
    _fill_grid(grid, pool, scratch, queries, sparse_costs, row_count, column_count, first_piece)
    return grid


def _create_empty_sparse_costs(orientation_count: int, piece_count: int) -> SparseCosts:
    edges = np.zeros((DIRECTION_COUNT, orientation_count, piece_count), np.int32)
    return SparseCosts(
        query_edges=edges,
        key_edges=edges,
        row_starts=np.zeros(2, np.int32),
        column_indices=np.zeros(0, np.int32),
        discounts=np.zeros(0, np.float32),
        default_costs=np.zeros(DIRECTION_COUNT, np.float32),
    )


@njit(cache=True, nogil=True)
def _fill_grid(
    grid: Grid,
    pool: CandidatePool,
    scratch: ScratchBuffers,
    queries: np.ndarray,
    sparse_costs: SparseCosts,
    row_count: int,
    column_count: int,
    first_piece: int,
) -> None:
    cell_count = len(grid.piece_indices)
    # For each frontier cell: its best candidate, its margin, and whether a new neighbor has invalidated both.
    best_piece = np.full(cell_count, EMPTY)
    best_orientation = np.zeros(cell_count, np.int64)
    margin = np.zeros(cell_count, np.float32)
    is_stale = np.zeros(cell_count, np.bool_)
    frontier = np.empty(cell_count, np.int64)
    frontier_size = 0
    pool_size = len(pool.piece_by_slot)
    top = bottom = row_count
    left = right = column_count

    cell = row_count * grid.width + column_count
    best_piece[cell] = first_piece
    while True:
        grid.piece_indices[cell] = best_piece[cell]
        grid.orientations[cell] = best_orientation[cell]
        pool_size = _remove_from_pool(pool, best_piece[cell], pool_size)
        if pool_size == 0:
            return

        row, column = divmod(cell, grid.width)
        top = min(top, row)
        bottom = max(bottom, row)
        left = min(left, column)
        right = max(right, column)
        for direction in range(DIRECTION_COUNT):
            neighbor_cell = cell + DIRECTION_OFFSETS[direction, 0] * grid.width + DIRECTION_OFFSETS[direction, 1]
            is_stale[neighbor_cell] = True
            if best_piece[neighbor_cell] == EMPTY:
                best_piece[neighbor_cell] = first_piece
                frontier[frontier_size] = neighbor_cell
                frontier_size += 1

        cell = EMPTY
        kept_count = 0
        for open_cell in frontier[:frontier_size]:
            row, column = divmod(open_cell, grid.width)
            is_too_tall = max(bottom, row) - min(top, row) >= row_count
            is_too_wide = max(right, column) - min(left, column) >= column_count
            if grid.piece_indices[open_cell] != EMPTY or is_too_tall or is_too_wide:
                continue
            frontier[kept_count] = open_cell
            kept_count += 1
            if is_stale[open_cell] or pool.counts[best_piece[open_cell]] == 0:
                neighbor_count = _compute_candidate_costs(
                    grid, pool, scratch, queries, sparse_costs, open_cell, pool_size
                )
                candidate = _select_best_candidate(pool, scratch, pool_size, neighbor_count)
                best_piece[open_cell], best_orientation[open_cell], margin[open_cell] = candidate
                is_stale[open_cell] = False
            if cell == EMPTY or margin[open_cell] > margin[cell]:
                cell = open_cell
        frontier_size = kept_count


@njit(cache=True, nogil=True)
def _remove_from_pool(pool: CandidatePool, piece: int, pool_size: int) -> int:
    """Decrement the count of `piece`, and return the new pool size."""
    pool.counts[piece] -= 1
    if pool.counts[piece]:
        return pool_size
    slot = pool.slot_by_piece[piece]
    last_slot = pool_size - 1
    _, orientation_count, term_count, _ = pool.keys.shape
    for direction in range(DIRECTION_COUNT):
        for orientation in range(orientation_count):
            pool.key_edges[direction, orientation, slot] = pool.key_edges[direction, orientation, last_slot]
            for term in range(term_count):
                pool.keys[direction, orientation, term, slot] = pool.keys[direction, orientation, term, last_slot]
    pool.piece_by_slot[slot] = pool.piece_by_slot[last_slot]
    pool.slot_by_piece[pool.piece_by_slot[last_slot]] = slot
    return last_slot


@njit(cache=True, nogil=True, fastmath=True)
def _compute_candidate_costs(
    grid: Grid,
    pool: CandidatePool,
    scratch: ScratchBuffers,
    queries: np.ndarray,
    sparse_costs: SparseCosts,
    cell: int,
    pool_size: int,
) -> int:
    """Write the cost at `cell` of each piece and orientation to `scratch`, and return the cell's neighbor count."""
    _, orientation_count, term_count, _ = pool.keys.shape
    for orientation in range(orientation_count):
        scratch.cost[orientation, :pool_size] = 0
    neighbor_count = 0
    for direction in range(DIRECTION_COUNT):
        query_cell = cell - DIRECTION_OFFSETS[direction, 0] * grid.width - DIRECTION_OFFSETS[direction, 1]
        query_piece = grid.piece_indices[query_cell]
        query_orientation = grid.orientations[query_cell]
        if query_piece == EMPTY:
            continue
        neighbor_count += 1
        for orientation in range(orientation_count):
            total = scratch.cost[orientation]
            for term in range(term_count):
                weight = queries[direction, query_orientation, query_piece, term]
                key_terms = pool.keys[direction, orientation, term]
                for slot in range(pool_size):
                    total[slot] += weight * key_terms[slot]
        if sparse_costs.default_costs[direction]:
            query_edge = sparse_costs.query_edges[direction, query_orientation, query_piece]
            _add_sparse_costs(pool, scratch, sparse_costs, direction, query_edge, pool_size)
    return neighbor_count


@njit(cache=True, nogil=True, fastmath=True)
def _add_sparse_costs(
    pool: CandidatePool,
    scratch: ScratchBuffers,
    sparse_costs: SparseCosts,
    direction: int,
    query_edge: int,
    pool_size: int,
) -> None:
    entries = range(sparse_costs.row_starts[query_edge], sparse_costs.row_starts[query_edge + 1])
    for entry in entries:
        scratch.discount_by_edge[sparse_costs.column_indices[entry]] = sparse_costs.discounts[entry]
    for orientation in range(len(scratch.cost)):
        total = scratch.cost[orientation]
        key_edges = pool.key_edges[direction, orientation]
        for slot in range(pool_size):
            total[slot] += sparse_costs.default_costs[direction] - scratch.discount_by_edge[np.uint32(key_edges[slot])]
    for entry in entries:
        scratch.discount_by_edge[sparse_costs.column_indices[entry]] = 0


@njit(cache=True, nogil=True, fastmath=True)
def _select_best_candidate(
    pool: CandidatePool, scratch: ScratchBuffers, pool_size: int, neighbor_count: int
) -> tuple[int, int, float]:
    """Return the lowest-cost piece, its orientation, and its relative margin over the second best piece."""
    min_cost = scratch.min_cost
    for slot in range(pool_size):
        min_cost[slot] = scratch.cost[0, slot]
    for orientation in range(1, len(scratch.cost)):
        cost = scratch.cost[orientation]
        for slot in range(pool_size):
            min_cost[slot] = min(min_cost[slot], cost[slot])

    best_slot = 0
    best_cost = min_cost[0]
    second_best_cost = np.float32(1e30)
    for slot in range(1, pool_size):
        if min_cost[slot] < second_best_cost:
            second_best_cost = max(min_cost[slot], best_cost)
            if min_cost[slot] < best_cost:
                best_slot = slot
                best_cost = min_cost[slot]
    cost_scale = max(best_cost, 0) + COST_TOLERANCE * neighbor_count
    margin = np.sqrt(neighbor_count) * (second_best_cost - best_cost) / cost_scale
    return pool.piece_by_slot[best_slot], int(scratch.cost[:, best_slot].argmin()), margin
