"""`predict` and `export --like` with a model of the scheme `features`."""

import shutil

import numpy as np
import pytest
from conftest import create_seeded_key
from encoder_helpers import write_tiny_encoder
from feature_export_helpers import SIZE, write_feature_export
from helpers import make_noise_image, read_csv, run_bundle, run_cli, run_cli_expecting_error, save_image
from PIL import Image

from monai_ppe.core.manifest import Export


@pytest.fixture(scope="module")
def directory(tmp_path_factory, inline_workers):
    """A directory with a key, a source, its export, and a run that trained and inferred on it."""
    directory = tmp_path_factory.mktemp("trained")
    write_feature_export(directory, create_seeded_key(directory / "keys/k"))
    run_bundle("feature", "train", directory / "out", directory / "run", epochs=3)
    run_bundle("feature", "inference", directory / "out", directory / "run")
    return directory


def get_predict_arguments(directory, source, output_path, key=None):
    key = key or directory / "keys/k"
    return "predict", source, "--model", directory / "run/model.pt", "--key-file", key, "--out", output_path


def test_predict_matches_the_servers_inference_under_features(directory, tmp_path):
    run_cli(*get_predict_arguments(directory, directory / "source/test", tmp_path / "a.csv"))
    actual = {row["id"]: float(row["probability_dark"]) for row in read_csv(tmp_path / "a.csv")}
    expected = {row["id"]: float(row["probability_1"]) for row in read_csv(directory / "run/predictions.csv")}
    assert len(actual) == 8 and actual == pytest.approx(expected, abs=1e-2)  # a value may be rounded the other way


def test_misfit_is_marked_and_saliency_covers_plaintext(directory, tmp_path):
    save_image(tmp_path / "new/noise.png", make_noise_image(0, (SIZE, SIZE), spread=200))
    shutil.copy(min(directory.glob("source/train/*/*.png")), tmp_path / "new/typical.png")
    run_cli(*get_predict_arguments(directory, tmp_path / "new", tmp_path / "a.csv"), "--explain", tmp_path / "why")
    noise_row, typical_row = read_csv(tmp_path / "a.csv")
    assert "unlike" in noise_row["warning"] and not typical_row["warning"]

    (path,) = (tmp_path / "why").glob("typical*")
    plaintext, overlay = np.hsplit(np.asarray(Image.open(path)).astype(int), 2)
    assert plaintext.mean() == pytest.approx(np.mean(Image.open(tmp_path / "new/typical.png")), abs=2)
    is_highlighted = (overlay != plaintext).any(axis=2)
    assert is_highlighted.any() and not is_highlighted.all()


def test_predict_rejects_other_weights_and_lost_projection(directory, tmp_path):
    key = shutil.copy(directory / "keys/k", tmp_path)
    arguments = (directory, directory / "source/test", tmp_path / "a.csv")
    assert "from a backup" in run_cli_expecting_error(*get_predict_arguments(*arguments, key))
    other_encoder = write_tiny_encoder(tmp_path, seed=1)
    assert "SHA-256" in run_cli_expecting_error(*get_predict_arguments(*arguments), "--encoder", other_encoder)
    assert not (tmp_path / "a.csv").exists()


def test_export_like_checkpoint_reuses_its_projection(directory, tmp_path):
    options = ("--key-file", directory / "keys/k", "--like", directory / "run/model.pt", "--keep-text")
    run_cli("export", directory / "source/test/dark", tmp_path / "new", *options)
    assert len(Export(tmp_path / "new").ids) == 4
    assert set(Export(tmp_path / "new").ids) < set(Export(directory / "out").ids)
