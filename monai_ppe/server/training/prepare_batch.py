"""What MONAI's engines call in a training or validation step. Nothing here synchronizes with the device."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from torch import nn

from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.augmentation import BatchAugmentation, BatchTransform, requires_pixels
from monai_ppe.server.data.dataset import Batch, ImageDataset
from monai_ppe.server.data.stores import FeatureFunction
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.networks.layout_network import LayoutNetwork
from monai_ppe.server.runtime import get_autocast_dtype


def get_feature_extractor(network: Classifier, preprocessing: BatchTransform | None = None) -> FeatureFunction | None:
    """Get the function whose output a dataset can cache instead of the pixels.

    Args:
        network: the classifier.
        preprocessing: the augmentation of each batch.

    Returns:
        The network's fixed feature extractor. None if it has none, or if `preprocessing` needs the pixels.

    Raises:
        PPEError: `preprocessing` does not apply to the network's input.
    """
    if isinstance(preprocessing, BatchAugmentation):
        _check_augmentation(network, preprocessing)
    return network.extract_features if network.has_feature_extractor and not requires_pixels(preprocessing) else None


def _check_augmentation(network: Classifier, augmentation: BatchAugmentation) -> None:
    is_layout_network = isinstance(network.get_image_network(), LayoutNetwork)
    if is_layout_network and augmentation.requires_pixels:
        raise PPEError(f"augmentation {augmentation.name} needs one key for all images; under tiles, use auto.")
    if network.spec.cipher.is_features and augmentation.requires_pixels:
        raise PPEError(f"augmentation {augmentation.name} needs images; under features, use mixup or none.")
    if augmentation.name == "affine" and not (is_layout_network and network.spec.cipher.zones > 1):
        raise PPEError("augmentation affine needs the canonical layout of an export with zones; use mixup or none.")


class PrepareBatch:
    """An engine's `prepare_batch`: augments a batch on the device, and returns the inputs and labels of `LogitModel`.

    Args:
        network: the classifier.
        preprocessing: the augmentation of each batch.
    """

    def __init__(self, network: Classifier, preprocessing: BatchTransform | None = None) -> None:
        self.network = network
        self.preprocessing = preprocessing

    def __call__(
        self, batch: Batch, device: torch.device | None = None, non_blocking: bool = False, **to_kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        moved = {name: batch[name].to(device, non_blocking=non_blocking, **to_kwargs) for name in ("image", "label")}
        batch = batch | moved
        if self.preprocessing is None:
            batch = self._extract_features(batch)
        elif requires_pixels(self.preprocessing):
            batch = self._extract_features(self.preprocessing(batch))
        else:
            batch = self.preprocessing(self._extract_features(batch))
        return batch["image"], batch["label"]

    def _extract_features(self, batch: Batch) -> Batch:
        if batch.get("has_features"):
            return batch
        return batch | {"image": self.network.extract_features(batch["image"]), "has_features": True}


class LogitModel(nn.Module):
    """The trainable part of a classifier: maps the inputs from `PrepareBatch` to uncalibrated float32 logits.

    Args:
        network: the classifier, on its device.
        mixed_precision: whether to use autocast, where the device supports it.
    """

    def __init__(self, network: Classifier, mixed_precision: bool = True) -> None:
        super().__init__()
        self.network = network
        self.device_type = network.mean.device.type
        self.dtype = get_autocast_dtype(network.mean.device) if mixed_precision else None
        self.training = False

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        # A CUDA graph cannot use autocast's weight cache.
        with torch.autocast(self.device_type, self.dtype, enabled=self.dtype is not None, cache_enabled=False):
            return self.network.forward_head(inputs).float()

    def train(self, mode: bool = True) -> Self:
        """Set the mode. The engines call this on every step, so the layers are visited only if `mode` changes."""
        self.training = mode
        if self.network.training != mode:
            self.network.train(mode)
        return self


def iter_feature_batches(
    network: Classifier, dataset: ImageDataset, indices: Sequence[int], batch_size: int
) -> Iterator[torch.Tensor]:
    """Compute the inputs of `LogitModel` for some images, without augmentation.

    Args:
        network: the classifier.
        dataset: the images.
        indices: the images to select, in order.
        batch_size: the maximum number of images in a batch.

    Yields:
        Batches of features, or of pixels if the network has no fixed feature extractor.
    """
    batch_size = min(batch_size, dataset.max_batch_size)
    for start in range(0, len(indices), batch_size):
        inputs = dataset.get_batch(indices[start : start + batch_size])["image"]
        yield inputs if dataset.has_features else network.extract_features(inputs)
