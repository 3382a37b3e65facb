"""`Plan`: the common representation of every scheme's permutations and negations."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Geometry(NamedTuple):
    """The block layout of the image for which a scheme draws a plan.

    Args:
        channels: the channel count, doubled for a scheme with `halves`.
        side: the edge length of a block in pixels.
        blocks: the number of blocks in the image.
    """

    channels: int
    side: int
    blocks: int

    @property
    def values(self) -> int:
        """The number of values in one block."""
        return self.channels * self.side**2


@dataclass(frozen=True, repr=False)
class Plan:
    """The permutations and negations that encrypt one image.

    Blocks are indexed in row-major order, and a block's values in (C, B, B) order. Value k of ciphertext block j is
    value `moves[v, k]` of plaintext block `source[j]`, with every bit flipped if `negate[v, k]`, where v is
    `variant[j]`.

    Args:
        source: (blocks,) integers: a permutation of the block indices.
        variant: (blocks,) integers: the row of `moves` and `negate` that each ciphertext block uses.
        moves: (variants, values) integers: each row is a permutation of the value indices within a block.
        negate: (variants, values) booleans, or None to negate nothing.
    """

    source: np.ndarray
    variant: np.ndarray
    moves: np.ndarray
    negate: np.ndarray | None = None

    def inverse(self) -> Plan:
        """Return the plan that maps the ciphertext back to the plaintext."""
        source = np.empty_like(self.source)
        source[self.source] = np.arange(len(source))
        moves = np.argsort(self.moves, axis=1)
        negate = None if self.negate is None else np.take_along_axis(self.negate, moves, axis=1)
        return Plan(source, self.variant[source], moves, negate)

    def fits(self, geometry: Geometry) -> bool:
        """Return whether the plan is invertible and all its indices are in range for `geometry`."""
        return (
            np.array_equal(np.sort(self.source), np.arange(geometry.blocks))
            and self.moves.shape[1:] == (geometry.values,)
            and bool((np.sort(self.moves) == np.arange(geometry.values)).all())
            and self.variant.shape == self.source.shape
            and 0 <= self.variant.min() <= self.variant.max() < len(self.moves)
            and (self.negate is None or self.negate.shape == self.moves.shape)
        )
