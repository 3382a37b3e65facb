"""Inference for the text detector's two networks. tools/text_finder defines the same layers in torch to train them."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.text.convolution import LANE_COUNT, Layer, run_layers

WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
PROPOSAL_KEY_PREFIX = "scout"  # of the arrays in WEIGHTS_PATH
REFINEMENT_KEY_PREFIX = "judge"
OUTPUT_COUNT = 4  # for each cell
CELL_SIZE = 8  # pixels; the total stride of both networks
MAX_GLYPH_HEIGHT = 30  # pixels, in training


class Network(NamedTuple):
    layers: tuple[Layer, ...]
    negative_slope: float  # of the first activation; -1 gives light and dark text the same features

    def compute_outputs(self, crop: np.ndarray) -> np.ndarray:
        """Return the outputs, of shape (rows, columns, OUTPUT_COUNT), for the cells of a crop from `View.crop`."""
        return run_layers(crop, self.layers, self.negative_slope)[1:-1, 1:-1, :OUTPUT_COUNT]


@cache
def load_proposal_network(plane_count: int) -> Network:
    """Fast enough to run on every pixel, with high recall and low precision.

    A cell's outputs are a logit for horizontal text, one for text at any angle, and cos and sin of twice its angle.
    """
    return Network(_load_layers(PROPOSAL_KEY_PREFIX, plane_count), negative_slope=-1)


@cache
def load_refinement_network(plane_count: int) -> Network:
    """Ten times the cost per pixel, so it runs only on proposed regions. It detects nearly horizontal text.

    A cell's outputs are the logits of its four quadrants.
    """
    return Network(_load_layers(REFINEMENT_KEY_PREFIX, plane_count), negative_slope=0)


@cache
def load_inverted_refinement_network(plane_count: int) -> Network:
    """The refinement network applied to 255 - image, in which the maximum and minimum planes are swapped."""
    network = load_refinement_network(plane_count)
    first, *others = network.layers
    inverted_first = first._replace(weights=-first.weights[:, :, :, ::-1].copy())
    return network._replace(layers=(inverted_first, *others))


def _load_layers(key_prefix: str, plane_count: int) -> tuple[Layer, ...]:
    layers = []
    with np.load(WEIGHTS_PATH) as arrays:
        layer_count = sum(key.startswith(key_prefix) for key in arrays) // 2
        for index in range(layer_count):
            weights = arrays[f"{key_prefix}.{index}.weight"]
            if index == 0 and plane_count == 1:  # in grayscale, the maximum and minimum planes are equal
                weights = weights.sum(axis=2, keepdims=True)
            layers.append(_pack_layer(weights, arrays[f"{key_prefix}.{index}.bias"]))
    return tuple(layers)


def _pack_layer(weights: np.ndarray, bias: np.ndarray) -> Layer:
    """Group the output channels into vectors of LANE_COUNT, the layout that `Layer` has."""
    kernel_size, _, input_count, output_count = weights.shape
    padding = -output_count % LANE_COUNT
    weights = np.pad(weights, [(0, 0), (0, 0), (0, 0), (0, padding)])
    grouped = np.moveaxis(weights.reshape(kernel_size, kernel_size, input_count, -1, LANE_COUNT), 3, 0)
    bias = np.pad(bias, (0, padding)).reshape(-1, LANE_COUNT)
    stride = max(1, kernel_size - 2)  # each window extends one pixel into its neighbors
    return Layer(np.ascontiguousarray(grouped, np.float32), bias.astype(np.float32), stride)
