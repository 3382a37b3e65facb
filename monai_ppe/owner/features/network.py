"""The definition of the raw features: a frozen timm model's pooled stages, and histograms.

A change here or in `histograms` changes what stored projections mean, and needs a new `projection_file.FORMAT_VERSION`.
"""

import math
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch
from torch import nn
from torch.nn import functional

from monai_ppe.owner.features.histograms import compute_histograms

_STANDARD_INPUT_SIZE = 224
_MAX_UPSCALING = 4
_MAX_STAGE_COUNT = 4
_GRID_STAGE_COUNT = 2
_EPSILON = 1e-12  # keeps a standard deviation differentiable at zero


class EncoderNetwork(nn.Module):
    """Computes the raw features of images, differentiably.

    Args:
        model: a timm model without a classifier.
        input_size: the height and width to which images are resized.
    """

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, model: Any, input_size: int) -> None:
        super().__init__()
        self.model = model
        self.input_size = input_size
        self.register_buffer("mean", 255 * torch.tensor(model.pretrained_cfg["mean"]).view(1, -1, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(model.pretrained_cfg["std"]).view(1, -1, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, images: torch.Tensor, zones: int) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
        """Return the feature groups of float NCHW `images` in gray levels, and the feature maps of the stages."""
        last_layer, stages = self._run_model(self._normalize(images))
        pooled = []
        for stage in stages:
            mean = stage.mean((2, 3), keepdim=True)
            variance = (stage - mean).square().mean((2, 3))
            pooled += [mean.flatten(1), (variance + _EPSILON).sqrt()]
        grid = [last_layer[:, :0]]
        if zones > 1:
            grid = [functional.adaptive_avg_pool2d(stage, zones).flatten(1) for stage in stages[-_GRID_STAGE_COUNT:]]
        return [last_layer, torch.cat(pooled, 1), torch.cat(grid, 1), compute_histograms(images)], stages

    def encode(self, images: np.ndarray, zones: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the feature groups of uint8 `images`, and the feature map of the first stage that the grid pools."""
        # TF32 and autocast would make a GPU's features differ from a CPU's by more than the ciphertext's rounding.
        with (
            torch.inference_mode(),
            torch.autocast(self.mean.device.type, enabled=False),
            torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
        ):
            groups, stages = self(torch.tensor(images, device=self.mean.device).float(), zones)
        return [group.cpu().numpy() for group in groups], stages[-_GRID_STAGE_COUNT:][0].cpu().numpy()

    def _normalize(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[2:] != (self.input_size, self.input_size):
            images = functional.interpolate(images, self.input_size, mode="bicubic").clamp(0, 255)
        return ((images - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)

    def _run_model(self, inputs: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """Return the pooled last layer, and the feature maps of the selected stages."""
        if isinstance(self.model, timm.models.EfficientNet):
            output, stages = self.model.forward_intermediates(inputs, extra_blocks=True)
            stages = stages[2:]  # the stem and the first stage hold little but edges
        elif hasattr(self.model, "forward_intermediates"):
            output, stages = self.model.forward_intermediates(inputs)
            stages = _select_stages(stages)
        else:
            output = self.model.forward_features(inputs)
            stages = [output]
        return self.model.forward_head(output, pre_logits=True), stages


def create_network(name: str, weights: bytes, size: int, device: str) -> EncoderNetwork:
    """Build timm model `name` for images of `size`, from the content of a safetensors file.

    Small images are enlarged. A plain vision transformer rounds its input up to its patch size, and any other model
    with a fixed input size gets that size.

    Raises:
        ValueError: a tensor is missing, or has another shape.
    """
    input_size = max(size, min(_STANDARD_INPUT_SIZE, _MAX_UPSCALING * size))
    # The network must support gradients, and its random initialization must not advance the caller's generator.
    with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
        model = timm.create_model(name, num_classes=0)
        _load_weights(model, weights)
        if isinstance(model, timm.models.VisionTransformer):
            patch_size = model.patch_embed.patch_size[0]
            input_size = math.ceil(input_size / patch_size) * patch_size
            model.set_input_size((input_size, input_size))
        elif model.pretrained_cfg.get("fixed_input_size"):
            input_size = model.pretrained_cfg["input_size"][-1]
        return EncoderNetwork(model.to(memory_format=torch.channels_last), input_size).to(device)


def _select_stages(stages: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return evenly spaced stages that end with the last. The first is excluded unless it is the only one."""
    step = max(1, len(stages) // _MAX_STAGE_COUNT)
    return stages[:0:-step][:_MAX_STAGE_COUNT][::-1] or stages


def _load_weights(model: nn.Module, weights: bytes) -> None:
    try:
        result = model.load_state_dict(safetensors.torch.load(weights), strict=False)  # the classifier is unused
    except RuntimeError as error:
        raise ValueError(str(error)) from None
    if result.missing_keys:
        raise ValueError(f"tensor {result.missing_keys[0]} is missing")
