"""Run the encoder once on each of a trial's images, for both `features` rows and the plaintext reference."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from monai_ppe.core.approved_settings import MAX_FEATURE_ZONES
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.workflows.trial.jobs import run_jobs

_CHUNK_SIZE = 64
# These bound the memory of the feature maps, at 50 KB an image.
_MAX_MAP_SIZE = 14
_MAX_MAP_CHANNELS = 128


class EncodedImages(NamedTuple):
    raw_features: np.ndarray  # (N, D), with 2 zones
    feature_maps: np.ndarray  # NCHW float16, not pooled globally


def encode_images(encoder: Encoder, images: np.ndarray) -> EncodedImages:
    """Encode NCHW uint8 `images`."""
    starts = range(0, len(images), _CHUNK_SIZE)
    jobs = [partial(_encode_chunk, encoder, images[start : start + _CHUNK_SIZE]) for start in starts]
    chunks_by_index = dict(run_jobs(jobs, "encoding images"))
    raw_features, feature_maps = zip(*(chunks_by_index[index] for index in range(len(jobs))))
    return EncodedImages(np.concatenate(raw_features), np.concatenate(feature_maps))


def _encode_chunk(encoder: Encoder, images: np.ndarray) -> EncodedImages:
    raw_features, feature_maps = encoder.encode_with_feature_map(images, MAX_FEATURE_ZONES)
    return EncodedImages(raw_features, _reduce_feature_maps(torch.from_numpy(feature_maps)).numpy())


def _reduce_feature_maps(feature_maps: torch.Tensor) -> torch.Tensor:
    _, channel_count, size, _ = feature_maps.shape
    if size > _MAX_MAP_SIZE:
        feature_maps = F.adaptive_avg_pool2d(feature_maps, _MAX_MAP_SIZE)
    if channel_count > _MAX_MAP_CHANNELS:
        generator = torch.Generator().manual_seed(0)  # every chunk gets the same random projection
        weights = torch.randn(_MAX_MAP_CHANNELS, channel_count, 1, 1, generator=generator) / channel_count**0.5
        feature_maps = F.conv2d(feature_maps, weights)
    return feature_maps.half()
