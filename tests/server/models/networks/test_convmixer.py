import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from timm.models.convmixer import ConvMixer

from monai_ppe import PermutedConvMixer
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.networks.registry import get_implied_settings
from monai_ppe.server.models.networks.weight_transfer import copy_weights


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("h", "d", "k", "m", "classes"), [(512, 16, 9, 16, 10), (1024, 20, 9, 14, 1000), (8, 1, 3, 32, 2)]
)
def test_parameter_count_matches_eq_19(h, d, k, m, classes):
    with torch.device("meta"):
        count = count_parameters(PermutedConvMixer(h, d, k, m, 224, classes))
    assert count == h * (d * (k**2 + h + 6) + 3 * m**2 + classes + 3) + classes + (224 // m) ** 4


def test_inverse_matrix_undoes_the_block_permutation():
    plain, permuted = ConvMixer(8, 2, 3, 4, num_classes=3).eval(), PermutedConvMixer(8, 2, 3, 4, 16, 3).eval()
    copy_weights(permuted, plain.state_dict(), keep_head=True)
    assert permuted.penalty() > 0
    images, order = torch.rand(2, 3, 16, 16), torch.randperm(16)
    shuffled = images.view(2, 3, 4, 4, 4, 4).transpose(3, 4).flatten(2, 3)[:, :, order]
    permuted.permutation.matrix.data = torch.eye(16)[order].T
    assert torch.allclose(
        permuted(shuffled.view(2, 3, 4, 4, 4, 4).transpose(3, 4).reshape(images.shape)), plain(images), atol=1e-5
    )
    assert permuted.penalty() == 0


@given(seed=st.integers(0, 99), kernel=st.integers(1, 9), rows=st.integers(1, 5), count=st.integers(2, 3))
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_gradients_match_timm(seed, kernel, rows, count):
    """Kernels may be even, and wider than the map."""
    torch.manual_seed(seed)
    expected = ConvMixer(4, 2, kernel, 2, num_classes=3).double()
    actual = PermutedConvMixer(4, 2, kernel, 2, (2 * rows, 6), 3, permutation=False).double()
    actual.load_state_dict(expected.state_dict())
    images = torch.rand(count, 3, 2 * rows, 6, dtype=torch.double)
    for network in (actual, expected):
        network(images).square().sum().backward()
    for own, other in zip(actual.parameters(), expected.parameters(), strict=True):
        assert torch.allclose(own.grad, other.grad, rtol=1e-6, atol=1e-9)


def test_activations_and_gradients_are_channels_last():
    """A layer that gets its input in one layout and its gradient in another takes ten times as long."""
    network = PermutedConvMixer(8, 2, 3, 4, 16, 3).to(memory_format=torch.channels_last)
    seen = []

    def record_layouts(layer, inputs, output):
        seen.append(output)
        output.register_hook(seen.append)

    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d) or layer is network.permutation:
            layer.register_forward_hook(record_layouts)
    network(torch.rand(2, 3, 16, 16).contiguous(memory_format=torch.channels_last)).square().sum().backward()
    assert len(seen) == 12
    assert all(tensor.is_contiguous(memory_format=torch.channels_last) for tensor in seen)


def test_training_mode_is_scriptable():
    network = PermutedConvMixer(8, 1, 3, 4, 16, 3)
    images = torch.rand(2, 3, 16, 16)
    assert torch.allclose(torch.jit.script(network)(images), network(images), atol=1e-6)


def test_pretrained_convmixer_gets_its_original_activation():
    for name in timm.list_pretrained("convmixer*"):
        with torch.device("meta"):
            expected = timm.create_model(name)
            implied = get_implied_settings("convmixer", DataSpec(), {"pretrained": name})
            actual = PermutedConvMixer(8, 1, 3, 4, 16, 2, **implied)
        assert type(actual.stem[1]) is type(expected.stem[1]), name
