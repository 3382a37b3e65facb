"""Encrypt shifted copies of an image, and attack the image with their overlaps.

The audit creates these copies, so that its verdict does not depend on whether the export contains any.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from monai_ppe.audit.attacks.overlap_costs import add_overlap_costs
from monai_ppe.audit.attacks.unique_matches import find_unique_matches, get_half_tile_shift
from monai_ppe.core.blocks import to_blocks
from monai_ppe.core.cipher_spec import CipherSpec, clear_masked_bits
from monai_ppe.jigsaw.adjacency_metrics import compute_pair_hashes, correct_for_chance
from monai_ppe.jigsaw.edge_costs import EdgeCosts, compute_gradient_costs
from monai_ppe.jigsaw.solver import Bag, assemble_image, build_bag, solve_by_zone, solve_puzzle
from monai_ppe.owner.cipher.cipher import Cipher

type CostFunction = Callable[[Bag], EdgeCosts]


class ShiftedCopyLimits(NamedTuple):
    """Upper bounds for an attacker with one shifted copy, on means over images of one modality."""

    unique_match_rate: float
    nc: float


class UniqueMatchRate(NamedTuple):
    raw: float
    corrected: float  # as for Nc, a pair that occurs n times in the image counts 1 / n


def get_shifted_copy_limits(spec: CipherSpec) -> ShiftedCopyLimits:
    if spec.zones == 1:
        return ShiftedCopyLimits(unique_match_rate=0.10, nc=0.15)
    return ShiftedCopyLimits(unique_match_rate=0.15, nc=0.25)


def encrypt_with_shifted_copies(
    image: np.ndarray, cipher: Cipher, spec: CipherSpec, copy_count: int
) -> list[np.ndarray]:
    """Return the visible ciphertext bits of `image`, then of a copy shifted left, then of a copy shifted up."""
    shift = get_half_tile_shift(spec.block_size)
    shifted = [np.roll(image, -shift, axis) for axis in (2, 1)[:copy_count]]
    ciphertext = cipher.scramble(np.stack([image, *shifted]))
    return list(clear_masked_bits(ciphertext, spec.visible_bits))


def compute_unique_match_rate(image: np.ndarray, cipher: Cipher, spec: CipherSpec) -> UniqueMatchRate:
    """Return the fraction of distinct, non-flat horizontal adjacencies that one shifted copy determines uniquely."""
    ciphertext, shifted_copy = encrypt_with_shifted_copies(image, cipher, spec, copy_count=1)
    matches = find_unique_matches(ciphertext, shifted_copy, spec.block_size, spec.zones)

    tiles = to_blocks(clear_masked_bits(image, spec.visible_bits), spec.block_size)
    left = tiles[:, :-1].reshape(-1, *tiles.shape[2:])
    right = tiles[:, 1:].reshape(left.shape)
    is_textured = np.ptp(np.concatenate([left, right], -1), axis=(-2, -1)).any(-1)
    true_hashes, counts = np.unique(compute_pair_hashes(left[is_textured], right[is_textured]), return_counts=True)
    is_found = np.isin(true_hashes, compute_pair_hashes(matches.left, matches.right))
    found_count = int(is_found.sum())
    return UniqueMatchRate(
        raw=found_count / max(1, len(true_hashes)),
        corrected=correct_for_chance(found_count, (1 / counts[is_found]).sum(), len(true_hashes), spec.block_size),
    )


def solve_with_shifted_copies(
    ciphertexts: list[np.ndarray], spec: CipherSpec, compute_costs: CostFunction | None = None
) -> np.ndarray:
    """Reconstruct `ciphertexts[0]`, with its overlaps with the other ciphertexts as soft constraints."""

    def solve_zone(zone: np.ndarray, *copies: np.ndarray) -> np.ndarray:
        bag = build_bag(zone, spec.block_size)
        costs = compute_costs(bag) if compute_costs else compute_gradient_costs(bag.oriented_tiles)
        copy_bags = [build_bag(copy, spec.block_size) for copy in copies]
        costs = add_overlap_costs(costs, bag, copy_bags, is_log_probability=compute_costs is not None)
        tiles_per_axis = zone.shape[-1] // spec.block_size
        return assemble_image(bag.oriented_tiles, solve_puzzle(costs, tiles_per_axis, tiles_per_axis, bag.counts))

    return solve_by_zone(solve_zone, ciphertexts, spec.zones)
