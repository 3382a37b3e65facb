"""The EfficientNet and ConvMixer bundles on `tiles` exports."""

from dataclasses import replace
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import STORED, get_config_paths, read_csv, read_json, run_bundle, run_cli
from monai.bundle import onnx_export

from monai_ppe import Exports, PPEError, load_model
from monai_ppe.server.data.augmentation import BatchAugmentation
from monai_ppe.server.data.tiles import layout
from monai_ppe.server.models.auto_settings import resolve_auto_settings
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.training.network_setup import prepare_network
from monai_ppe.server.training.prepare_batch import get_feature_extractor

ZONED_SPEC = Exports(STORED / "v3/export").spec
UNZONED_SPEC = replace(ZONED_SPEC, cipher=replace(ZONED_SPEC.cipher, zones=1))
CONVMIXER = {"dim": 8, "depth": 1, "kernel_size": 3}
RUNS = {
    "efficientnet": (2, {"pretrained": False, "model_name": "test_efficientnet", "epochs": 3, "batch_size": 8}),
    "convmixer": (1, CONVMIXER | {"epochs": 4, "batch_size": 8, "learning_rate": 0.02}),
}


@pytest.fixture(scope="module", params=RUNS)
def trained(request, make_export):
    """A bundle's name, its export and run directories, and the number of layouts that training computed."""
    zones, settings = RUNS[request.param]
    data = make_export("tiles", "--zones", zones)
    with mock.patch.object(layout, "compute_tile_statistics", wraps=layout.compute_tile_statistics) as spy:
        run = run_bundle(request.param, "train", data, make_export.directory / request.param, **settings)
    layout_count = sum(len(call.args[0]) for call in spy.call_args_list if not call.args[0].is_meta)
    return request.param, data, run, layout_count


def test_training_computes_each_layout_once_and_learns(trained):
    bundle, data, run, layout_count = trained
    assert layout_count == sum(len(Exports(data).dataset(split)) for split in ("training", "validation"))
    run_bundle(bundle, "evaluate", data, run)
    assert read_json(run / "metrics.json")["auc"] > 0.85


def test_predictions_and_explanations_are_independent_of_the_key(trained, make_export, key, tmp_path):
    _, _, run, _ = trained
    source = make_export.directory / "source/rough/rough0.png"
    results = []
    for name, key_file in (("own", make_export.directory / "a.key"), ("other", key)):
        outputs = "--out", tmp_path / f"{name}.csv", "--explain", tmp_path / name
        run_cli("predict", source, "--model", run / "model.pt", "--key-file", key_file, *outputs)
        (row,) = read_csv(tmp_path / f"{name}.csv")
        (explanation,) = (tmp_path / name).glob("*.png")
        results.append(([value for column, value in row.items() if "probability" in column], explanation.read_bytes()))
    assert results[0][0] and results[0] == results[1]


def test_onnx_and_torchscript_give_the_same_logits(trained, tmp_path):
    bundle, data, run, _ = trained
    model = load_model(run / "model.pt")
    images = next(Exports(data).dataset("test").iter_pixel_batches()).float()
    onnx_export(
        "network_def",
        str(tmp_path / "model.onnx"),
        ckpt_file=str(run / "models/model.pt"),
        config_file=get_config_paths(bundle, "inference"),
        input_shape=list(images.shape),
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    expected = model(images).detach()
    assert np.allclose(logits, expected, atol=1e-3)
    assert torch.allclose(torch.jit.script(model)(images), expected, atol=1e-4)


def test_fine_tuning_keeps_the_standardization_and_replaces_the_head(trained):
    _, _, run, _ = trained
    parent = load_model(run / "model.pt")
    spec = replace(parent.spec, classes=["a", "b", "c"], class_tags=[])
    child = prepare_network(Classifier(spec=spec, **parent.network_config), "cpu", str(run / "model.pt"))
    assert torch.equal(child.body.scale, parent.body.scale) and (child.body.scale != 1).any()
    assert child.eval()(torch.zeros(1, *spec.image_shape)).shape == (1, 3)


@pytest.mark.parametrize(("model_name", "expected"), [("test_efficientnet", 32), ("test_vit", 160)])
def test_a_timm_model_with_a_fixed_input_size_gets_that_size(model_name, expected):
    settings = resolve_auto_settings("timm", UNZONED_SPEC, {"model_name": model_name, "layout_size": "auto"})
    assert settings["layout_size"] == expected


@pytest.mark.parametrize(("patch_size", "expected"), [(None, (8, 64)), (14, (14, 70))])
def test_convmixer_layout_size_is_a_multiple_of_its_patch_size(patch_size, expected):
    settings = resolve_auto_settings("convmixer", ZONED_SPEC, {"patch_size": patch_size})
    assert (settings["patch_size"], settings["layout_size"]) == expected


def test_the_permutation_matrix_is_the_default_only_without_a_layout():
    plain_spec = Exports(None).spec
    settings = CONVMIXER | {"permutation": "auto", "layout_size": "auto"}
    assert resolve_auto_settings("convmixer", plain_spec, settings) == CONVMIXER | {"permutation": True}
    assert resolve_auto_settings("convmixer", ZONED_SPEC, settings)["permutation"] is False


@pytest.mark.parametrize(("name", "message"), [("conventional", "needs one key"), ("affine", "with zones")])
def test_an_augmentation_that_would_corrupt_the_layout_is_rejected(name, message):
    with pytest.raises(PPEError, match=f"augmentation {name} .*{message}"):
        get_feature_extractor(Classifier("convmixer", UNZONED_SPEC, **CONVMIXER), BatchAugmentation(name, UNZONED_SPEC))
