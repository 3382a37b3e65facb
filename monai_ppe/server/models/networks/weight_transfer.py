"""Copies weights between networks, for fine-tuning."""

from collections.abc import Mapping

import torch
from torch import nn

from monai_ppe.core.errors import PPEError


def copy_weights(network: nn.Module, weights: Mapping[str, torch.Tensor], keep_head: bool) -> None:
    """Load another network's weights.

    Args:
        network: the destination.
        weights: the source's state dict. It may lack the permutation matrix.
        keep_head: if False, the output layers and the ensemble weights are not copied.

    Raises:
        PPEError: a tensor is missing, or has another shape.
    """
    layer_names = [name for name, module in network.named_modules() if isinstance(module, nn.Linear | nn.Conv2d)]
    head_names = [name for name in layer_names if name.endswith(".head")] or layer_names[-1:]  # ZoneNet has several
    head_prefixes = tuple(f"{name}." for name in head_names)
    for name, tensor in network.state_dict().items():
        is_dropped_head = not keep_head and (name.startswith(head_prefixes) or name == "shares")
        is_new_matrix = name.endswith(".matrix") and name not in weights
        if is_dropped_head or is_new_matrix:
            continue
        if name not in weights or weights[name].shape != tensor.shape:
            raise PPEError(
                f"The initial weights have no tensor {name} of shape {tuple(tensor.shape)}, so they belong to "
                "another network or image format; use the settings that they were trained with."
            )
        tensor.copy_(weights[name])
