"""A trained checkpoint in evaluation, inference, export and a published bundle."""

import re
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    ROOT,
    STORED,
    get_config_paths,
    read_csv,
    read_json,
    run_bundle,
    run_cli,
)
from monai.bundle import ckpt_export, load, onnx_export
from monai.data import MetaTensor

from monai_ppe import PPEError, load_model
from monai_ppe.server.data.exports import Exports

NAMED = "--classes", "smooth,rough"


@pytest.fixture(scope="module")
def run_directory(make_export):
    """Not the bundle's default network, so that only the checkpoint can tell how to build it."""
    data = make_export("block-scramble", *NAMED)
    return run_bundle("convmixer", "train", data, make_export.directory / "run", dim=8, depth=1, epochs=3, batch_size=8)


@pytest.fixture(scope="module")
def images(make_export):
    return next(Exports(make_export("block-scramble", *NAMED)).dataset("test").iter_pixel_batches()).float()


def test_model_zoo_file_is_the_state_dict_of_the_same_model(run_directory, images):
    weights = torch.load(run_directory / "models/model.pt", weights_only=True)
    model = load_model(run_directory / "model.pt")
    assert weights.keys() == model.state_dict().keys()
    assert all(torch.equal(weights[name], tensor) for name, tensor in model.state_dict().items())
    assert model.temperature != 1
    assert torch.equal(load_model(run_directory / "models/model.pt")(images), model(images))


@pytest.mark.parametrize(
    "arguments",
    [{"ckpt_file": "model.pt"}, {"ckpt_file": "model.pt", "key_in_ckpt": "model"}, {"ckpt_file": "models/model.pt"}],
    ids=str,
)
def test_torchscript_is_calibrated_without_output_dir(run_directory, images, tmp_path, arguments):
    arguments = arguments | {"ckpt_file": str(run_directory / arguments["ckpt_file"])}
    ckpt_export(
        "network_def", str(tmp_path / "model.ts"), config_file=get_config_paths("convmixer", "inference"), **arguments
    )
    expected = load_model(run_directory / "model.pt")(images)
    assert torch.allclose(torch.jit.load(tmp_path / "model.ts")(images), expected, atol=1e-5)


def test_onnx_is_calibrated_without_output_dir(run_directory, images, tmp_path):
    onnx_export(
        "network_def",
        str(tmp_path / "model.onnx"),
        ckpt_file=str(run_directory / "models/model.pt"),
        config_file=get_config_paths("convmixer", "inference"),
        input_shape=list(images.shape),
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (logits,) = session.run(None, {session.get_inputs()[0].name: images.numpy()})
    assert np.allclose(logits, load_model(run_directory / "model.pt")(images).detach(), atol=1e-4)


def test_published_bundle_infers_and_exports_with_its_weights(run_directory, make_export, tmp_path):
    root = tmp_path / "bundle"
    run_cli("bundle", "convmixer_classification", root)
    shutil.copytree(run_directory / "models", root / "models")
    ckpt_export(config_file=str(root / "configs/inference.yaml"), bundle_root=str(root))
    assert (root / "models/model.ts").exists()
    run_bundle("convmixer", "inference", make_export("block-scramble", *NAMED), tmp_path / "out", bundle_root=str(root))
    assert len(read_csv(tmp_path / "out/predictions.csv")) == 6


def test_load_rejects_a_model_file_of_another_network(run_directory, tmp_path):
    run_cli("bundle", "convmixer_classification", tmp_path / "bundle")
    shutil.copytree(run_directory / "models", tmp_path / "bundle/other")
    with pytest.raises(PPEError, match="another network than the untrained default"):
        load("bundle", bundle_dir=tmp_path, model_file="other/model.pt")

    run_cli("bundle", "tilenet_classification", tmp_path / "published", "--model", STORED / "v3/zonenet2.pt")
    with pytest.raises(PPEError, match="another network than .*published"):
        load("published", bundle_dir=tmp_path, model_file=str(run_directory / "models/model.pt"))


def test_repeated_inference_keeps_the_previous_predictions(run_directory, make_export, tmp_path):
    data = make_export("block-scramble", *NAMED)
    run_bundle("convmixer", "inference", data, tmp_path, checkpoint=str(run_directory / "model.pt"))
    first = (tmp_path / "predictions.csv").read_bytes()
    run_bundle("convmixer", "inference", data, tmp_path, checkpoint=str(run_directory / "model.pt"), split="all")
    assert [path.read_bytes() for path in tmp_path.glob("predictions-*.csv")] == [first]
    unseen = {row["id"] for row in read_csv(tmp_path / "predictions.csv") if row["seen"] == "0"}
    assert unseen == set(Exports(data).dataset("test").ids)


def test_evaluation_excludes_seen_images(run_directory, make_export, tmp_path):
    data = make_export("block-scramble", *NAMED)
    run_bundle("convmixer", "evaluate", data, tmp_path, checkpoint=str(run_directory / "model.pt"), split="all")
    scores = read_json(tmp_path / "metrics.json")
    assert (scores["images"], scores["seen_images"]) == (6, 0)
    assert scores["positive_class"] is scores["sensitivity"] is None


def test_classify_rejects_another_cipher(run_directory, images):
    model = load_model(run_directory / "model.pt")
    own = model.spec.cipher.to_json()
    image = MetaTensor(images[0].byte(), meta={"ppe_cipher": own})
    assert list(model.classify(image).values()) == pytest.approx(model.compute_probabilities(model(images[:1]))[0])
    image.meta["ppe_cipher"] = own.replace("block-scramble", "etc-gray")
    with pytest.raises(PPEError, match="scheme etc-gray, not block-scramble"):
        model.classify(image)


def test_documented_custom_network_trains_and_links(make_export, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/server.md").read_text(), re.DOTALL)
    (tmp_path / "export").symlink_to(make_export())
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(example, {})
    run_cli("link", "mine.csv", "--key-file", make_export.directory / "a.key", "--out", "linked.csv")
    rows = read_csv(tmp_path / "linked.csv")
    assert len(rows) == 6 and all(row["prediction"] == row["label"] for row in rows)


@pytest.mark.parametrize("name", ["model.pt", "models/model.pt"])
def test_monai_export_rejects_a_flipped_bit(run_directory, tmp_path, name):
    content = bytearray((run_directory / name).read_bytes())
    content[content.index(load_model(run_directory / name).body.head.weight.detach().numpy().tobytes()) + 3] ^= 0x80
    (tmp_path / "model.pt").write_bytes(content)
    arguments = {"config_file": get_config_paths("convmixer", "inference"), "ckpt_file": str(tmp_path / "model.pt")}
    with pytest.raises(PPEError, match="fail their checksum"):
        ckpt_export("network_def", str(tmp_path / "model.ts"), **arguments)
