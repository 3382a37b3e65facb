"""The jigsaw self-check before an export."""

import re

import numpy as np
import pytest
from helpers import make_noise_image, make_smooth_image, run_export, save_image
from volume_helpers import draw_phantom

from monai_ppe import generate_key


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_self_check_detects_single_solvable_image(source, output_directory, key, monkeypatch):
    """The self-check backs up the approved settings, so bypass those to allow solvable tiles."""
    monkeypatch.setattr("monai_ppe.core.cipher_spec.find_unapproved_reason", lambda **settings: None)
    for seed in range(30):
        save_image(source / f"{seed}.png", make_noise_image(seed, (64, 64)))
    options = ("--size", 64, "--keep-text", "--block-size", 8)
    assert "Self-check passed" in run_export(source, output_directory.with_name("noise"), key, *options)
    save_image(source / "thumbnail.png", make_smooth_image(0, 32)[0])
    assert "the worst is thumbnail.png" in run_export(source, output_directory, key, *options, status=1)
    assert not output_directory.exists()


def test_self_check_passes_repeated_tiles_with_equal_scores_under_two_keys(source, tmp_path, inline_workers):
    for seed in range(9):
        values = draw_phantom(seed, shape=(1, 64, 64), noise=2).values[0]
        save_image(source / f"{seed}.png", ((values + 1000) / 2000 * 255).astype(np.uint8))
    messages = []
    for name in ("first", "second"):
        generate_key(tmp_path / f"keys/{name}.key")
        output = run_export(source, tmp_path / name, tmp_path / f"keys/{name}.key", "--size", 64, "--keep-text")
        messages.append(re.search("Self-check passed.*", output)[0])
    assert messages[0] == messages[1]
