"""Neighbor comparison (Nc): the fraction of true tile adjacencies that a reconstruction contains.

Adjacencies are compared by pixel values, so equal tiles are interchangeable, and the score is invariant to rotation,
flipping and negation of a region. Adjacencies with a flat tile are excluded, because they are trivial to match. Only
the visible bits are compared, so confusing two tiles that differ only in masked bits has no penalty.

Verdicts use the corrected Nc, which omits the matches that a solver gets with no information about the layout. A
straight edge repeats one pair of tiles, and chaining those matches it wherever it was. And where there are few distinct
tiles, a random layout matches pairs by coincidence.
"""

from typing import NamedTuple

import numpy as np

from monai_ppe.core.blocks import ORIENTATION_COUNT, apply_orientation, from_blocks, hash_vectors, to_blocks
from monai_ppe.core.cipher_spec import BYTE_BITS, clear_masked_bits

MEAN_NC_LIMIT = 0.25
WORST_NC_LIMIT = 0.5
_MAX_FLAT_RANGE = 2  # gray levels
_MIN_BOUNDARY_LENGTH = 100  # px; a lower bound on Nc's denominator, so that chance matches cannot dominate it


class Adjacencies(NamedTuple):
    """Pairs of adjacent block indices, and whether each pair is also adjacent in the original."""

    pairs: np.ndarray
    is_correct: np.ndarray
    nc: float
    corrected_nc: float


def is_over_nc_limits(mean_nc: float, worst_nc: float) -> bool:
    return mean_nc >= MEAN_NC_LIMIT or worst_nc >= WORST_NC_LIMIT


def find_textured_blocks(image: np.ndarray, block_size: int, visible_bits: int = BYTE_BITS) -> np.ndarray:
    """Return a (rows, columns) mask of a uint8 CHW image's non-flat blocks. One visible step may be only rounding."""
    visible_step = 2 ** (BYTE_BITS - visible_bits)
    ranges = np.ptp(to_blocks(clear_masked_bits(image, visible_bits), block_size), axis=(-2, -1))
    return ranges.max(-1) > max(_MAX_FLAT_RANGE, visible_step)


def compare_adjacencies(
    original: np.ndarray, reconstruction: np.ndarray, block_size: int, visible_bits: int = BYTE_BITS
) -> Adjacencies:
    _, true_hashes = _extract_adjacencies(original, block_size, visible_bits)
    true_hashes.sort()
    pairs, hashes = _extract_adjacencies(reconstruction, block_size, visible_bits)
    _, random_hashes = _extract_adjacencies(_shuffle_blocks(original, block_size), block_size, visible_bits)
    weights = _weigh_matches(true_hashes, hashes)
    correct_count = int(np.count_nonzero(weights))
    informative_count = weights.sum() - _weigh_matches(true_hashes, random_hashes).sum()
    return Adjacencies(
        pairs,
        is_correct=weights > 0,
        nc=correct_count / _clip_pair_count(len(true_hashes), block_size),
        corrected_nc=correct_for_chance(correct_count, informative_count, len(true_hashes), block_size),
    )


def correct_for_chance(correct_count: float, informative_count: float, true_count: int, block_size: int) -> float:
    """Return the fraction of correct adjacencies, with the uninformative ones omitted from both of its terms.

    This has the form of Cohen's kappa. The result is never above the plain fraction, and equals it if every match is
    informative.
    """
    chance_count = correct_count - informative_count
    return float(max(0, informative_count) / _clip_pair_count(true_count - chance_count, block_size))


def compute_pair_hashes(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Hash each horizontal pair of (C, B, B) tiles. The hash is invariant to flipping and negation of the pair."""
    pairs = np.concatenate([left, right], -1)
    flipped = [pairs, pairs[..., ::-1], pairs[..., ::-1, :], pairs[..., ::-1, ::-1]]
    variants = [*flipped, *(~variant for variant in flipped)]
    value_count = int(np.prod(pairs.shape[1:]))
    return np.min([hash_vectors(variant.reshape(len(pairs), value_count)) for variant in variants], axis=0)


def _clip_pair_count(pair_count: float, block_size: int) -> float:
    return max(1, pair_count, _MIN_BOUNDARY_LENGTH // block_size)


def _shuffle_blocks(image: np.ndarray, block_size: int) -> np.ndarray:
    """Return a seeded random layout of the blocks, in random orientations."""
    rng = np.random.default_rng(0)
    grid = to_blocks(image, block_size)
    blocks = rng.permutation(grid.reshape(-1, *grid.shape[2:]))
    orientations = rng.integers(ORIENTATION_COUNT, size=len(blocks))
    for orientation in range(ORIENTATION_COUNT):
        blocks[orientations == orientation] = apply_orientation(blocks[orientations == orientation], orientation)
    return from_blocks(blocks.reshape(grid.shape))


def _weigh_matches(true_hashes: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Return 0 for each of `hashes` that is wrong, and 1 / n^2 for one that occurs n times in the sorted `true_hashes`.

    So all n occurrences together count 1 / n, the probability of guessing which position one of them had.
    """
    true_counts = np.searchsorted(true_hashes, hashes, "right") - np.searchsorted(true_hashes, hashes, "left")
    # Each true adjacency counts once, however often the reconstruction repeats it.
    order = np.argsort(hashes, kind="stable")
    sorted_hashes = hashes[order]
    occurrence_indices = np.empty_like(order)
    occurrence_indices[order] = np.arange(len(order)) - np.searchsorted(sorted_hashes, sorted_hashes)
    return (occurrence_indices < true_counts) / np.maximum(true_counts, 1) ** 2


def _extract_adjacencies(image: np.ndarray, block_size: int, visible_bits: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the block indices and the hash of each adjacent pair of textured blocks."""
    is_textured = find_textured_blocks(image, block_size, visible_bits)
    block_indices = np.arange(is_textured.size).reshape(is_textured.shape)
    pairs = []
    hashes = []
    for quarter_turns in (0, 1):  # rotating makes the vertical pairs horizontal
        blocks = to_blocks(apply_orientation(clear_masked_bits(image, visible_bits), quarter_turns), block_size)
        rotated_is_textured = apply_orientation(is_textured, quarter_turns)
        rotated_indices = apply_orientation(block_indices, quarter_turns)
        is_textured_pair = rotated_is_textured[:, :-1] & rotated_is_textured[:, 1:]
        hashes.append(compute_pair_hashes(blocks[:, :-1][is_textured_pair], blocks[:, 1:][is_textured_pair]))
        pairs.append(
            np.stack([rotated_indices[:, :-1][is_textured_pair], rotated_indices[:, 1:][is_textured_pair]], -1)
        )
    return np.concatenate(pairs), np.concatenate(hashes)
