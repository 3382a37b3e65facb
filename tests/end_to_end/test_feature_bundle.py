"""The bundle `feature_classification`, from an export to linked predictions."""

import numpy as np
import onnxruntime
import pytest
import torch
from bundle_helpers import check_published_bundle
from conftest import create_seeded_key
from feature_export_helpers import export_features, write_feature_export
from helpers import get_config_paths, read_csv, read_json, run_bundle, run_cli
from monai.bundle import ckpt_export, onnx_export

from monai_ppe import PPEError, load_model
from monai_ppe.core.manifest import Export
from monai_ppe.server.data.exports import Exports


@pytest.fixture(scope="module")
def directory(tmp_path_factory, inline_workers):
    """Contains the key `a.key`, the export `out` and the training run `run`."""
    directory = tmp_path_factory.mktemp("features")
    write_feature_export(directory, create_seeded_key(directory / "a.key"))
    run_bundle("feature", "train", directory / "out", directory / "run", epochs=5, learning_rate=0.01)
    return directory


@pytest.fixture(scope="module")
def refitted_export(directory):
    """The same images under another projection."""
    (encoder_file,) = directory.glob("*.safetensors")
    export_features(directory / "source", directory / "refitted", directory / "a.key", "--encoder", encoder_file)
    return directory / "refitted"


def test_model_evaluates_infers_and_links(directory, tmp_path):
    run_bundle("feature", "evaluate", directory / "out", directory / "run")
    run_bundle("feature", "inference", directory / "out", directory / "run")
    metrics = read_json(directory / "run/metrics.json")
    assert metrics["auc"] > 0.9
    assert metrics["histogram_baseline"] is None
    assert "The server has no pixels" in (directory / "run/metrics.html").read_text()
    run_cli("link", directory / "run/predictions.csv", "--key-file", directory / "a.key", "--out", tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert np.mean([row["prediction"] == row["label"] for row in rows]) == metrics["accuracy"]


def test_checkpoint_names_the_projection_and_not_the_encoder(directory):
    stored = torch.load(directory / "run/model.pt", weights_only=True)
    assert stored["data"]["cipher"]["projection"] == Export(directory / "out").manifest.cipher.projection
    (encoder_file,) = directory.glob("*.safetensors")
    assert encoder_file.stem.encode() not in (directory / "run/model.pt").read_bytes()


def test_published_bundle_works_with_the_bundle_api(directory, tmp_path):
    check_published_bundle("feature", directory / "out", directory / "run", tmp_path)


def test_torchscript_and_onnx_give_the_same_logits(directory, tmp_path):
    vectors = next(Exports(directory / "out").dataset("test").iter_pixel_batches()).float()
    arguments = {
        "ckpt_file": str(directory / "run/model.pt"),
        "config_file": get_config_paths("feature", "inference"),
        "input_shape": list(vectors.shape),
    }
    ckpt_export("network_def", str(tmp_path / "model.ts"), **arguments)
    onnx_export("network_def", str(tmp_path / "model.onnx"), **arguments)
    expected = load_model(directory / "run/model.pt")(vectors).detach()
    assert torch.allclose(torch.jit.load(tmp_path / "model.ts")(vectors), expected, atol=1e-4)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert np.allclose(session.run(None, {session.get_inputs()[0].name: vectors.numpy()})[0], expected, atol=1e-3)


def test_two_projections_cannot_be_pooled_evaluated_or_fine_tuned(directory, refitted_export, tmp_path):
    checkpoint = str(directory / "run/model.pt")
    with pytest.raises(PPEError, match="two projections cannot be compared"):
        run_bundle("feature", "train", f"{directory / 'out'},{refitted_export}", tmp_path)
    with pytest.raises(PPEError, match="two projections cannot be compared"):
        run_bundle("feature", "evaluate", refitted_export, tmp_path, checkpoint=checkpoint)
    with pytest.raises(PPEError, match="another projection"):
        run_bundle("feature", "train", refitted_export, tmp_path, finetune_from=checkpoint)


@pytest.mark.parametrize("bundle", ["tilenet", "efficientnet", "convmixer"])
def test_image_bundles_reject_features(bundle, directory, tmp_path):
    with pytest.raises(PPEError, match="use feature_classification"):
        run_bundle(bundle, "train", directory / "out", tmp_path)


def test_feature_bundle_rejects_tiles_and_image_augmentation(directory, make_export, tmp_path):
    with pytest.raises(PPEError, match="needs the scheme features, not tiles"):
        run_bundle("feature", "train", make_export(), tmp_path)
    with pytest.raises(PPEError, match="augmentation block needs images"):
        run_bundle("feature", "train", directory / "out", tmp_path, augmentation="block")
