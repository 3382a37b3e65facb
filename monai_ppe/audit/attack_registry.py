"""The registry of reconstruction attacks. Each receives only ciphertext, unless its `attacker_knowledge` lists more."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from monai_ppe.audit.attacks.approximate_overlaps import solve_with_adjacent_slices, solve_with_overlapping_copy
from monai_ppe.audit.attacks.feature_reconstruction import decode_from_neighbors, normalize_top_bit
from monai_ppe.audit.attacks.jigsaws import solve_jointly, solve_separately
from monai_ppe.audit.attacks.known_plaintext import decrypt_with_pairs
from monai_ppe.audit.attacks.refinement import refine_layout
from monai_ppe.audit.attacks.thread_pool import map_in_threads
from monai_ppe.audit.attacks.unshuffle import unshuffle_blocks
from monai_ppe.audit.image_store import SliceStore
from monai_ppe.audit.preconditions import (
    require_condition,
    require_intact_tiles,
    require_multiple_images,
    require_public_images,
    require_solvable_puzzle,
    require_tile_bags,
)
from monai_ppe.audit.sample import AuditSample
from monai_ppe.audit.shifted_copies import CostFunction, encrypt_with_shifted_copies, solve_with_shifted_copies
from monai_ppe.core.cipher_spec import clear_masked_bits
from monai_ppe.jigsaw.solver import assemble_image, build_bag, solve_by_zone, solve_puzzle

TRAINING_STEPS = 1500  # for each attack that trains a network
LEARNED_RECONSTRUCTION = "Redraw"
_SIMILAR_GROUP_COUNT = 3


class AttackOutput(NamedTuple):
    ids: list[str]
    reconstructions: Sequence[np.ndarray] | np.ndarray


class Attack(NamedTuple):
    name: str
    attacker_knowledge: str
    run: Callable[[AuditSample], AttackOutput]
    arranges_blocks: bool = True
    requires_training: bool = False
    uses_full_size: bool = False  # instead of a center crop


def _return_ciphertext(sample: AuditSample) -> AttackOutput:
    return AttackOutput(sample.target_ids, sample.ciphertext)


def _run_single_image_jigsaw(sample: AuditSample) -> AttackOutput:
    require_solvable_puzzle(sample)
    return AttackOutput(sample.target_ids, solve_separately(sample.ciphertext, sample.traits))


def _run_multi_image_jigsaw(sample: AuditSample) -> AttackOutput:
    require_solvable_puzzle(sample)
    require_multiple_images(sample)
    return AttackOutput(sample.target_ids, solve_jointly(sample.ciphertext, sample.traits))


def _run_unshuffle(sample: AuditSample) -> AttackOutput:
    has_shared_shuffle = sample.traits.shuffles_inside and sample.traits.has_shared_shuffle
    require_condition(has_shared_shuffle, "the blocks share no shuffle of their values")
    require_condition(2 <= sample.traits.block_size <= 32, "the block size is outside the range of 2 to 32 px")
    if not sample.traits.has_shared_key:
        reconstructions = [unshuffle_blocks(image[None], sample.traits)[0] for image in sample.ciphertext]
        return AttackOutput(sample.target_ids, reconstructions)
    required_count = 400_000 // sample.plaintext.shape[-1] ** 2  # small images have few blocks
    extra_ids = sample.get_other_ids(int(np.clip(required_count - len(sample.target_ids), 0, 120)))
    images = sample.load_images(sample.target_ids + extra_ids).ciphertext
    return AttackOutput(sample.target_ids, unshuffle_blocks(images, sample.traits)[: len(sample.target_ids)])


def _run_top_bit_attack(sample: AuditSample) -> AttackOutput:
    return AttackOutput(sample.target_ids, normalize_top_bit(sample.ciphertext))


def _run_neighbor_attack(sample: AuditSample) -> AttackOutput:
    groups = [sample.ciphertext] if sample.traits.has_shared_key else sample.ciphertext[:, None]
    return AttackOutput(sample.target_ids, np.concatenate([decode_from_neighbors(group) for group in groups]))


def _run_known_plaintext_attack(sample: AuditSample) -> AttackOutput:
    require_multiple_images(sample)
    target_count = min(len(sample.target_ids), len(sample.ids) // 2)
    pair_count = 16 if sample.traits.halves else 8
    known = sample.load_images(sample.ids[target_count:][:pair_count])
    reconstructions = decrypt_with_pairs(
        known.plaintext, known.ciphertext, sample.ciphertext[:target_count], sample.traits.halves
    )
    return AttackOutput(sample.target_ids[:target_count], reconstructions)


def _solve_similar_groups(sample: AuditSample, solve_zone: Callable[..., np.ndarray], group_size: int) -> AttackOutput:
    """Attack the first image of each group. The attacker knows a volume's slice order, and otherwise guesses groups."""
    require_tile_bags(sample)
    require_multiple_images(sample)
    if isinstance(sample.store, SliceStore):
        groups = [[target_id, *ids][:group_size] for target_id, ids in sample.store.neighbor_ids.items() if ids]
        require_condition(groups, "no target has an adjacent slice")
    else:
        groups = _find_similar_groups(sample, group_size)
    puzzles = [list(sample.load_images(group).ciphertext) for group in groups]
    reconstructions = map_in_threads(partial(solve_by_zone, solve_zone, zones=sample.spec.zones), puzzles)
    return AttackOutput([group[0] for group in groups], reconstructions)


