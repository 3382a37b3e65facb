"""A depthwise convolution with a fast backward pass on a CPU."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F


class DepthwiseConv(nn.Conv2d):
    """`nn.Conv2d` with one square kernel for each channel, and `padding="same"`.

    On a CPU, torch's weight gradient takes two to four times as long as this one.

    Args:
        channels: input and output channels.
        kernel_size: the height and width of the kernel.
    """

    def __init__(self, channels: int, kernel_size: int) -> None:
        super().__init__(channels, channels, kernel_size, groups=channels, padding="same")

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips only an `if` with this condition alone
            if self._should_use_custom_gradient(input):
                return _DepthwiseConvFunction.apply(input, self.weight, self.bias)
        return self._conv_forward(input, self.weight, self.bias)

    def _should_use_custom_gradient(self, inputs: torch.Tensor) -> bool:
        has_odd_kernel = self.kernel_size[0] % 2 == 1
        return self.training and has_odd_kernel and inputs.is_cpu and not torch.is_autocast_enabled("cpu")


class _DepthwiseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        context.save_for_backward(inputs, weight)
        return F.conv2d(inputs, weight, bias, padding="same", groups=len(weight))

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        inputs, weight = context.saved_tensors
        batch_size, channels, height, width = inputs.shape
        input_gradient = F.conv2d(gradient, weight.flip(2, 3), padding="same", groups=channels)

        # Each channel of each image is convolved with its own gradient, as a kernel.
        stacked_inputs = inputs.reshape(1, batch_size * channels, height, width)
        kernels = gradient.reshape(batch_size * channels, 1, height, width)
        per_image_gradient = F.conv2d(
            stacked_inputs, kernels, padding=weight.shape[-1] // 2, groups=batch_size * channels
        )
        weight_gradient = per_image_gradient.view(batch_size, *weight.shape).sum(0)
        return input_gradient, weight_gradient, gradient.sum((0, 2, 3))
