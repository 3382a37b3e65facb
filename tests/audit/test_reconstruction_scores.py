"""The metrics that score a reconstruction."""

import numpy as np
import pytest
from helpers import STORED, make_noise_image, make_phantom, make_smooth_image

from monai_ppe import Cipher
from monai_ppe.audit.equivalent_resolution import compute_equivalent_resolution, reduce_resolution
from monai_ppe.audit.scores import score_reconstruction
from monai_ppe.core.blocks import apply_orientation

PUBLIC_KEY = STORED / "v1/public-test-secret.json"


def compute_scores(original, reconstruction, block_size, **options):
    return score_reconstruction(original, reconstruction, np.zeros_like(original), block_size, **options).scores


@pytest.mark.parametrize("size", [4, 14, 28])
def test_equivalent_resolution_of_a_thumbnail_equals_its_size(size):
    originals = np.stack([make_phantom(seed, 96)[None] for seed in range(3)])
    thumbnails = np.stack([reduce_resolution(original, size) for original in originals])
    assert compute_equivalent_resolution(originals, thumbnails).thumbnail_size == size


def test_scores_ignore_masked_bits():
    noisy_image = make_noise_image(0, (3, 64, 64))
    smooth_image = make_smooth_image(0, channels=3)
    assert compute_scores(noisy_image, noisy_image & 0xF0, 2, visible_bits=4).nc == 1
    assert compute_scores(smooth_image, smooth_image & 0xF0, 2, visible_bits=4).detail > 0.99


def test_scores_are_invariant_to_global_orientation_and_negation():
    image = make_smooth_image(0)
    assert compute_scores(image, ~apply_orientation(image, 5), 8)[:5] == pytest.approx((1, 1, 1, 1, 1), abs=1e-3)


def test_jigsaw_scores_exclude_flat_tiles():
    image = make_smooth_image(0)
    image[:, 16:] = 0
    ciphertext = Cipher(PUBLIC_KEY, block_size=4).encrypt(image[None]).pixels[0]
    scores = compute_scores(image, ciphertext, 4)
    assert max(scores.nc, scores.dc, scores.lc) < 0.06
