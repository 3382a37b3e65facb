import copy

import pytest
import torch
from torch import nn

from monai_ppe.server.models.networks.explicit_padding import ExplicitPaddingConv, use_explicit_padding


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (2, 3), (5, 5)])
@pytest.mark.parametrize("bias", [False, True])
def test_outputs_and_gradients_equal_those_of_conv2d(shape, bias):
    torch.manual_seed(0)
    reference = nn.Sequential(
        nn.Conv2d(3, 4, 1, bias=bias),
        nn.Conv2d(4, 4, 3, padding=1, groups=4, bias=bias),
        nn.Conv2d(4, 4, 5, padding=2, groups=4, bias=bias),
        nn.Conv2d(4, 4, 3, padding="same", groups=4),
        nn.Conv2d(4, 4, 1, stride=2),
    )
    converted = copy.deepcopy(reference)
    use_explicit_padding(converted)
    assert [isinstance(layer, ExplicitPaddingConv) for layer in converted] == [False, True, True, False, False]
    inputs = torch.randn(2, 3, *shape)
    results = []
    for network in (reference, converted):
        outputs = network(inputs)
        results.append([outputs, *torch.autograd.grad(outputs.square().sum(), list(network.parameters()))])
    torch.testing.assert_close(*results)
