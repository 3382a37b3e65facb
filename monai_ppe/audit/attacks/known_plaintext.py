"""Recover a shared key from a few images whose originals are known, and decrypt the rest (Li and Lo, 2009)."""

import numpy as np

from monai_ppe.core.blocks import join_halves, split_halves


def decrypt_with_pairs(
    plaintext: np.ndarray, ciphertext: np.ndarray, targets: np.ndarray, halves: bool = False
) -> np.ndarray:
    """A position's values across the pairs are its signature, up to negation. Matching them gives the permutation."""
    max_value = 15 if halves else 255

    def flatten_values(images: np.ndarray) -> np.ndarray:
        return (split_halves(images) if halves else images).reshape(len(images), -1)

    def sort_signatures(images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = flatten_values(images)
        mask = (values[0] > max_value // 2) * np.uint8(max_value)
        return np.lexsort(values ^ mask), mask

    plain_order, plain_mask = sort_signatures(plaintext)
    cipher_order, cipher_mask = sort_signatures(ciphertext)
    values = np.empty_like(flatten_values(targets))
    values[:, plain_order] = (flatten_values(targets) ^ cipher_mask)[:, cipher_order]
    values ^= plain_mask
    return (join_halves(values) if halves else values).reshape(targets.shape)
