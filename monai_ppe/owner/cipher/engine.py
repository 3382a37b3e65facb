"""Apply a plan of any scheme: gather the values, then XOR them.

A CPU copies a word as fast as a byte. So several images are packed into the lanes of each word and gathered as one
image, and values that are adjacent in the output are written as one word.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from monai_ppe.core.blocks import join_halves, split_halves
from monai_ppe.core.cipher_spec import BYTE_BITS
from monai_ppe.owner.cipher.kernel_interface import IMAGES_PER_WORD, GatherTables, import_kernels
from monai_ppe.owner.cipher.plan import Plan

_WORD_BYTES = 8
_CPU_CACHE_BYTES = 32_000  # small images are processed in larger groups, which still fit the CPU cache


class _ImageGather(NamedTuple):
    """A plan per value of a flattened image: its source index, and 1 if it is negated."""

    source: Any
    negate: Any


class Engine:
    """Applies one plan to NCHW batches of one CHW `shape`. Its cached tables are as secret as the plan."""

    def __init__(self, plan: Plan, shape: tuple[int, ...], block_size: int, splits_halves: bool = False) -> None:
        channels, height, width = shape
        plane_count = 2 * channels if splits_halves else channels
        block_offsets, value_offsets = _compute_offsets(plane_count, height, width, block_size)
        self._tables = GatherTables(
            block_offsets=block_offsets,
            value_offsets=value_offsets,
            source_offsets=block_offsets.take(plan.source),
            variants=plan.variant.astype(np.uint32, copy=False),
            permuted_offsets=value_offsets.take(plan.moves),
        )
        self._negate = plan.negate
        self._splits_halves = splits_halves
        self._values_per_row = block_size
        self._is_identity = False
        self._masks: dict[tuple[np.dtype[Any], int], np.ndarray] = {}
        self._device_gathers: dict[Any, _ImageGather] = {}
        if block_size == 1 and np.array_equal(self._tables.source_offsets, block_offsets):
            self._merge_blocks()

    def apply(self, images: np.ndarray, output: np.ndarray) -> None:
        """Write the transformed `images` to `output`. Both must be contiguous."""
        bits = self._get_value_bits(images.itemsize)
        if self._is_identity and not self._splits_halves:
            self._negate_without_gather(images, output, bits)
            return
        for group in _iter_group_slices(images):
            if self._splits_halves:
                halves = split_halves(images[group], bits)
                permuted = np.empty_like(halves)
                self._gather_group(halves, permuted, bits)
                output[group] = join_halves(permuted, bits)
            else:
                self._gather_group(images[group], output[group], bits)

    def apply_on_device(self, images: Any) -> Any:
        """Transform a tensor on its own device, with one gather and one XOR."""
        import torch

        if images.device not in self._device_gathers:
            tensors = (torch.from_numpy(table.view(np.int32)).to(images.device) for table in self._image_gather)
            self._device_gathers[images.device] = _ImageGather(*tensors)
        gather = self._device_gathers[images.device]

        bits = self._get_value_bits(images.element_size())
        values = images.to(torch.int32)  # torch has few uint16 operations
        if self._splits_halves:
            values = split_halves(values, bits, torch.cat)
        permuted = values.flatten(1).index_select(1, gather.source)
        permuted ^= gather.negate * _make_bit_mask(bits)
        permuted = permuted.view(values.shape)
        if self._splits_halves:
            permuted = join_halves(permuted, bits)
        return permuted.to(images.dtype)

    def _get_value_bits(self, bytes_per_value: int) -> int:
        bits = bytes_per_value * BYTE_BITS
        return bits // 2 if self._splits_halves else bits

    @property
    def _values_per_image(self) -> int:
        return len(self._tables.block_offsets) * len(self._tables.value_offsets)

    @cached_property
    def _image_gather(self) -> _ImageGather:
        """Computed by applying the plan to an image of indices: once without negation, and once negating bit 0."""
        positions = np.arange(self._values_per_image, dtype=np.uint32)
        index = np.empty_like(positions)
        negated_index = np.empty_like(positions)
        self._gather_flat(positions, index, negated_bits=0)
        self._gather_flat(positions, negated_index, negated_bits=1)
        return _ImageGather(index, negate=negated_index ^ index)

    def _merge_blocks(self) -> None:
        """Treat the whole image as one block, which is faster than iterating over unpermuted 1 px blocks."""
        gather = self._image_gather
        zero = np.zeros(1, np.uint32)
        positions = np.arange(len(gather.source), dtype=np.uint32)
        self._tables = GatherTables(
            block_offsets=zero,
            value_offsets=positions,
            source_offsets=zero,
            variants=zero,
            permuted_offsets=gather.source[None],
        )
        self._negate = gather.negate[None].astype(bool) if gather.negate.any() else None
        self._values_per_row = len(positions)
        self._is_identity = np.array_equal(gather.source, positions)
        self._masks.clear()

    def _negate_without_gather(self, images: np.ndarray, output: np.ndarray, bits: int) -> None:
        if self._negate is None:
            output[:] = images
        else:
            mask = self._get_xor_mask(images.dtype, _make_bit_mask(bits))
            np.bitwise_xor(images, mask.reshape(images.shape[1:]), out=output)

    def _gather_group(self, images: np.ndarray, output: np.ndarray, bits: int) -> None:
        if len(images) < IMAGES_PER_WORD:
            self._gather_flat(images, output, _make_bit_mask(bits))
            return
        words = np.empty(images.size // IMAGES_PER_WORD, f"u{IMAGES_PER_WORD * images.itemsize}")
        permuted = np.empty_like(words)
        lane_bits = images.itemsize * BYTE_BITS
        packed_bit_mask = sum(_make_bit_mask(bits) << lane_bits * lane for lane in range(IMAGES_PER_WORD))
        import_kernels().pack_images(images.reshape(IMAGES_PER_WORD, -1), words)
        self._gather_flat(words, permuted, packed_bit_mask)
        import_kernels().unpack_images(permuted, output.reshape(IMAGES_PER_WORD, -1))

    def _gather_flat(self, values: np.ndarray, output: np.ndarray, negated_bits: int) -> None:
        values_per_word = gcd(self._values_per_row, _WORD_BYTES // values.itemsize)
        word_dtype = f"u{values_per_word * values.itemsize}"
        masks = None if self._negate is None else self._get_xor_mask(values.dtype, negated_bits).view(word_dtype)
        flat_values = values.reshape(-1, self._values_per_image)
        output_words = output.reshape(flat_values.shape).view(word_dtype)
        import_kernels().gather_blocks(flat_values, output_words, self._tables, masks, (0,) * values_per_word)

    def _get_xor_mask(self, dtype: np.dtype[Any], negated_bits: int) -> np.ndarray:
        if (dtype, negated_bits) not in self._masks:
            self._masks[dtype, negated_bits] = np.ascontiguousarray(self._negate, dtype) * dtype.type(negated_bits)
        return self._masks[dtype, negated_bits]


def _make_bit_mask(bits: int) -> int:
    return 2**bits - 1


def _iter_group_slices(images: np.ndarray) -> Iterator[slice]:
    """Yield slices whose length is a multiple of `IMAGES_PER_WORD`, and then the remainder."""
    packable_count = len(images) - len(images) % IMAGES_PER_WORD
    if packable_count:
        images_per_group = IMAGES_PER_WORD * max(1, _CPU_CACHE_BYTES // images[0].nbytes)
        for start in range(0, packable_count, images_per_group):
            yield slice(start, min(start + images_per_group, packable_count))
    if packable_count < len(images):
        yield slice(packable_count, None)


@lru_cache(maxsize=16)
def _compute_offsets(channels: int, height: int, width: int, block_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset of each block in a flattened image, and of each value relative to its block."""
    block_offsets = np.arange(0, height, block_size)[:, None] * width + np.arange(0, width, block_size)
    channel, row, column = np.indices((channels, block_size, block_size))
    value_offsets = (channel * height + row) * width + column
    return block_offsets.ravel().astype(np.uint32), value_offsets.ravel().astype(np.uint32)
