"""The cipher's Numba kernels. Import them with `import_kernels`."""

import numpy as np
from numba import njit

from monai_ppe.owner.cipher.kernel_interface import IMAGES_PER_WORD, GatherTables


@njit(cache=True, nogil=True)
def gather_blocks(
    images: np.ndarray, output_words: np.ndarray, tables: GatherTables, masks: np.ndarray | None, lanes: tuple[int, ...]
) -> None:
    """Gather the values of flattened images into words, XOR each with its mask, and store it.

    `lanes` has one item per value in a word: a tuple's length is a compile-time constant, so the loop unrolls.
    """
    block_offsets, value_offsets, source_offsets, variants, permuted_offsets = tables
    values_per_word = np.uint64(len(lanes))
    bits_per_value = np.uint64(np.iinfo(images.dtype).bits)
    words_per_block = np.uint64(len(value_offsets)) // values_per_word
    for image_index in range(len(images)):
        image = images[image_index]
        output_image = output_words[image_index]
        for block in range(len(block_offsets)):
            source = image[source_offsets[block] :]
            block_offset = block_offsets[block]
            variant = variants[block]
            for word_index in range(words_per_block):
                first_value = word_index * values_per_word
                word = np.uint64(0)
                for lane in range(values_per_word):
                    value = source[permuted_offsets[variant, first_value + lane]]
                    word |= np.uint64(value) << bits_per_value * lane
                if masks is not None:
                    word ^= masks[variant, word_index]
                output_image[(block_offset + value_offsets[first_value]) // values_per_word] = word


@njit(cache=True, nogil=True)
def pack_images(images: np.ndarray, words: np.ndarray) -> None:
    """Interleave `IMAGES_PER_WORD` flattened images, so that word i holds value i of each."""
    bits_per_value = np.iinfo(images.dtype).bits
    for value_index in range(len(words)):
        word = np.uint64(0)
        for lane in range(IMAGES_PER_WORD):
            word |= np.uint64(images[lane, value_index]) << np.uint64(bits_per_value * lane)
        words[value_index] = word


@njit(cache=True, nogil=True)
def unpack_images(words: np.ndarray, images: np.ndarray) -> None:
    """Invert `pack_images`."""
    bits_per_value = np.iinfo(images.dtype).bits
    for value_index in range(len(words)):
        word = words[value_index]
        for lane in range(IMAGES_PER_WORD):
            images[lane, value_index] = word >> np.uint64(bits_per_value * lane)


@njit(cache=True, nogil=True, error_model="numpy")
def apply_fisher_yates(items: np.ndarray, draws: np.ndarray) -> np.ndarray:
    shuffled = np.empty_like(items)
    for row in range(len(items)):
        shuffled_row = shuffled[row]
        for i in range(len(shuffled_row)):
            swap_index = draws[row, i] % np.uint64(i + 1)
            shuffled_row[i] = shuffled_row[swap_index]
            shuffled_row[swap_index] = items[row, i]
    return shuffled
