"""Speed up an EfficientNet on a CPU: oneDNN runs each convolution, batch norm and SiLU as one operation."""

import copy
from itertools import pairwise

import torch
from timm.layers import BatchNormAct2d, Conv2dSame, pad_same
from timm.models import EfficientNet
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights


def fuse_for_cpu[Network: nn.Module](network: Network) -> Network:
    """Return a copy of `network` that is faster and has no gradients, or `network` itself if nothing can be fused."""
    has_efficientnet = any(isinstance(module, EfficientNet) for module in network.modules())
    if not has_efficientnet or not torch.backends.mkldnn.is_available():
        return network
    network = copy.deepcopy(network)
    for parent in list(network.modules()):
        # An EfficientNet registers each batch norm directly after its convolution, which other models need not do.
        for (convolution_name, convolution), (norm_name, norm) in pairwise(list(parent.named_children())):
            if type(convolution) in (nn.Conv2d, Conv2dSame) and isinstance(norm, BatchNormAct2d):
                has_silu = isinstance(norm.act, nn.SiLU)
                setattr(parent, convolution_name, _FusedConvolution(convolution, norm, has_silu))  # type: ignore[arg-type]
                setattr(parent, norm_name, nn.Identity() if has_silu else norm.act)
    return network


class _FusedConvolution(nn.Module):
    """Calls the oneDNN operators that `torch.compile` emits, without its need for a C++ compiler."""

    def __init__(self, convolution: nn.Conv2d, norm: BatchNormAct2d, has_silu: bool) -> None:
        super().__init__()
        self._weight, self._bias = fuse_conv_bn_weights(
            convolution.weight, convolution.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        self._geometry = (convolution.padding, convolution.stride, convolution.dilation, convolution.groups)
        self._same_padding = None
        if isinstance(convolution, Conv2dSame):
            self._same_padding = (convolution.kernel_size, convolution.stride, convolution.dilation)
        self._activation = "swish" if has_silu else "none"
        self._packed_weight: torch.Tensor | None = None

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if self._same_padding:
            inputs = pad_same(inputs, *self._same_padding)
        if self._packed_weight is None:  # the best layout depends on the input's shape
            self._packed_weight = torch.ops.mkldnn._reorder_convolution_weight(
                self._weight, *self._geometry, inputs.shape
            )
        return torch.ops.mkldnn._convolution_pointwise(
            inputs, self._packed_weight, self._bias, *self._geometry, self._activation, [], ""
        )
