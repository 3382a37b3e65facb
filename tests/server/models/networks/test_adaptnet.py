import torch

from monai_ppe.server.models.networks.adaptnet import AdaptNet, PyramidNet, ShakeDropBlock


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def test_parameter_counts_match_the_paper():
    assert round(count_parameters(PyramidNet(10, 3)) / 1e6, 2) == 28.49
    assert round(count_parameters(AdaptNet(10, 3, 32, 4, shared=False)) / 1e6, 2) == 29.31


def test_shakedrop_scales_forward_and_backward_independently():
    block, x = ShakeDropBlock(1, 1, 1, drop_probability=1.0), torch.ones(500, 1, 1, 1, requires_grad=True)
    block.branch = torch.nn.Identity()
    out = block(x)
    out.sum().backward()
    assert out.min() < 0.1 and out.max() > 1.9 and 1 <= x.grad.min() < x.grad.max() <= 2
