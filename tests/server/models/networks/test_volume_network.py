from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from monai_ppe import PPEError
from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.server.data.padding import pad_volumes
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.classifier import Classifier

CIPHER = CipherSpec(
    scheme="tiles",
    block_size=2,
    visible_bits=5,
    key_scope=KeyScope.IMAGE,
    size=8,
    channels=1,
    preprocessing_version=1,
    depth="all",
)
CONVMIXER = {"dim": 4, "depth": 1, "kernel_size": 3, "layout_size": 8}


def create_model(network="zonenet2", cipher=CIPHER, **settings):
    """The attention's correction is random, so that positions and adjacent slices affect the output."""
    torch.manual_seed(0)
    model = Classifier(network, DataSpec(cipher=cipher), **(settings or {"width": 2}))
    torch.nn.init.normal_(model.body.attention.correction.weight)
    return model.eval()


def create_volume(depth, seed=0):
    return torch.randint(256, (1, 8, 8, depth), generator=torch.Generator().manual_seed(seed), dtype=torch.uint8)


@pytest.fixture(scope="module")
def model():
    return create_model()


@given(depth=st.integers(1, 9), other_depth=st.integers(1, 12), padding=st.tuples(st.integers(0, 4), st.integers(0, 4)))
def test_logits_are_independent_of_the_batch_and_of_encrypted_padding(model, depth, other_depth, padding):
    volume = create_volume(depth)
    black_slices = [create_volume(count, seed=1) % CIPHER.quantization_step for count in padding]
    padded = torch.cat([black_slices[0], volume, black_slices[1]], -1)
    batch = pad_volumes([create_volume(other_depth, seed=2), padded])
    expected = model(volume[None])[0]
    assert torch.allclose(model(batch)[1], expected, atol=1e-5)
    assert torch.allclose(model.forward_head(model.extract_features(batch))[1], expected, atol=1e-5)


def test_logits_depend_on_the_order_of_the_slices(model):
    volume = create_volume(6)[None]
    volume[..., 0] //= 4
    assert not torch.allclose(model(volume), model(volume.flip(-1)), atol=1e-4)


def test_black_volume_has_finite_logits_at_any_depth(model):
    assert torch.allclose(model(torch.zeros(1, 1, 8, 8, 1)), model(torch.zeros(1, 1, 8, 8, 5)), atol=1e-6)


def test_padding_has_no_slice_weight(model):
    weights = model.compute_slice_weights(F.pad(create_volume(3), (1, 2)))
    assert (weights > 0).all(1).tolist() == [False, True, True, True, False, False]


def test_chunks_bound_the_saved_activations_and_keep_the_gradient():
    model = create_model("convmixer", **CONVMIXER, patch_size=1)  # so that the activations dominate
    features = model.extract_features(create_volume(40)[None])

    def run_backward_pass(max_chunk_size):
        model.body.max_chunk_size = max_chunk_size
        saved_sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved_sizes.append(x.numel()) or x, lambda x: x):
            logits = model.forward_head(features)
        return sum(saved_sizes), torch.autograd.grad(logits[0, 0], list(model.parameters()))

    whole_size, expected_gradients = run_backward_pass(40)
    chunked_size, gradients = run_backward_pass(7)
    assert chunked_size < whole_size / 10
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("network", "settings"), [("zonenet2", {}), ("tilenet", {}), ("convmixer", CONVMIXER)])
def test_torchscript_gives_the_same_logits(network, settings):
    model = create_model(network, **settings)
    batch = pad_volumes([create_volume(2), create_volume(5)])
    assert torch.allclose(torch.jit.script(model)(batch), model(batch), atol=1e-5)


@pytest.mark.parametrize("volume", [create_volume(2)[..., 0], create_volume(0), create_volume(2).float()])
def test_classify_rejects_another_shape_or_dtype(model, volume):
    with pytest.raises(PPEError, match=r"uint8 volumes of shape \(1, 8, 8, D\)"):
        model.classify(volume)


@pytest.mark.parametrize(
    ("network", "changes", "width", "message"),
    [
        ("zonenet2", {"size": 2048}, 2, "limit for volumes is 1024"),
        ("zonenet2", {"size": 1024, "channels": 3, "depth": 1024}, 2, "input values for one volume"),
        ("tilenet", {"size": 512}, 1024, "for a volume of 1024 slices"),
    ],
)
def test_resource_limits_cover_the_whole_volume(network, changes, width, message):
    with pytest.raises(PPEError, match=message):
        create_model(network, replace(CIPHER, **changes), width=width)
