"""The schemes. Each is a function that draws a `Plan` from a keystream; the order of draws is part of the format."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from itertools import permutations, product
from typing import Any

import numpy as np

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, FEATURES_SCHEME, TILE_SIZE
from monai_ppe.core.blocks import (
    ORIENTATION_COUNT,
    from_blocks,
    get_orientation_indices,
    group_blocks_by_zone,
    to_blocks,
)
from monai_ppe.core.cipher_spec import KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.plan import Geometry, Plan
from monai_ppe.owner.cipher.stream import Stream


@dataclass(frozen=True)
class Scheme:
    """The definition of a cipher.

    Args:
        name: the value of `scheme=` and `--scheme` that selects it.
        block_size: the default edge length of a block in pixels.
        draw: `draw(stream, geometry)` returns a `Plan`. It must take all its randomness from `stream.permutation(n)`
            and `stream.choices(count, options)`.
        key_per_image: if True, each image has its own keystream, derived from its id. Otherwise all images of one
            shape share a plan.
        halves: if True, the plan sees twice the channels: the low half of every value's bits, then the high half.
    """

    name: str
    block_size: int
    draw: Callable[[Stream, Geometry], Plan]
    key_per_image: bool = False
    halves: bool = False

    @property
    def key_scope(self) -> KeyScope:
        if self.draw is _draw_plain:
            return KeyScope.NONE
        return KeyScope.IMAGE if self.key_per_image else KeyScope.SHARED


def _draw_tiles(stream: Stream, geometry: Geometry) -> Plan:
    source = stream.permutation(geometry.blocks)
    return Plan(
        source,
        stream.choices(geometry.blocks, ORIENTATION_COUNT),
        get_orientation_indices(geometry.side, geometry.channels),
    )


def draw_zoned_tiles(stream: Stream, geometry: Geometry, row_count: int, zones: int) -> Plan:
    """`tiles` with one permutation per zone, in row-major order. With one zone this equals `_draw_tiles`."""
    zone_blocks = group_blocks_by_zone(row_count, geometry.blocks // row_count, zones)
    source = np.empty(geometry.blocks, np.uint32)
    source[zone_blocks.ravel()] = stream.shuffle_rows(zone_blocks).ravel()
    orientations = stream.choices(geometry.blocks, ORIENTATION_COUNT)
    return Plan(source, orientations, get_orientation_indices(geometry.side, geometry.channels))


def _draw_etc_gray(stream: Stream, geometry: Geometry) -> Plan:
    """Ahmad and Shin: permute the blocks, rotate or flip each, and negate a random half of them."""
    oriented = _draw_tiles(stream, geometry)
    variant = oriented.variant + ORIENTATION_COUNT * stream.choices(geometry.blocks, 2)
    negate = np.repeat([False, True], oriented.moves.size).reshape(-1, geometry.values)
    return Plan(oriented.source, variant, np.tile(oriented.moves, (2, 1)), negate)


def _draw_block_scramble(stream: Stream, geometry: Geometry) -> Plan:
    """Qi, MaungMaung and Kiya: permute the blocks, then apply one value permutation and negation mask to all."""
    source = stream.permutation(geometry.blocks)
    moves = stream.permutation(geometry.values)
    negate = stream.choices(geometry.values, 2) == 1
    return Plan(source, np.zeros_like(source), moves[None], negate[None])


def _draw_etc(stream: Stream, geometry: Geometry) -> Plan:
    """Kurihara, Shiota and Kiya: `etc-gray`, then a channel permutation per block."""
    return _reorder_channels(_draw_etc_gray(stream, geometry), stream, geometry)


def _draw_pixel(stream: Stream, geometry: Geometry) -> Plan:
    """Sirichotedumrong et al.: randomly negate each channel of each pixel, then permute its channels."""
    negate = np.array(list(product([False, True], repeat=geometry.channels))).repeat(geometry.side**2, axis=1)
    moves = np.tile(np.arange(geometry.values), (len(negate), 1))
    negated = Plan(np.arange(geometry.blocks), stream.choices(geometry.blocks, len(negate)), moves, negate)
    return _reorder_channels(negated, stream, geometry)


def _draw_le(stream: Stream, geometry: Geometry) -> Plan:
    """Tanaka: negate masked 4-bit halves, permute them within a block, and negate again, with one key for all."""
    return replace(_draw_plain(stream, geometry), **_draw_half_permutations(stream, geometry, key_count=1))


def _draw_ele(stream: Stream, geometry: Geometry) -> Plan:
    """Madono et al.: `le` with a key for each block, then permute the blocks."""
    source = stream.permutation(geometry.blocks)
    return Plan(source, source, **_draw_half_permutations(stream, geometry, key_count=geometry.blocks))


def _draw_vit_enc(stream: Stream, geometry: Geometry) -> Plan:
    """Qi et al. 2022: permute the blocks, and shuffle the pixels inside each quarter of a block with one key."""
    if geometry.side % 2:
        raise PPEError(f"vit-enc cuts blocks into quarters, so block size {geometry.side} must be even; use 16.")
    source = stream.permutation(geometry.blocks)
    half = geometry.side // 2
    quarters = to_blocks(np.arange(geometry.values).reshape(geometry.channels, geometry.side, geometry.side), half)
    shuffled = quarters.reshape(-1, half**2)[:, stream.permutation(half**2)].reshape(quarters.shape)
    return Plan(source, np.zeros_like(source), from_blocks(shuffled).reshape(1, -1))


def _draw_plain(stream: Stream, geometry: Geometry) -> Plan:
    return Plan(np.arange(geometry.blocks), np.zeros(geometry.blocks, int), np.arange(geometry.values)[None])


def _reorder_channels(plan: Plan, stream: Stream, geometry: Geometry) -> Plan:
    assert plan.negate is not None
    planes = np.arange(geometry.values).reshape(geometry.channels, -1)
    orders = [planes[list(order)].ravel() for order in permutations(range(geometry.channels))]
    variant = plan.variant + len(plan.moves) * stream.choices(geometry.blocks, len(orders))
    moves, negate = (np.concatenate([table[:, order] for order in orders]) for table in (plan.moves, plan.negate))
    return Plan(plan.source, variant, moves, negate)


def _draw_half_permutations(stream: Stream, geometry: Geometry, key_count: int) -> dict[str, Any]:
    moves = np.stack([stream.permutation(geometry.values) for _ in range(key_count)])
    mask = stream.choices(moves.size, 2).reshape(moves.shape) == 1
    return {"moves": moves, "negate": np.take_along_axis(mask, moves, axis=1) ^ mask}


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme(DEFAULT_SCHEME, TILE_SIZE, _draw_tiles, key_per_image=True),
        Scheme("etc-gray", 8, _draw_etc_gray),
        Scheme("block-scramble", 16, _draw_block_scramble),
        Scheme("etc", 16, _draw_etc),
        Scheme("le", 4, _draw_le, halves=True),
        Scheme("ele", 4, _draw_ele, halves=True),
        Scheme("pixel", 1, _draw_pixel),
        Scheme("vit-enc", 16, _draw_vit_enc),
        Scheme("plain", 1, _draw_plain),
    )
}


def register_scheme(scheme: Scheme) -> Scheme:
    """Register a custom scheme in this process. Commands find one through a `monai_ppe.schemes` entry point instead.

    Each plan that the scheme draws is validated: encryption raises `PPEError` if the plan is not invertible.

    Args:
        scheme: the scheme to register.

    Returns:
        `scheme`, unchanged.

    Raises:
        PPEError: if a scheme of that name is already registered.
    """
    if scheme.name in (*SCHEMES, FEATURES_SCHEME):
        raise PPEError(f"A scheme named {scheme.name!r} exists already; choose another name.")
    SCHEMES[scheme.name] = replace(scheme, draw=partial(_draw_checked, scheme))
    return scheme


def _draw_checked(scheme: Scheme, stream: Stream, geometry: Geometry) -> Plan:
    plan = scheme.draw(stream, geometry)
    if not plan.fits(geometry):
        raise PPEError(f"Scheme {scheme.name!r} drew a plan that cannot be inverted for {geometry}; see `Plan`.")
    return plan


def find_scheme(name: str) -> Scheme:
    if name == FEATURES_SCHEME:
        raise PPEError(
            f"The scheme {name} needs a projection, which `monai-ppe export --scheme {name}` fits; "
            "then pass that export or its model to a transform as `like`."
        )
    if name not in SCHEMES:
        for entry_point in entry_points(group="monai_ppe.schemes", name=name):
            register_scheme(entry_point.load())
    if name not in SCHEMES:
        raise PPEError(f"Unknown scheme {name!r}; choose one of {', '.join([*SCHEMES, FEATURES_SCHEME])}.")
    return SCHEMES[name]
