"""Positive controls that call an attack directly, without an export."""

import numpy as np
import pytest
import torch
from helpers import STORED, make_noise_image, make_smooth_image

from monai_ppe import Cipher
from monai_ppe.audit.attacks.approximate_overlaps import solve_with_adjacent_slices
from monai_ppe.audit.attacks.inverters import invert_by_gan
from monai_ppe.audit.attacks.learned_reconstruction import reconstruct_images
from monai_ppe.audit.attacks.refinement import refine_layout
from monai_ppe.audit.equivalent_resolution import compute_equivalent_resolution
from monai_ppe.audit.scores import score_reconstruction
from monai_ppe.audit.shifted_copies import compute_unique_match_rate
from monai_ppe.jigsaw.adjacency_metrics import compare_adjacencies
from monai_ppe.jigsaw.edge_costs import compute_gradient_costs
from monai_ppe.jigsaw.solver import Layout, extract_oriented_tiles

PUBLIC_KEY = STORED / "v1/public-test-secret.json"


def test_adjacent_slices_raise_nc_of_noisy_images():
    noisy_slices = [make_smooth_image(0, grain=3) + (make_noise_image(seed, (64, 64), 3) - 128.0) for seed in range(8)]
    slices = np.stack(noisy_slices).clip(0, 255).astype(np.uint8)
    ciphertexts = list(Cipher(PUBLIC_KEY, block_size=8).encrypt(slices).pixels)

    def compute_nc(slice_count):
        return compare_adjacencies(slices[0], solve_with_adjacent_slices(ciphertexts[:slice_count], 8), 8).nc

    multi_slice_nc = compute_nc(8)
    assert multi_slice_nc > 0.6
    assert multi_slice_nc > compute_nc(1) + 0.25


def test_refinement_restores_swapped_pieces():
    expected = np.arange(64).reshape(8, 8)
    swapped = expected.copy()
    swapped[[1, 3, 6], [1, 5, 2]] = expected[[3, 6, 1], [5, 2, 1]]
    costs = compute_gradient_costs(extract_oriented_tiles(make_smooth_image(0), 8))
    layout = Layout(swapped, np.zeros_like(swapped))
    refined = refine_layout(costs, layout, np.random.default_rng(0), iteration_count=2)
    assert np.array_equal(refined.piece_indices, expected)


@pytest.mark.parametrize(("zones", "limit"), [(1, 0.10), (4, 0.15)])
def test_low_bit_mask_keeps_unique_match_rate_below_limit(zones, limit):
    image = make_smooth_image(0, 112, channels=3, grain=3)

    def compute_rate(**settings):
        cipher = Cipher(PUBLIC_KEY, zones=zones, **settings)
        return compute_unique_match_rate(image, cipher, cipher.describe(3, 112, 1)).corrected

    assert compute_rate(visible_bits=8) > 0.5
    assert compute_rate() < limit


def test_zones_enable_learned_reconstruction_of_unseen_images():
    images = np.stack([make_smooth_image(seed, 32) for seed in range(40)])
    targets, public_images = np.split(images, [8])
    thumbnail_sizes = {}
    for zones in (1, 4):
        cipher = Cipher(PUBLIC_KEY, zones=zones)
        spec = cipher.describe(1, 32, 1)
        reconstructions = reconstruct_images(cipher.scramble(targets), public_images, spec, step_count=60)
        thumbnail_sizes[zones] = compute_equivalent_resolution(targets, reconstructions).thumbnail_size
    assert thumbnail_sizes[1] == 1
    assert thumbnail_sizes[4] >= 3


def test_gan_inverts_negation_inside_small_blocks():
    torch.manual_seed(0)
    plaintext = np.stack([make_smooth_image(seed, 48) for seed in range(40)])
    ciphertext = plaintext ^ np.tile(np.array([[0, 255], [255, 0]], np.uint8), (24, 24))
    reconstructions = invert_by_gan(ciphertext[:2], ciphertext[:20], plaintext[20:], 2, 100, np.random.default_rng(0))

    def compute_detail(image):
        return score_reconstruction(plaintext[0], image, np.zeros_like(image), None).scores.detail

    assert compute_detail(ciphertext[0]) < 0.2
    assert compute_detail(reconstructions[0]) > 0.5
