"""Every bundle on an export of volumes with different depths."""

import json
import shutil
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
import torch
from conftest import create_seeded_key
from helpers import STORED, get_config_paths, read_csv, read_json, run_bundle, run_cli
from monai.bundle import load, onnx_export, verify_net_in_out
from sklearn.metrics import roc_auc_score
from volume_export_helpers import write_volume_export

from monai_ppe import Exports, PPEError, load_model
from monai_ppe.core.manifest import Manifest
from monai_ppe.server.data.padding import pad_volumes
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.training.handlers.checkpoint import CheckpointHandler
from monai_ppe.server.training.network_setup import prepare_network

SETTINGS = {
    "tilenet": {"width": 2, "epochs": 6, "val_interval": 3, "learning_rate": 0.01},
    "efficientnet": {
        "pretrained": False,
        "model_name": "test_efficientnet",
        "layout_size": 16,
        "epochs": 6,
        "val_interval": 6,
        "learning_rate": 0.005,
    },
    "feature": {"width": 4, "epochs": 6, "val_interval": 3, "learning_rate": 0.02},
}


class Run(NamedTuple):
    export: object
    directory: object
    model: Classifier
    lesion_indices: dict


@pytest.fixture(scope="module")
def get_run(tmp_path_factory):
    """A factory that trains each bundle once."""
    root = tmp_path_factory.mktemp("volumes")
    key = create_seeded_key(root / "a.key")
    runs = {}

    def train_bundle(bundle):
        if bundle not in runs:
            export = root / f"{bundle}-export"
            lesion_indices = write_volume_export(export, key, "features" if bundle == "feature" else "tiles")
            directory = run_bundle(bundle, "train", export, root / bundle, **SETTINGS[bundle])
            runs[bundle] = Run(export, directory, load_model(directory / "model.pt"), lesion_indices)
        return runs[bundle]

    return train_bundle


def read_test_volumes(run):
    return {item["id"]: item["image"] for item in Exports(run.export).dataset("test")}


@pytest.mark.parametrize("bundle", SETTINGS)
def test_bundle_learns_from_volume_labels_and_locates_the_lesion(bundle, get_run):
    run = get_run(bundle)
    run_bundle(bundle, "evaluate", run.export, run.directory)
    metrics = read_json(run.directory / "metrics.json")
    assert metrics["auc"] > 0.9
    baseline = metrics["histogram_baseline"]
    assert baseline is None if metrics["scheme"] == "features" else baseline["auc"] > 0.9
    for volume_id, volume in read_test_volumes(run).items():
        weights = run.model.compute_slice_weights(volume)
        assert weights.shape == (volume.shape[-1], 2) and np.allclose(weights.sum(0), 1)
        if volume_id in run.lesion_indices:
            assert weights[:, 1].argmax() == run.lesion_indices[volume_id]


def test_multi_label_training_learns_each_finding(get_run, tmp_path):
    export = shutil.copytree(get_run("feature").export, tmp_path / "export")
    datalist = read_json(export / "datalist.json")
    for entry in chain(*datalist.values()):
        entry["label"] = [1 - entry["label"], entry["label"]]
    (export / "datalist.json").write_text(json.dumps(datalist))
    replace(Manifest.read(export), multi_label=True).write(export)
    run_bundle("feature", "train", export, tmp_path / "run", **SETTINGS["feature"])
    model = load_model(tmp_path / "run/model.pt")
    items = list(Exports(export).dataset("test"))
    probabilities = [list(model.classify(item["image"]).values()) for item in items]
    assert model.spec.multi_label
    assert min(roc_auc_score(np.stack([item["label"] for item in items]), probabilities, average=None)) > 0.9


def test_batched_inference_matches_classify(get_run, tmp_path):
    run = get_run("tilenet")
    run_bundle("tilenet", "inference", run.export, tmp_path, checkpoint=str(run.directory / "model.pt"), cache_gb=0)
    actual = {row["id"]: float(row["probability_lesion"]) for row in read_csv(tmp_path / "predictions.csv")}
    expected = {volume_id: run.model.classify(volume)["lesion"] for volume_id, volume in read_test_volumes(run).items()}
    assert actual == pytest.approx(expected, abs=1e-4)


def test_out_of_distribution_detector_ignores_padding_and_flags_other_volumes(get_run):
    run = get_run("tilenet")
    volume = next(iter(read_test_volumes(run).values())).numpy()
    assert not run.model.ood_detector.is_out_of_distribution(np.pad(volume, [(0, 0)] * 3 + [(20, 20)]))
    assert run.model.ood_detector.is_out_of_distribution(volume // 3)


def test_resumed_uncached_run_ends_with_the_same_weights(get_run, tmp_path, monkeypatch):
    run = get_run("feature")
    with monkeypatch.context() as patch, pytest.raises(Exception, match="run"):
        patch.setattr(CheckpointHandler, "_save_results", lambda self: 1 / 0)
        run_bundle("feature", "train", run.export, tmp_path, **SETTINGS["feature"])
    assert (tmp_path / "last.pt").exists()
    run_bundle("feature", "train", run.export, tmp_path, cache_gb=0, **SETTINGS["feature"])
    torch.testing.assert_close(load_model(tmp_path / "model.pt").state_dict(), run.model.state_dict(), rtol=0, atol=0)


def test_fine_tuning_keeps_the_attention_only_for_the_same_classes(get_run):
    run = get_run("tilenet")
    checkpoint = str(run.directory / "model.pt")
    for classes in (run.model.spec.classes, ["a", "b", "c"]):
        spec = replace(run.model.spec, classes=classes, class_tags=[])
        child = prepare_network(Classifier(spec=spec, **run.model.network_config), "cpu", checkpoint)
        assert torch.equal(child.get_image_network().scale, run.model.get_image_network().scale)
        assert child.body.attention.correction.weight.any() == (len(classes) == 2)
    with pytest.raises(PPEError, match="was trained on volumes"):
        run_bundle("tilenet", "train", STORED / "v3/export", run.directory / "tuned", finetune_from=checkpoint)


def test_model_rejects_other_windows_and_2d_images(get_run, key, tmp_path):
    checkpoint = str(get_run("tilenet").directory / "model.pt")
    write_volume_export(tmp_path / "lung", key, windows="-600,1500")
    for export, message in ((tmp_path / "lung", "windows -600,1500, not 40,400"), (STORED / "v3/export", "2-D images")):
        with pytest.raises(PPEError, match=message):
            run_bundle("tilenet", "inference", export, tmp_path, checkpoint=checkpoint)


def test_published_bundle_loads_and_exports_with_a_dynamic_depth(get_run, tmp_path):
    run = get_run("feature")
    root = tmp_path / "published"
    run_cli("bundle", "feature_classification", root, "--model", run.directory / "model.pt")
    volumes = pad_volumes(list(read_test_volumes(run).values())).float()
    expected = run.model(volumes).detach()
    assert torch.equal(load("published", bundle_dir=tmp_path, device="cpu")(volumes), expected)
    configs = root / "configs"
    verify_net_in_out(
        "network_def", str(configs / "metadata.json"), str(configs / "inference.json"), bundle_root=str(root)
    )

    onnx_export(
        "network_def",
        str(tmp_path / "model.onnx"),
        ckpt_file=str(run.directory / "models/model.pt"),
        config_file=get_config_paths("feature", "inference"),
        input_shape=[*volumes.shape[:-1], 16],
        converter_kwargs={"input_names": ["images"], "dynamic_axes": {"images": {4: "depth"}}},
    )
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"images": volumes.numpy()})
    assert np.allclose(logits, expected, atol=1e-3)
