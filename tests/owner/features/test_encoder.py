import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from encoder_helpers import make_random_images, write_tiny_encoder

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.features.encoder import DEFAULT_ENCODER, load_encoder
from monai_ppe.owner.features.histograms import compute_histograms
from monai_ppe.owner.features.weights import EncoderDownloadError


@pytest.fixture(scope="module")
def weights_file(tmp_path_factory):
    return write_tiny_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.mark.parametrize("name", ["test_efficientnet", "tf_efficientnetv2_b0", "test_resnet", "test_vit"])
def test_encode_equals_the_differentiable_path(tmp_path, name):
    encoder = pickle.loads(pickle.dumps(load_encoder(write_tiny_encoder(tmp_path, name=name))))
    images = make_random_images(5, channels=3, size=20)
    raw_features = encoder.encode(images, zones=2)
    inputs = torch.tensor(images, dtype=torch.float32, requires_grad=True)
    expected = encoder.compute_features(inputs, zones=2)
    expected.sum().backward()

    assert raw_features.dtype == np.float32
    assert raw_features.shape == (5, sum(encoder.get_group_sizes(3, 20, 2)))
    np.testing.assert_allclose(raw_features, expected.detach(), rtol=1e-2, atol=1e-2)
    assert inputs.grad.isfinite().all() and inputs.grad.any()


def test_removing_the_grid_gives_the_features_of_one_zone(weights_file):
    encoder = load_encoder(weights_file)
    images = make_random_images(2)
    np.testing.assert_array_equal(encoder.remove_grid(encoder.encode(images, 2), 1, 16), encoder.encode(images, 1))


def test_loading_the_network_does_not_advance_the_random_generator(tmp_path):
    encoder = load_encoder(write_tiny_encoder(tmp_path))
    state = torch.get_rng_state()
    encoder.encode(make_random_images(1))
    assert torch.equal(state, torch.get_rng_state())


def test_histograms_are_normalized_and_invariant_to_tile_order_and_rotation():
    images = torch.tensor(make_random_images(2, channels=3), dtype=torch.float32)
    histograms = compute_histograms(images)
    torch.testing.assert_close(compute_histograms(images.roll(2, 3).rot90(1, (2, 3))), histograms)
    torch.testing.assert_close((histograms**4).sum(1), torch.full((2,), 4.0), atol=1e-2, rtol=0)
    assert not torch.allclose(histograms[0], histograms[1])


def test_config_json_names_the_model_of_a_file(weights_file, tmp_path):
    path = shutil.copy(weights_file, tmp_path / "model.safetensors")
    with pytest.raises(PPEError, match="names no timm model"):
        load_encoder(path)
    (tmp_path / "config.json").write_text(json.dumps({"architecture": "test_efficientnet"}))
    assert load_encoder(path).name == load_encoder(weights_file).name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_model", "neither a timm model"),
        ("resnet18.no_such_tag", "neither a timm model"),
        ("hf-hub:resnet18", "neither a timm model"),
        ("missing/resnet18.safetensors", "cannot be read"),
    ],
)
def test_invalid_reference_is_rejected(name, message):
    with pytest.raises(PPEError, match=message):
        load_encoder(name)


def test_failed_download_names_the_offline_remedy(monkeypatch):
    def raise_connection_error(*arguments):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", raise_connection_error)
    with pytest.raises(EncoderDownloadError, match=rf"no route.*as {DEFAULT_ENCODER}\.safetensors"):
        load_encoder()


def test_pickled_weights_are_rejected(tmp_path):
    path = tmp_path / "test_efficientnet.safetensors"
    torch.save({"conv_stem.weight": torch.zeros(1)}, path)
    with pytest.raises(PPEError, match="is not a safetensors file"):
        load_encoder(path)


def test_weights_of_another_model_are_rejected(weights_file, tmp_path):
    path = shutil.copy(weights_file, tmp_path / "test_vit.safetensors")
    with pytest.raises(PPEError, match=r"weights of test_vit.*is missing"):
        load_encoder(path).encode(make_random_images(1))


def test_weights_that_change_after_loading_are_rejected(tmp_path):
    encoder = load_encoder(write_tiny_encoder(tmp_path))
    write_tiny_encoder(tmp_path, seed=1)
    with pytest.raises(PPEError, match=f"expected {encoder.digest}"):
        encoder.encode(make_random_images(1))
