"""Guess a burned-in name from features, as an attacker who knows the projection, the font and the position."""

from itertools import cycle, islice

import numpy as np

from monai_ppe.audit.attacks.name_guessing import (
    TextOrientation,
    burn_text,
    compute_signature_costs,
    generate_fixed_length_names,
    render_name,
)
from monai_ppe.audit.features.known_projection import to_vectors
from monai_ppe.audit.leaks import Leak
from monai_ppe.owner.features.feature_cipher import FeatureCipher
from monai_ppe.owner.images.preprocessing import prepare_image


def guess_names(
    targets: np.ndarray,
    backgrounds: np.ndarray,
    public_ciphertext: np.ndarray,
    cipher: FeatureCipher,
    *,
    redact_text: bool,
    candidate_count: int,
) -> Leak:
    """Burn a synthetic name into each target, encrypt it, and pick the name from a list.

    Args:
        targets: NCHW images, which the attacker does not have.
        backgrounds: a few other images, into which the attacker burns every candidate.
        public_ciphertext: the ciphertext of other images, for its mean and covariance.
    """
    size = targets.shape[-1]
    names = generate_fixed_length_names(candidate_count, np.random.default_rng(0))
    alpha_masks = [render_name(name, size, TextOrientation()) for name in names]

    def encrypt_with_names(images: np.ndarray, masks: list[np.ndarray]) -> np.ndarray:
        sources = map(burn_text, images, cycle(masks))
        plaintext = np.stack([prepare_image(source, size=size, redact_text=redact_text).pixels for source in sources])
        return to_vectors(cipher.scramble(plaintext))

    background_vectors = to_vectors(cipher.scramble(backgrounds))
    offsets = np.stack([encrypt_with_names(backgrounds, [mask]) - background_vectors for mask in alpha_masks])
    costs = compute_signature_costs(encrypt_with_names(targets, alpha_masks), offsets, to_vectors(public_ciphertext))
    true_indices = list(islice(cycle(range(candidate_count)), len(targets)))
    return Leak(int((costs.argmin(1) == true_indices).sum()), trials=len(targets), chance=1 / candidate_count)
