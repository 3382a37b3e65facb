"""Jigsaw attacks on one image, and on many images under one key."""

from typing import NamedTuple

import numpy as np

from monai_ppe.audit.attacks.thread_pool import map_in_threads
from monai_ppe.jigsaw.edge_costs import compute_gradient_costs
from monai_ppe.jigsaw.solver import (
    assemble_image,
    compute_tile_hashes,
    extract_oriented_tiles,
    solve_by_zone,
    solve_puzzle,
)


class SchemeTraits(NamedTuple):
    """What an attacker knows from the scheme's definition alone."""

    block_size: int
    zones: int = 1
    has_shared_key: bool = True
    moves_blocks: bool = True
    orients_blocks: bool = False
    negates: bool = False
    reorders_channels: bool = False
    shuffles_inside: bool = False
    has_shared_shuffle: bool = False  # all blocks use the same shuffle
    halves: bool = False


def to_grayscale(images: np.ndarray) -> np.ndarray:
    """Return the channel mean, which is invariant to the channel order."""
    return np.rint(images.mean(-3, keepdims=True)).astype(np.uint8)


def solve_jointly(images: np.ndarray, traits: SchemeTraits) -> np.ndarray:
    """Find one layout for a batch. Under one key, a block's edges in all images concatenate to one longer edge."""
    is_grayscale = (images == images[:, :1]).all()
    if traits.reorders_channels or is_grayscale:
        images = to_grayscale(images)

    def solve_zone(zone: np.ndarray) -> np.ndarray:
        oriented_tiles = extract_oriented_tiles(
            zone, traits.block_size, with_orientations=traits.orients_blocks, with_negation=traits.negates
        )
        row_count = zone.shape[1] // traits.block_size
        column_count = zone.shape[2] // traits.block_size
        # Equal tiles become one piece with a count, or a constant background would take cubic time.
        _, first_indices, counts = np.unique(compute_tile_hashes(oriented_tiles), return_index=True, return_counts=True)
        order = first_indices.argsort()
        pieces = oriented_tiles[:, first_indices[order]]
        layout = solve_puzzle(compute_gradient_costs(pieces), row_count, column_count, counts[order])
        return assemble_image(pieces, layout)

    as_channels = np.concatenate(list(images))
    return solve_by_zone(solve_zone, [as_channels], traits.zones).reshape(images.shape)


def solve_separately(images: np.ndarray, traits: SchemeTraits) -> list[np.ndarray]:
    return map_in_threads(lambda image: solve_jointly(image[None], traits)[0], images)
