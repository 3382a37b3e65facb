"""Each attack on features breaks its positive control, and fails where there is nothing to find."""

import numpy as np
import pytest
from encoder_helpers import make_random_images
from scipy.stats import ortho_group

from monai_ppe.audit.attacks.membership_inference import BAND_NORMS, MOMENTS, locate_known_images
from monai_ppe.audit.attacks.name_guessing import compute_signature_costs
from monai_ppe.audit.attacks.point_cloud import PointCloud
from monai_ppe.audit.equivalent_resolution import compute_mean_psnr
from monai_ppe.audit.features.known_projection import attack_control, compute_mean_image

QUERY_COUNT = 40
ROW_COUNT = 400


def locate_rotated_rows(public, export, labels):
    """Return each method's success rate. The queries are the export's first rows."""
    boundaries = [4, 8]
    rotated = PointCloud.from_vectors(export @ ortho_group.rvs(export.shape[1], random_state=0), labels, boundaries)
    own_labels = np.concatenate([labels[:QUERY_COUNT], labels])
    own = PointCloud.from_vectors(np.concatenate([export[:QUERY_COUNT], public]), own_labels, boundaries)
    rows = locate_known_images(own.select_rows(np.s_[:QUERY_COUNT]), own.select_rows(np.s_[QUERY_COUNT:]), rotated)
    return {name: np.mean(found == np.arange(QUERY_COUNT)) for name, found in rows.items()}


def test_every_method_breaks_a_rotation_without_whitening():
    rng = np.random.default_rng(0)
    labels = np.eye(5)[np.arange(ROW_COUNT) % 5]
    class_means = rng.normal(size=(5, 12))
    deviations = 0.6 ** np.arange(12)
    public, export = ((rng.exponential(size=(ROW_COUNT, 12)) + labels @ class_means) * deviations for _ in range(2))
    rates = locate_rotated_rows(public, export, labels)
    assert min(rates.pop(BAND_NORMS), rates.pop("Clusters")) >= 0.2  # the weakest methods; chance is 0.0025
    assert min(rates.values()) >= 0.5, rates


def test_moments_do_not_align_isotropic_gaussian_rows():
    public, export = np.random.default_rng(0).normal(size=(2, ROW_COUNT, 12))
    assert locate_rotated_rows(public, export, np.zeros((ROW_COUNT, 0)))[MOMENTS] <= 0.1


def test_both_reconstruction_attacks_break_rotated_thumbnails():
    images = make_random_images(60)
    baseline = compute_mean_psnr(images[:2], compute_mean_image(images[2:]))
    for reconstructions in attack_control(images, target_count=2, thumbnail_size=4).values():
        assert compute_mean_psnr(images[:2], reconstructions) > baseline + 10


@pytest.mark.parametrize(("signature_scale", "min_count", "max_count"), [(1, 19, 20), (0, 0, 4)])
def test_name_is_identified_only_if_it_changes_the_features(signature_scale, min_count, max_count):
    rng = np.random.default_rng(0)
    signatures = signature_scale * rng.normal(size=(20, 40))
    offsets = signatures[:, None] + 0.1 * rng.normal(size=(20, 4, 40))
    costs = compute_signature_costs(signatures + rng.normal(size=(20, 40)), offsets, rng.normal(size=(200, 40)))
    assert min_count <= (costs.argmin(1) == np.arange(20)).sum() <= max_count
