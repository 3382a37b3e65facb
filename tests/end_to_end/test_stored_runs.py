"""The keys, exports and checkpoints that releases stored still work."""

import shutil

import pytest
import torch
from helpers import (
    STORED,
    get_config_paths,
    make_noise_image,
    read_csv,
    read_json,
    run_bundle,
    run_cli,
)
from monai.bundle import ckpt_export

from monai_ppe import PPEError, load_model


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_stored_files_still_open(tmp_path, version):
    """A key, export, index and checkpoints, as releases stored them. Never regenerate these."""
    stored = shutil.copytree(STORED / version, shutil.copytree(STORED / "v1", tmp_path / "all"), dirs_exist_ok=True)
    key = stored / "public-test-secret.json"
    assert "Decrypted 8" in run_cli("decrypt", stored / "export", tmp_path / "plain", "--key-file", key)
    run_bundle("tilenet", "inference", stored / "export", tmp_path, checkpoint=str(stored / "model.pt"))
    for actual, expected in zip(
        read_csv(tmp_path / "predictions.csv"), read_csv(stored / "predictions.csv"), strict=True
    ):
        assert float(actual["probability_1"]) == pytest.approx(float(expected["probability_1"]), abs=1e-4)
    run_cli("link", stored / "predictions.csv", "--key-file", key, "--out", tmp_path / "a.csv")
    assert [row["label"] for row in read_csv(tmp_path / "a.csv")] == ["rough", "smooth"]


def test_stored_files_with_zones_and_masked_bits_still_open(tmp_path):
    """Export 2, index 3 and checkpoint 3. Never regenerate these."""
    stored = shutil.copytree(STORED / "v3", tmp_path / "stored")
    key = shutil.copy(STORED / "v1/public-test-secret.json", stored)
    assert "Decrypted 8" in run_cli("decrypt", stored / "export", tmp_path / "plain", "--key-file", key)
    run_bundle("tilenet", "inference", stored / "export", tmp_path, checkpoint=str(stored / "model.pt"))
    for actual, expected in zip(
        read_csv(tmp_path / "predictions.csv"), read_csv(stored / "predictions.csv"), strict=True
    ):
        assert float(actual["probability_opacity"]) == pytest.approx(float(expected["probability_opacity"]), abs=1e-3)
    run_cli("link", stored / "predictions.csv", "--key-file", key, "--out", tmp_path / "a.csv")
    assert [row["label"] for row in read_csv(tmp_path / "a.csv")] == ["clear", "opacity"]
    run_cli("ledger", "--key-file", key, "--out", tmp_path / "ledger.html")
    assert "Not recovered, by the quick audit" in (tmp_path / "ledger.html").read_text()


def test_stored_zonenet2_predictions_are_unchanged(tmp_path):
    """Never regenerate it."""
    run_bundle("tilenet", "inference", STORED / "v3/export", tmp_path, checkpoint=str(STORED / "v3/zonenet2.pt"))
    stored = read_csv(STORED / "v3/zonenet2.csv")
    for actual, expected in zip(read_csv(tmp_path / "predictions.csv"), stored, strict=True):
        assert float(actual["probability_opacity"]) == pytest.approx(float(expected["probability_opacity"]), abs=1e-3)


@pytest.mark.parametrize(("file", "network"), [("model.pt", "zonenet"), ("zonenet2.pt", "zonenet2")])
def test_fine_tuning_keeps_the_zonenet_version(tmp_path, file, network):
    start = STORED / "v3" / file
    settings = {"width": load_model(start).network_config["width"], "epochs": 1, "learning_rate": 1e-9}
    run_bundle("tilenet", "train", STORED / "v3/export", tmp_path, finetune_from=str(start), **settings)
    tuned = load_model(tmp_path / "model.pt")
    assert tuned.network_config["network"] == network
    assert torch.allclose(tuned.body.zone_member.head.weight, load_model(start).body.zone_member.head.weight)


def test_interrupted_zonenet1_run_resumes(tmp_path):
    before = torch.load(shutil.copy(STORED / "v3/last.pt", tmp_path), weights_only=True)["history"]
    run_bundle("tilenet", "train", STORED / "v3/export", tmp_path, epochs=3, width=1)
    history = read_json(tmp_path / "history.json")
    assert len(history) == 3 and history[:2] == before


def test_interrupted_format_1_run_resumes(tmp_path):
    before = torch.load(shutil.copy(STORED / "v1/last.pt", tmp_path), weights_only=True)["history"]
    run_bundle("tilenet", "train learned_tiles", STORED / "v1/export", tmp_path, epochs=3, width=2)
    history = read_json(tmp_path / "history.json")
    assert len(history) == 3 and history[:2] == before


def test_stored_tilenet_fine_tunes_with_the_overlay_that_the_error_names(tmp_path):
    old = STORED / "v2/model.pt"
    settings = {"finetune_from": str(old), "epochs": 1, "width": 2, "learning_rate": 1e-9}
    with pytest.raises(PPEError, match="add the overlay learned_tiles.yaml"):
        run_bundle("tilenet", "train", STORED / "v1/export", tmp_path, **settings)
    run_bundle("tilenet", "train learned_tiles", STORED / "v1/export", tmp_path, **settings)
    tuned = load_model(tmp_path / "model.pt")
    assert torch.allclose(tuned.body.local.weight, load_model(old).body.local.weight, atol=1e-6)


