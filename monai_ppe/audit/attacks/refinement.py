"""Refine a layout globally, after greedy placement."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from monai_ppe.jigsaw.edge_costs import DIRECTION_OFFSETS, EdgeCosts
from monai_ppe.jigsaw.solver import Layout

_CELLS_PER_ITERATION = 600
# In nats. Most adjacencies are wrong, so their cost is capped, or correct ones would be broken to reduce it.
_MAX_EDGE_COST = 12.0
_MIN_GAIN = 3.0


def refine_layout(costs: EdgeCosts, layout: Layout, rng: np.random.Generator, iteration_count: int = 20) -> Layout:
    """Reassign sets of non-adjacent pieces to their cells at minimum total cost (Hungarian method)."""
    layout = Layout(layout.piece_indices.copy(), layout.orientations.copy())
    checkerboard = np.indices(layout.piece_indices.shape).sum(0) % 2
    for iteration in range(iteration_count):
        cells = np.argwhere(checkerboard == iteration % 2)
        rows, columns = rng.permutation(cells)[:_CELLS_PER_ITERATION].T
        pieces = layout.piece_indices[rows, columns]
        cost = _compute_assignment_costs(costs, layout, rows, columns)
        diagonal = np.arange(len(pieces))
        cost[layout.orientations[rows, columns], diagonal, diagonal] -= _MIN_GAIN
        cell_indices, assignment = linear_sum_assignment(cost.min(0))
        layout.piece_indices[rows, columns] = pieces[assignment]
        layout.orientations[rows, columns] = cost[:, cell_indices, assignment].argmin(0)
    return layout


def _compute_assignment_costs(costs: EdgeCosts, layout: Layout, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return (orientations, cells, pieces) costs for the pieces that are now at `rows` and `columns`."""
    height, width = layout.piece_indices.shape
    pieces = layout.piece_indices[rows, columns]
    cost = np.zeros((costs.queries.shape[1], len(pieces), len(pieces)), np.float32)
    for direction, (dy, dx) in enumerate(DIRECTION_OFFSETS):
        query_rows = rows - dy
        query_columns = columns - dx
        is_inside = (query_rows >= 0) & (query_rows < height) & (query_columns >= 0) & (query_columns < width)
        query_cells = query_rows % height, query_columns % width
        queries = (
            costs.queries[direction, layout.orientations[query_cells], layout.piece_indices[query_cells]]
            * is_inside[:, None]
        )
        keys = costs.keys[direction][:, pieces].swapaxes(1, 2)
        cost += np.minimum(queries @ keys, _MAX_EDGE_COST)
    return cost
