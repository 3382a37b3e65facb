"""Each registered attack has a positive control: a cipher that it breaks."""

import numpy as np
import pytest
import torch
from helpers import make_phantom, make_smooth_image, run_export, save_image

from monai_ppe import Plan, Scheme, register_scheme
from monai_ppe.audit import attack_registry
from monai_ppe.audit.attack_result import run_attack
from monai_ppe.audit.sample import AuditSample
from monai_ppe.owner.cipher.schemes import SCHEMES

ATTACKS = {attack.name: attack for attack in attack_registry.ATTACKS}


@pytest.fixture
def make_sample(tmp_path, key):
    def export_images(images, *options):
        for index, image in enumerate(images):
            save_image(tmp_path / f"source/{index}.png", image.transpose(1, 2, 0).squeeze())
        run_export(tmp_path / "source", tmp_path / "out", key, "--size", len(images[0][0]), "--public-data", *options)
        return AuditSample(tmp_path / "out", key)

    return export_images


@pytest.mark.parametrize(
    ("attack_name", "scheme", "block_size", "channels", "metric", "min_score"),
    [
        ("Just looking", "plain", 8, 1, "ssim", 0.999),
        ("Jigsaw, one image", "tiles", 16, 1, "nc", 0.95),
        ("Jigsaw, many images", "etc-gray", 4, 1, "dc", 0.95),
        ("Jigsaw, many images", "etc", 8, 3, "nc", 0.95),
        ("Unshuffle, then jigsaw", "block-scramble", 16, 1, "nc", 0.95),
        ("Unshuffle, then jigsaw", "block-scramble", 8, 3, "nc", 0.95),
        ("Unshuffle, then jigsaw", "vit-enc", 8, 3, "nc", 0.95),
        ("Unshuffle, then jigsaw", "le", 4, 1, "detail", 0.6),
        ("FR, top bit", "pixel", 1, 3, "worst_detail", 0.5),
        ("FR, neighbours", "pixel", 1, 3, "detail", 0.8),
        ("Known plaintext", "ele", 4, 3, "ssim", 0.95),
        ("Known plaintext", "etc-gray", 8, 1, "ssim", 0.95),
        ("Learned jigsaw", "tiles", 8, 1, "nc", 0.8),
        ("Jigsaw with a moved copy", "tiles", 4, 1, "nc", 0.4),
        ("Learned jigsaw with a moved copy", "tiles", 4, 1, "nc", 0.4),
        ("ITN", "pixel", 1, 3, "detail", 0.6),
    ],
)
def test_attack_breaks_its_positive_control(
    make_sample, monkeypatch, attack_name, scheme, block_size, channels, metric, min_score
):
    monkeypatch.setattr(attack_registry, "TRAINING_STEPS", 100)
    torch.manual_seed(0)
    divisor = 2 if attack_name in ("ITN", "FR, top bit") else 1
    images = [make_smooth_image(seed, channels=channels) // divisor for seed in range(24)]
    sample = make_sample(images, "--scheme", scheme, "--block-size", block_size)
    result = run_attack(ATTACKS[attack_name], sample).to_dict()
    assert result["recovered"]
    assert result[metric] >= min_score


def test_overlap_attack_recovers_4_px_tiles_from_shifted_copies(make_sample):
    images = [make_phantom(seed, 96)[None] for seed in range(3)]
    sample = make_sample(images + [np.roll(image, (2, 2), (1, 2)) for image in images], "--block-size", 4)
    assert run_attack(ATTACKS["Overlapping copies"], sample).to_dict()["nc"] > 0.5
    assert run_attack(ATTACKS["Jigsaw, one image"], sample).to_dict()["nc"] < 0.15


def test_registered_scheme_can_be_exported_and_audited(make_sample, monkeypatch):
    def draw_plan(stream, shape):
        return Plan(stream.permutation(shape.blocks), np.zeros(shape.blocks, int), np.arange(shape.values)[None])

    monkeypatch.setattr("monai_ppe.owner.cipher.schemes.SCHEMES", dict(SCHEMES))
    register_scheme(Scheme("custom", 8, draw_plan))
    sample = make_sample([make_smooth_image(seed) for seed in range(4)], "--scheme", "custom")
    assert run_attack(ATTACKS["Jigsaw, many images"], sample).is_recovered
