"""Perceptual similarity, by the feature maps of a pretrained network that is not the encoder."""

from functools import cache
from typing import NamedTuple

import numpy as np
import timm
import torch
from torch.nn import functional as F

MODEL_NAME = "resnet18.a1_in1k"
_MAX_UPSCALING = 4
_INPUT_SIZE = 224


class PerceptualScores(NamedTuple):
    """One value for each image, as a mean over the network's four stages."""

    similarity: np.ndarray  # the correlation of the feature maps' deviations from those of the mean reference
    distance: np.ndarray  # LPIPS with uniform weights, which favors any sharp image over a blurred one


class PerceptualMetric:
    """Compares images of one kind. `reference_images`, NCHW uint8, define what all such images have in common."""

    def __init__(self, reference_images: np.ndarray) -> None:
        self._mean_maps = [maps.mean(0) for maps in _compute_feature_maps(reference_images)]

    def score_images(self, originals: np.ndarray, reconstructions: np.ndarray) -> PerceptualScores:
        similarities = []
        distances = []
        stages = zip(_compute_feature_maps(originals), _compute_feature_maps(reconstructions), self._mean_maps)
        for expected, actual, mean in stages:
            similarities.append(F.cosine_similarity((expected - mean).flatten(1), (actual - mean).flatten(1)))
            distances.append((expected - actual).square().sum(1).mean((1, 2)))
        return PerceptualScores(np.mean(similarities, axis=0), np.mean(distances, axis=0))


@cache
def _load_network() -> torch.nn.Module:
    return timm.create_model(MODEL_NAME, pretrained=True, features_only=True, out_indices=(1, 2, 3, 4)).eval()


@torch.inference_mode()
def _compute_feature_maps(images: np.ndarray) -> list[torch.Tensor]:
    """Return each stage's NCHW maps, with a unit norm at each position."""
    size = min(_INPUT_SIZE, _MAX_UPSCALING * images.shape[-1])
    inputs = F.interpolate(torch.tensor(images) / 255, size, mode="bicubic").expand(-1, 3, -1, -1)
    mean, deviation = (
        torch.tensor(values).view(3, 1, 1)
        for values in (timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    )
    batches = [_load_network()((batch - mean) / deviation) for batch in inputs.split(8)]
    return [F.normalize(torch.cat(stage)) for stage in zip(*batches)]