def test_format_2_calibration_is_exported_or_the_export_is_rejected(tmp_path):
    old = STORED / "v2/model.pt"
    image = torch.tensor(make_noise_image(0))[None, None].float()
    shared = {"config_file": get_config_paths("tilenet", "inference"), "ckpt_file": str(old)}
    for name, arguments in {
        "whole": {},
        "as-documented": {"key_in_ckpt": "model", "output_dir": str(old.parent)},
    }.items():
        ckpt_export("network_def", str(tmp_path / f"{name}.ts"), **shared, **arguments)
        assert torch.allclose(torch.jit.load(tmp_path / f"{name}.ts")(image), load_model(old)(image), atol=1e-5)
    with pytest.raises(PPEError, match="omit --key_in_ckpt"):
        ckpt_export("network_def", str(tmp_path / "bare.ts"), key_in_ckpt="model", **shared)


@pytest.mark.parametrize("name", ["last.pt", "parent.pt"])
def test_resuming_and_fine_tuning_reject_a_flipped_bit(tmp_path, name):
    content = bytearray((STORED / "v3/last.pt").read_bytes())
    content[content.index(load_model(STORED / "v3/last.pt").offsets.numpy().tobytes())] ^= 1
    (tmp_path / name).write_bytes(content)
    overrides = {"finetune_from": str(tmp_path / name)} if name == "parent.pt" else {}
    with pytest.raises(PPEError, match=f"{name} is damaged"):
        run_bundle("tilenet", "train", STORED / "v3/export", tmp_path, epochs=3, width=1, **overrides)
    assert not (tmp_path / "model.pt").exists()


def test_resuming_rejects_optimizer_state_of_another_shape(tmp_path):
    checkpoint = torch.load(STORED / "v3/last.pt", weights_only=True)
    checkpoint["optimizer"]["state"][0]["exp_avg"] = torch.zeros(1)
    torch.save(checkpoint, tmp_path / "last.pt")
    with pytest.raises(PPEError, match="exp_avg of parameter 0"):
        run_bundle("tilenet", "train", STORED / "v3/export", tmp_path, epochs=3, width=1)


def test_resuming_keeps_the_seen_images_of_the_parent_model(tmp_path):
    checkpoint = torch.load(STORED / "v3/last.pt", weights_only=True)
    parent_image_id = "0" * 32
    torch.save(checkpoint | {"seen_ids": f"{parent_image_id} {checkpoint['seen_ids']}"}, tmp_path / "last.pt")
    run_bundle("tilenet", "train", STORED / "v3/export", tmp_path, epochs=3, width=1)
    assert parent_image_id in load_model(tmp_path / "model.pt").seen_ids


def test_stored_key_counter_and_index_of_format_4_still_open(tmp_path):
    """Key 2, index 4 and preprocessing 3, with two tasks that have the same class names. Never regenerate these."""
    stored = shutil.copytree(STORED / "v4", tmp_path / "stored")
    key = stored / "public-test-secret.json"
    assert "Decrypted 6" in run_cli("decrypt", stored / "export", tmp_path / "source", "--key-file", key)
    run_cli("link", stored / "predictions.csv", "--key-file", key, "--out", tmp_path / "a.csv")
    assert "".join(row["label"] for row in read_csv(tmp_path / "a.csv")) == "ynynyn"
    assert "holds 6" in run_cli("export", tmp_path / "source", tmp_path / "new", "--key-file", key, "--size", 32)
    assert read_json(stored / "public-test-secret.json.generation")["number"] == 3


@pytest.mark.parametrize(
    ("name", "export"), [("features", "v5/features"), ("volumes", "v5/volumes"), ("layout", "v3/export")]
)
def test_stored_checkpoint_of_format_4_gives_its_stored_predictions(tmp_path, name, export):
    """Export 3 and checkpoint 4. Never regenerate these."""
    run_bundle("tilenet", "inference", STORED / export, tmp_path, checkpoint=str(STORED / f"v5/{name}.pt"))
    expected = read_probabilities(STORED / f"v5/{name}.csv")
    assert read_probabilities(tmp_path / "predictions.csv") == pytest.approx(expected, abs=1e-3)


def test_stored_projection_and_volumes_still_open(tmp_path, inline_workers):
    """Projection 1, and the ids and keystreams of volumes. Never regenerate these."""
    stored = shutil.copytree(STORED / "v5", tmp_path / "stored")
    key_option = ("--key-file", stored / "public-test-secret.json")
    assert "Decrypted 6" in run_cli("decrypt", stored / "volumes", tmp_path / "plain", *key_option)
    model_options = ("--model", stored / "features.pt", "--encoder", stored / "test_efficientnet.safetensors")
    run_cli("predict", stored / "source", *model_options, *key_option, "--out", tmp_path / "a.csv")
    expected = read_probabilities(stored / "features.csv")
    assert read_probabilities(tmp_path / "a.csv") == pytest.approx(expected, abs=0.01)


def read_probabilities(path):
    """Return the probability of the first class, by id."""
    rows = read_csv(path)
    column = next(name for name in rows[0] if name.startswith("probability_"))
    return {row["id"]: float(row[column]) for row in rows}
