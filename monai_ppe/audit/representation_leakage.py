"""Score any representation of images with one learned attacker, so that schemes and thumbnails are comparable."""

from typing import NamedTuple

import numpy as np

from monai_ppe.audit.attacks.known_plaintext import decrypt_with_pairs
from monai_ppe.audit.attacks.learned_reconstruction import (
    TRAINING_STEPS,
    reconstruct_from_tiles,
    reconstruct_from_vectors,
)
from monai_ppe.audit.equivalent_resolution import (
    ReconstructionQuality,
    compute_equivalent_resolution,
    compute_mean_psnr,
    create_thumbnails,
    resize_images,
)
from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.owner.cipher.schemes import find_scheme

_KNOWN_PAIR_COUNT = 16
_MAX_VECTOR_SIZE = 32  # px; the models receive a larger representation downsampled to this


class Leakage(NamedTuple):
    """The best reconstruction of the target images."""

    quality: ReconstructionQuality
    reconstructions: np.ndarray  # NCHW uint8
    method: str


def measure_leakage(
    images: np.ndarray,
    representations: np.ndarray,
    spec: CipherSpec | None = None,
    *,
    target_count: int,
    step_count: int = TRAINING_STEPS,
) -> Leakage:
    """Reconstruct the first `target_count` images from their representations, after training on the other pairs.

    The attacker thus knows whatever all images share, such as a projection or a shared key, but no per-image key.

    Args:
        images: the NCHW uint8 originals.
        representations: what the server sees of each image, as NCHW uint8: ciphertext, features or thumbnails.
        spec: the cipher of `representations`, or None for thumbnails.
        target_count: the number of images to score. At least 2 others must remain.
        step_count: the network's training steps. With 0, kernel ridge regression is the only model.

    Returns:
        The result of the method with the highest PSNR.
    """
    originals, public_images = np.split(images, [target_count])
    targets, public_representations = np.split(representations, [target_count])
    candidates = {}
    if spec is None:
        candidates["interpolation"] = resize_images(targets, images.shape[-1])
    if spec is None or spec.is_features:
        vector_size = min(representations.shape[-1], _MAX_VECTOR_SIZE)
        vectors, public_vectors = np.split(create_thumbnails(representations, vector_size), [target_count])
        candidates |= reconstruct_from_vectors(vectors, public_vectors, public_images, step_count=step_count)
    else:
        candidates["ciphertext"] = targets
        candidates |= reconstruct_from_tiles(targets, public_images, spec, step_count=step_count)
        if spec.key_scope is not KeyScope.IMAGE:
            known_pairs = public_images[:_KNOWN_PAIR_COUNT], public_representations[:_KNOWN_PAIR_COUNT]
            candidates["known plaintext"] = decrypt_with_pairs(*known_pairs, targets, find_scheme(spec.scheme).halves)

    method = max(candidates, key=lambda name: compute_mean_psnr(originals, candidates[name]))
    return Leakage(compute_equivalent_resolution(originals, candidates[method]), candidates[method], method)
