"""The frozen pretrained encoder, which turns prepared images into raw features."""

import ctypes
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.owner.features.weights import (
    DEFAULT_ENCODER,
    WEIGHTS_SUFFIX,
    download_weights,
    is_file_reference,
    read_model_name,
    read_weights,
    resolve_model_name,
)

if TYPE_CHECKING:
    import torch

    from monai_ppe.owner.features.network import EncoderNetwork

__all__ = ["DEFAULT_ENCODER", "Encoder", "has_gpu", "load_encoder"]

_CPU_BATCH_PIXELS = 4 * 224**2
_CPU_BATCH_SIZE_RANGE = (4, 32)
_GPU_BATCH_SIZE = 64


@dataclass(frozen=True)
class Encoder:
    """A reference to a timm model's weights. Each process builds the network once, on first use.

    Attributes:
        name: the timm model name, with its pretrained tag.
        digest: the SHA-256 digest of the weights file, in hexadecimal.
        path: the weights file.
    """

    name: str
    digest: str
    path: Path

    def encode(self, images: np.ndarray, zones: int = 1) -> np.ndarray:
        """Compute raw features, on a GPU if there is one.

        Args:
            images: uint8, (N, 1 or 3, size, size), with N of at least 1.
            zones: 1, or 2 to add the last stages pooled over 2 x 2.

        Returns:
            float32, (N, D). Raw features are not encrypted.

        Raises:
            PPEError: the weights file is unreadable, has changed, or does not belong to the model.
        """
        return np.concatenate([np.hstack(groups) for groups, _ in self._encode_batches(images, zones)])

    def encode_with_feature_map(self, images: np.ndarray, zones: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the result of `encode`, and the unpooled NCHW feature map of the second to last stage."""
        batches = [(np.hstack(groups), feature_map) for groups, feature_map in self._encode_batches(images, zones)]
        raw_features, feature_maps = zip(*batches)
        return np.concatenate(raw_features), np.concatenate(feature_maps)

    def compute_features(self, images: torch.Tensor, zones: int = 1) -> torch.Tensor:
        """Compute the same features as `encode`, differentiably.

        Args:
            images: float32, (N, 1 or 3, size, size), in gray levels from 0 to 255.
            zones: 1 or 2.

        Returns:
            float32, (N, D), on the device of `images`.
        """
        import torch

        network = _load_network(self, images.shape[-1])
        groups, _ = network(images.to(network.mean.device), zones)
        return torch.cat(groups, 1).to(images.device)

    def get_group_sizes(self, channels: int, size: int, zones: int) -> list[int]:
        """Return the lengths of the feature groups: last layer, stages, grid (0 with 1 zone) and histograms."""
        groups, _ = next(self._encode_batches(np.zeros((1, channels, size, size), np.uint8), zones))
        return [group.shape[1] for group in groups]

    def remove_grid(self, raw_features: np.ndarray, channels: int, size: int) -> np.ndarray:
        """Convert `raw_features` that were computed with 2 zones to those of the same images with 1 zone."""
        *earlier_sizes, grid_size, _ = self.get_group_sizes(channels, size, zones=2)
        grid_start = sum(earlier_sizes)
        return np.delete(raw_features, np.s_[grid_start : grid_start + grid_size], axis=1)

    def _encode_batches(self, images: np.ndarray, zones: int) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        """Yield each batch's feature groups, and its feature map of the first stage that the grid pools."""
        network = _load_inference_network(self, images.shape[-1])
        cpu_batch_size = int(np.clip(_CPU_BATCH_PIXELS // network.input_size**2, *_CPU_BATCH_SIZE_RANGE))
        batch_size = _GPU_BATCH_SIZE if has_gpu() else cpu_batch_size
        for start in range(0, len(images), batch_size):
            yield network.encode(images[start : start + batch_size], zones)


def load_encoder(name_or_file: str | Path = DEFAULT_ENCODER) -> Encoder:
    """Find an encoder's weights, and download them if necessary.

    Args:
        name_or_file: a timm model name, or a safetensors file. The file is named after its model, as in
            `resnet18.a1_in1k.safetensors`, or has timm's `config.json` beside it.

    Returns:
        The encoder.

    Raises:
        PPEError: timm has no such model, or its weights cannot be downloaded or read.
    """
    if is_file_reference(name_or_file):
        path = Path(name_or_file).expanduser().absolute()
        _, digest = read_weights(path)
        return Encoder(read_model_name(path), digest, path)
    name = resolve_model_name(str(name_or_file))
    if name is None:
        raise PPEError(
            f"Encoder {name_or_file!r:.100} is neither a timm model nor a {WEIGHTS_SUFFIX} file; "
            "see timm.list_pretrained() for the names."
        )
    path = download_weights(name)
    _, digest = read_weights(path)
    return Encoder(name, digest, path)


@cache
def has_gpu() -> bool:
    """Return whether torch can use a CUDA device. Where there is no driver, torch is not imported."""
    if "torch" not in sys.modules:
        try:
            ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        except OSError:
            return False
    import torch

    return torch.cuda.is_available()


@lru_cache(maxsize=2)
def _load_inference_network(encoder: Encoder, size: int) -> EncoderNetwork:
    from monai_ppe.owner.features.fusion import fuse_for_cpu

    network = _load_network(encoder, size)
    return network if has_gpu() else fuse_for_cpu(network)


@lru_cache(maxsize=2)
def _load_network(encoder: Encoder, size: int) -> EncoderNetwork:
    from monai_ppe.owner.features.network import create_network

    weights, digest = read_weights(encoder.path)
    if digest != encoder.digest:
        raise PPEError(f"Encoder file {encoder.path} has SHA-256 {digest}, expected {encoder.digest}; restore it.")
    try:
        return create_network(encoder.name, weights, size, "cuda" if has_gpu() else "cpu")
    except ValueError as error:
        raise PPEError(
            f"Encoder file {encoder.path} does not hold the weights of {encoder.name} "
            f"({format_error(error)}); give that model's weights."
        ) from None