def _find_similar_groups(sample: AuditSample, group_size: int) -> list[list[str]]:
    """Return the groups of images with the closest descriptors, which copies and adjacent slices have."""
    ids, descriptors = sample.descriptors
    squared_norms = np.square(descriptors).sum(1)
    distance = squared_norms[:, None] + squared_norms - 2 * descriptors @ descriptors.T
    np.fill_diagonal(distance, -1)
    nearest_first = distance.argsort(1)
    nearest_distance = distance[np.arange(len(ids)), nearest_first[:, 1]]
    groups: list[list[str]] = []
    for index in nearest_distance.argsort():
        is_paired = any(ids[index] in group[:2] for group in groups)
        if len(groups) < _SIMILAR_GROUP_COUNT and not is_paired:
            groups.append([ids[other_index] for other_index in nearest_first[index, :group_size]])
    return groups


def _run_overlap_attack(sample: AuditSample) -> AttackOutput:
    solve_zone = partial(solve_with_overlapping_copy, block_size=sample.spec.block_size)
    return _solve_similar_groups(sample, solve_zone, group_size=2)


def _run_adjacent_slice_attack(sample: AuditSample) -> AttackOutput:
    def solve_zone(*zones: np.ndarray) -> np.ndarray:
        return solve_with_adjacent_slices(zones, sample.spec.block_size)

    return _solve_similar_groups(sample, solve_zone, group_size=4)


def _get_learned_cost_function(sample: AuditSample) -> CostFunction:
    from monai_ppe.audit.attacks.learned_edges import train_edge_model

    require_tile_bags(sample)
    if sample.edge_model is None:
        require_public_images(sample)
        public_images = clear_masked_bits(sample.public_images, sample.spec.visible_bits)
        sample.edge_model = train_edge_model(
            public_images, sample.spec.block_size, 2 * TRAINING_STEPS, np.random.default_rng(0)
        )
    return sample.edge_model.compute_costs


def _run_learned_jigsaw(sample: AuditSample) -> AttackOutput:
    compute_costs = _get_learned_cost_function(sample)
    rng = np.random.default_rng(0)

    def solve_zone(zone: np.ndarray) -> np.ndarray:
        bag = build_bag(zone, sample.spec.block_size)
        costs = compute_costs(bag)
        tiles_per_axis = zone.shape[-1] // sample.spec.block_size
        layout = solve_puzzle(costs, tiles_per_axis, tiles_per_axis, bag.counts)
        return assemble_image(bag.oriented_tiles, refine_layout(costs, layout, rng))

    reconstructions = [solve_by_zone(solve_zone, [image], sample.spec.zones) for image in sample.ciphertext]
    return AttackOutput(sample.target_ids, reconstructions)


