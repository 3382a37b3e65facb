"""The learned attacker that scores every representation."""

import cv2
import numpy as np
import pytest

from monai_ppe import Cipher
from monai_ppe.audit.equivalent_resolution import create_thumbnails
from monai_ppe.audit.representation_leakage import measure_leakage
from monai_ppe.core.cipher_spec import CipherSpec

FEATURES_SPEC = CipherSpec.for_features(size=32, channels=1, preprocessing_version=1)


@pytest.fixture(scope="module")
def images():
    coarse_images = np.random.default_rng(0).integers(40, 215, (120, 4, 4), np.uint8)
    return np.stack([cv2.resize(image, (32, 32), interpolation=cv2.INTER_CUBIC)[None] for image in coarse_images])


def test_permuted_thumbnail_is_reconstructed_and_noise_is_not(images):
    rng = np.random.default_rng(0)
    permuted = create_thumbnails(images, 4).reshape(-1, 16)[:, rng.permutation(16)].reshape(-1, 1, 4, 4)
    noise = rng.integers(256, size=permuted.shape, dtype=np.uint8)
    assert measure_leakage(images, permuted, FEATURES_SPEC, target_count=8, step_count=5).quality.thumbnail_size >= 4
    assert measure_leakage(images, noise, FEATURES_SPEC, target_count=8, step_count=5).quality.thumbnail_size <= 2


def test_thumbnail_scores_at_least_its_own_size(images):
    leakage = measure_leakage(images[:6], create_thumbnails(images[:6], 8), target_count=4, step_count=0)
    assert leakage.quality.thumbnail_size == 8


@pytest.mark.parametrize(("scheme", "is_recovered"), [("etc-gray", True), ("tiles", False)])
def test_only_a_shared_key_is_learned_from_pairs(images, key, scheme, is_recovered):
    cipher = Cipher(key, scheme)
    spec = cipher.describe(1, 32, 1)
    leakage = measure_leakage(images[:6], cipher.scramble(images[:6]), spec, target_count=2, step_count=0)
    assert (leakage.quality.thumbnail_size > 4) == is_recovered
