"""The text detector's networks in torch, and conversion to and from the arrays that the package ships."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from monai_ppe.owner.images.text.network import OUTPUT_COUNT, PROPOSAL_KEY_PREFIX, REFINEMENT_KEY_PREFIX

# Output channels, kernel size and stride of each convolution. Inference computes 16 channels at a time.
PROPOSAL_LAYERS = ((16, 6, 4), (16, 4, 2), (16, 3, 1), (32, 3, 1))
REFINEMENT_LAYERS = ((16, 4, 2), (32, 4, 2), (48, 4, 2), (48, 3, 1), (48, 3, 1), (48, 3, 1))
_FIRST_LAYER_GAIN = 0.25


class Network(nn.Module):
    """A fully convolutional network with 4 outputs for each cell of 8 x 8 pixels.

    The first layer has zero-mean filters and a square root activation, so it is invariant to brightness and has low
    sensitivity to contrast. A `negative_slope` of -1 also makes it invariant to inversion.
    """

    def __init__(self, key_prefix: str, layers: tuple[tuple[int, int, int], ...], negative_slope: float) -> None:
        super().__init__()
        self.key_prefix = key_prefix
        self.negative_slope = negative_slope
        input_count, kernel_size, stride = layers[0]
        self.first = nn.Conv2d(2, input_count, kernel_size, stride, bias=False)
        self.body = nn.Sequential()
        for output_count, kernel_size, stride in layers[1:]:
            convolution = nn.Conv2d(input_count, output_count, kernel_size, stride, padding=1, bias=False)
            self.body.append(nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU()))
            input_count = output_count
        self.head = nn.Conv2d(input_count, OUTPUT_COUNT, 1)
        nn.init.constant_(self.head.bias, -3)

    def compute_first_filters(self) -> Tensor:
        weight = self.first.weight
        return (weight - weight.mean(dim=(2, 3), keepdim=True)) * _FIRST_LAYER_GAIN

    def extract_edges(self, planes: Tensor) -> Tensor:
        padded = functional.pad(planes - 128, (1, 1, 1, 1), mode="replicate")
        padded = padded.contiguous(memory_format=torch.channels_last)
        edges = functional.conv2d(padded, self.compute_first_filters(), stride=self.first.stride)
        return torch.sqrt(functional.leaky_relu(edges, self.negative_slope) + 1) - 1

    def forward(self, planes: Tensor) -> Tensor:
        return self.head(self.body(self.extract_edges(planes))).float()

    @torch.no_grad()
    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return each layer's weights as (rows, columns, inputs, outputs) and its bias, with batch norm folded in."""
        self.eval()
        fused = [nn.utils.fuse_conv_bn_eval(convolution, norm) for convolution, norm, _ in self.body]
        layers = [(self.compute_first_filters(), torch.zeros(self.first.out_channels))]
        layers += [(layer.weight, layer.bias) for layer in (*fused, self.head)]
        arrays = {}
        for index, (weight, bias) in enumerate(layers):
            arrays[f"{self.key_prefix}.{index}.weight"] = weight.permute(2, 3, 1, 0).cpu().numpy()
            arrays[f"{self.key_prefix}.{index}.bias"] = bias.detach().cpu().numpy()
        return arrays

    @torch.no_grad()
    def import_arrays(self, arrays: Mapping[str, np.ndarray], planes: Tensor) -> None:
        """Initialize from exported arrays, unfolding batch norm with the statistics of the batch `planes`.

        A wider layer keeps its random extra channels. Their outgoing weights are zero, so the function is unchanged.
        """
        self.first.weight.copy_(self._read_layer(arrays, 0)[0] / _FIRST_LAYER_GAIN)
        features = self.extract_edges(planes)
        for index, block in enumerate(self.body, start=1):
            convolution, norm, _ = block
            weight, bias = self._read_layer(arrays, index)
            output_count, input_count = weight.shape[:2]
            convolution.weight[:output_count] = 0
            convolution.weight[:output_count, :input_count] = weight
            deviation, mean = torch.std_mean(convolution(features)[:, :output_count], dim=(0, 2, 3))
            norm.weight[:output_count] = deviation
            norm.bias[:output_count] = mean + bias
            convolution.weight /= convolution.weight.flatten(1).norm(dim=1).view(-1, 1, 1, 1)
            features = block(features)
        weight, bias = self._read_layer(arrays, len(self.body) + 1)
        self.head.weight.zero_()
        self.head.weight[:, : weight.shape[1]] = weight  # a head with one output is broadcast to all of them
        self.head.bias.copy_(bias)

    def _read_layer(self, arrays: Mapping[str, np.ndarray], index: int) -> tuple[Tensor, Tensor]:
        weight = torch.from_numpy(arrays[f"{self.key_prefix}.{index}.weight"]).permute(3, 2, 0, 1)
        bias = torch.from_numpy(arrays[f"{self.key_prefix}.{index}.bias"])
        return weight.to(self.head.bias.device), bias.to(self.head.bias.device)


def create_proposal_network() -> Network:
    return Network(PROPOSAL_KEY_PREFIX, PROPOSAL_LAYERS, negative_slope=-1)


def create_refinement_network() -> Network:
    return Network(REFINEMENT_KEY_PREFIX, REFINEMENT_LAYERS, negative_slope=0)
