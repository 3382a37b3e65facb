"""Avoids oneDNN's slow gradient for a depthwise kernel wider than its input, which a small layout leads to."""

import torch
from torch import nn
from torch.nn import functional as F


class ExplicitPaddingConv(nn.Conv2d):
    """`nn.Conv2d` that pads an input narrower than its kernel in a separate step, in training on a CPU."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.training and input.is_cpu and input.shape[-1] < self.kernel_size[1]:
            rows, columns = int(self.padding[0]), int(self.padding[1])
            padded = F.pad(input, [columns, columns, rows, rows])
            return F.conv2d(padded, self.weight, self.bias, self.stride, [0, 0], self.dilation, self.groups)
        return self._conv_forward(input, self.weight, self.bias)


def use_explicit_padding(network: nn.Module) -> None:
    """Convert each grouped convolution of `network` to `ExplicitPaddingConv`, in place. The state dict is unchanged."""
    for module in network.modules():
        is_grouped = type(module) is nn.Conv2d and module.groups > 1
        if is_grouped and module.padding_mode == "zeros" and not isinstance(module.padding, str):
            module.__class__ = ExplicitPaddingConv
