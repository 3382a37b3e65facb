"""Zones preserve coarse position, which a network can learn and `predict --explain` can localize."""

import cv2
import numpy as np
import pytest
from conftest import create_seeded_key
from helpers import read_json, run_bundle, run_export, save_image

from monai_ppe import Cipher, load_model
from monai_ppe.workflows.predict.explain import compute_evidence_map, explain_image

SIZE = 112
ZONE_SIZE = SIZE // 7


def make_lesion_image(seed, laterality):
    """Return a noisy texture with one bright disk, and the disk's column and row."""
    rng = np.random.default_rng(seed)
    image = cv2.GaussianBlur(rng.normal(100, 40, (SIZE, SIZE)), (0, 0), 2)
    column = int(rng.integers(18, 46))
    center = column if laterality == "left" else SIZE - 1 - column, int(rng.integers(36, 76))
    cv2.circle(image, center, 5, 170, -1)
    return (image + rng.normal(0, 3, image.shape)).clip(0, 255).astype(np.uint8), center


@pytest.fixture(scope="module")
def train_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sides")
    seeds = iter(range(1000))
    for split, count in (("train", 48), ("val", 8), ("test", 40)):
        for laterality in ("left", "right"):
            for index in range(count):
                save_image(
                    directory / f"source/{split}/{laterality}/{index}.png",
                    make_lesion_image(next(seeds), laterality)[0],
                )
    create_seeded_key(directory / "a.key")

    def train_with_zones(zones):
        export_directory = directory / f"export-{zones}"
        run_directory = directory / f"run-{zones}"
        if not run_directory.exists():
            options = "--size", SIZE, "--zones", zones, "--public-data", "--classes", "left,right"
            run_export(directory / "source", export_directory, directory / "a.key", *options)
            run_bundle("tilenet", "train", export_directory, run_directory, epochs=8, width=16)
            run_bundle("tilenet", "evaluate", export_directory, run_directory)
        return run_directory

    return train_with_zones


def test_laterality_is_learnable_only_with_zones(train_model):
    assert read_json(train_model(7) / "metrics.json")["auc"] > 0.95
    assert abs(read_json(train_model(1) / "metrics.json")["auc"] - 0.5) < 0.25  # 4 standard errors


def test_evidence_map_peaks_at_the_lesion(train_model, key):
    model = load_model(train_model(7) / "model.pt")
    cipher = Cipher.from_spec(key, model.spec.cipher)
    hit_count = 0
    for seed in range(5):
        class_index = seed % 2
        image, center = make_lesion_image(2000 + seed, model.spec.classes[class_index])
        evidence = compute_evidence_map(model, cipher, image[None], class_index)
        row, column = np.unravel_index(evidence.argmax(), evidence.shape)
        hit_count += np.hypot(column - center[0], row - center[1]) < ZONE_SIZE / 2
    assert hit_count >= 4

    original, overlay = np.split(explain_image(model, cipher, image[None], class_index).astype(int), 2, axis=2)
    assert (original[0] == original[2]).all()
    redness = overlay[0] - overlay[2]
    assert redness[4 * row, 4 * column] > 10 + 3 * np.median(redness)
