"""No verdict rests on matches that an attacker gets without information about the image."""

import numpy as np
import pytest
from helpers import STORED, make_smooth_image
from hypothesis import given, settings
from hypothesis import strategies as st
from volume_helpers import draw_phantom

from monai_ppe import Cipher
from monai_ppe.audit.attack_result import REGION_LIMIT
from monai_ppe.audit.scores import DETAIL_LIMIT, compute_detail, compute_detail_limit, score_reconstruction
from monai_ppe.audit.shifted_copies import (
    compute_unique_match_rate,
    encrypt_with_shifted_copies,
    get_shifted_copy_limits,
    solve_with_shifted_copies,
)
from monai_ppe.jigsaw.adjacency_metrics import compare_adjacencies
from monai_ppe.jigsaw.solver import build_bag

PUBLIC_KEY = STORED / "v1/public-test-secret.json"


def draw_low_contrast_slice(size=96):
    values = draw_phantom(shape=(1, size, size), noise=2).values
    return ((values + 1000) / 2000 * 255).astype(np.uint8)


def test_chained_edge_tiles_of_low_contrast_ct_do_not_reach_the_limit():
    image = draw_low_contrast_slice()
    cipher = Cipher(PUBLIC_KEY)
    spec = cipher.describe(1, 96, 1)
    solution = solve_with_shifted_copies(encrypt_with_shifted_copies(image, cipher, spec, 1), spec)
    adjacencies = compare_adjacencies(image, solution, 2, spec.visible_bits)
    assert adjacencies.nc > get_shifted_copy_limits(spec).nc
    assert adjacencies.corrected_nc < 0.1


def test_ciphertext_with_few_distinct_tiles_scores_near_zero():
    image = np.random.default_rng(0).choice(np.uint8([100, 104, 108]), (1, 96, 96))
    ciphertext = Cipher(PUBLIC_KEY, visible_bits=8).scramble(image[None])[0]
    scores = score_reconstruction(image, ciphertext, np.zeros_like(image), 2).scores
    assert scores.nc > 0.5
    assert scores.corrected_nc < 0.05
    assert scores.region < REGION_LIMIT < scores.lc * image.size


def test_repeated_pairs_do_not_count_as_unique_matches():
    image = np.tile(np.uint8([0, 50, 100, 150, 200, 250]), (1, 96, 16))
    cipher = Cipher(PUBLIC_KEY)
    rate = compute_unique_match_rate(image, cipher, cipher.describe(1, 96, 1))
    assert rate.raw == 1
    assert rate.corrected < 0.01


def test_exact_reconstruction_of_a_symmetric_image_has_a_corrected_nc_of_1():
    half = make_smooth_image(0)[..., :32]
    image = np.concatenate([half, half[..., ::-1]], -1)
    assert compare_adjacencies(image, image, 4).corrected_nc == pytest.approx(1)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 63))
def test_correction_leaves_the_nc_of_distinct_tiles_unchanged(seed, shift):
    image = make_smooth_image(seed)
    adjacencies = compare_adjacencies(image, np.roll(image, shift // 8 * 8, -1), 8)
    assert adjacencies.nc - 0.02 <= adjacencies.corrected_nc <= adjacencies.nc


def test_solver_input_is_equal_for_plaintext_and_ciphertext():
    image = make_smooth_image(0)
    ciphertext = Cipher(PUBLIC_KEY, visible_bits=8).scramble(image[None])[0]
    assert all(np.array_equal(*pair) for pair in zip(build_bag(image, 2), build_bag(ciphertext, 2)))


def test_detail_that_other_patients_share_does_not_reach_the_limit():
    shared = make_smooth_image(0, grain=2) // 2
    original, *decoys = (shared + make_smooth_image(seed) // 4 for seed in range(1, 6))
    mean_image = np.zeros_like(shared)
    generic_detail = compute_detail(original, shared, mean_image)
    assert DETAIL_LIMIT < generic_detail < compute_detail_limit(generic_detail, shared, decoys, mean_image)
    exact_detail = compute_detail(original, original, mean_image)
    assert exact_detail > compute_detail_limit(exact_detail, original, decoys, mean_image)