def _run_shifted_copy_jigsaw(sample: AuditSample, compute_costs: CostFunction | None = None) -> AttackOutput:
    require_tile_bags(sample)
    puzzles = [
        encrypt_with_shifted_copies(image, sample.cipher, sample.spec, copy_count=1) for image in sample.plaintext
    ]
    solve = partial(solve_with_shifted_copies, spec=sample.spec, compute_costs=compute_costs)
    return AttackOutput(sample.target_ids, map_in_threads(solve, puzzles))


def _run_learned_shifted_copy_jigsaw(sample: AuditSample) -> AttackOutput:
    return _run_shifted_copy_jigsaw(sample, _get_learned_cost_function(sample))


def _run_learned_reconstruction(sample: AuditSample) -> AttackOutput:
    from monai_ppe.audit.attacks.learned_reconstruction import reconstruct_images

    require_condition(sample.traits.moves_blocks, "this scheme moves no blocks")
    require_intact_tiles(sample)
    require_public_images(sample)
    reconstructions = reconstruct_images(
        sample.ciphertext, sample.public_images, sample.spec, step_count=TRAINING_STEPS
    )
    return AttackOutput(sample.target_ids, reconstructions)


def _run_itn(sample: AuditSample) -> AttackOutput:
    from monai_ppe.audit.attacks.inverters import invert_by_pairs

    def encrypt_with_new_key(images: np.ndarray) -> np.ndarray:
        return clear_masked_bits(sample.create_attacker_cipher().scramble(images), sample.spec.visible_bits)

    require_public_images(sample)
    reconstructions = invert_by_pairs(
        sample.ciphertext, sample.public_images, encrypt_with_new_key, TRAINING_STEPS, np.random.default_rng(0)
    )
    return AttackOutput(sample.target_ids, reconstructions)


def _run_gan(sample: AuditSample) -> AttackOutput:
    from monai_ppe.audit.attacks.inverters import invert_by_gan

    require_public_images(sample)
    export_ciphertext = sample.load_images(sample.target_ids + sample.get_other_ids(500)).ciphertext
    rng = np.random.default_rng(0)
    reconstructions = invert_by_gan(
        sample.ciphertext, export_ciphertext, sample.public_images, sample.spec.block_size, TRAINING_STEPS, rng
    )
    return AttackOutput(sample.target_ids, reconstructions)


_EXPORT_ONLY = "the export"
_PUBLIC = "the export and public images"
_COPY = "the export and a moved copy of each image"
_COPY_AND_PUBLIC = "the export, a moved copy of each image, and public images"
_PAIRS = "the export and the originals of a few other images"
# The names are stored in report.json.
ATTACKS = [
    Attack("Just looking", _EXPORT_ONLY, _return_ciphertext),
    Attack("Jigsaw, one image", _EXPORT_ONLY, _run_single_image_jigsaw),
    Attack("Jigsaw, many images", _EXPORT_ONLY, _run_multi_image_jigsaw),
    Attack("Unshuffle, then jigsaw", _EXPORT_ONLY, _run_unshuffle),
    Attack("FR, top bit", _EXPORT_ONLY, _run_top_bit_attack, arranges_blocks=False),
    Attack("FR, neighbours", _EXPORT_ONLY, _run_neighbor_attack, arranges_blocks=False),
    Attack("Overlapping copies", _EXPORT_ONLY, _run_overlap_attack),
    Attack("Adjacent slices", _EXPORT_ONLY, _run_adjacent_slice_attack),
    Attack("Jigsaw with a moved copy", _COPY, _run_shifted_copy_jigsaw, uses_full_size=True),
    Attack("Learned jigsaw", _PUBLIC, _run_learned_jigsaw, requires_training=True, uses_full_size=True),
    Attack(
        "Learned jigsaw with a moved copy",
        _COPY_AND_PUBLIC,
        _run_learned_shifted_copy_jigsaw,
        requires_training=True,
        uses_full_size=True,
    ),
    Attack(
        LEARNED_RECONSTRUCTION,
        _PUBLIC,
        _run_learned_reconstruction,
        arranges_blocks=False,
        requires_training=True,
        uses_full_size=True,
    ),
    Attack("ITN", _PUBLIC, _run_itn, arranges_blocks=False, requires_training=True),
    Attack("GAN", _PUBLIC, _run_gan, arranges_blocks=False, requires_training=True),
    Attack("Known plaintext", _PAIRS, _run_known_plaintext_attack),
]
