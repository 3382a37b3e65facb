"""Bring a volume to a number of slices, without interpolation: near-copies of a slice would help a jigsaw solver."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from monai_ppe.core.cipher_spec import MAX_DEPTH
from monai_ppe.core.errors import PPEError


def check_depth(depth: int | None) -> None:
    """Raise `PPEError` unless `depth` is None, or from 1 to `MAX_DEPTH`."""
    if depth is not None and not (isinstance(depth, int) and 1 <= depth <= MAX_DEPTH):
        raise PPEError(f"--depth is {depth}; give 1 to {MAX_DEPTH}, or all to keep every slice.")


def plan_slabs(slice_count: int, depth: int | None) -> list[range]:
    """Return the input slices of each output slice. Empty ranges center a volume that has fewer than `depth`."""
    check_depth(depth)
    depth = depth or min(slice_count, MAX_DEPTH)
    slab_count = min(depth, slice_count)
    edges = [index * slice_count // slab_count for index in range(slab_count + 1)]
    slabs = [range(start, stop) for start, stop in pairwise(edges)]
    padding_count = depth - slab_count
    return [range(0)] * (padding_count // 2) + slabs + [range(0)] * (padding_count - padding_count // 2)


def reduce_slabs(slices: np.ndarray, slabs: Sequence[range]) -> np.ndarray:
    """Reduce (D, C, H, W) to one slice for each slab. An empty slab is black.

    Each pixel takes its slab's maximum or minimum, whichever is farther from the mean of the two adjacent slabs. So a
    lesion in a single slice keeps its contrast, whether it is bright or dark. A mean would dilute it, subsampling could
    skip it, and a maximum intensity projection would lose a dark one.
    """
    if len(slabs) == len(slices):
        return slices
    reduced = np.zeros((len(slabs), *slices.shape[1:]), slices.dtype)
    for index, slab in enumerate(slabs):
        if len(slab) == 1:
            reduced[index] = slices[slab.start]
        elif slab:
            adjacent_slabs = [*slabs[max(0, index - 1) : index], *slabs[index + 1 : index + 2]] or [slab]
            reference = np.mean([slices[other.start : other.stop].mean(axis=0) for other in adjacent_slabs], axis=0)
            brightest = slices[slab.start : slab.stop].max(axis=0)
            darkest = slices[slab.start : slab.stop].min(axis=0)
            reduced[index] = np.where(brightest - reference >= reference - darkest, brightest, darkest)
    return reduced
