"""A split of encrypted images. A split that fits in memory is cached on the device, and batched there."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import Dataset

from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.data.stores import CacheLimits, FeatureFunction, ImageFiles, ImageStore, VolumeStore

# `image` is a path, and `label` is a class index, or a 0 or 1 for each finding.
DatalistEntry = dict[str, Any]
# The `image`, `label`, `index` and `id` of each image. If `has_features` is True, `image` holds extracted features.
Batch = dict[str, Any]

_HOST_CACHE_GB = 4
_GPU_CACHE_FRACTION = 0.5  # of the free memory


class ImageDataset(Dataset[Batch]):
    """Labeled images or volumes, from files or from memory. A batch of volumes is padded with zeros to one depth.

    Args:
        images: the files, an (N, C, H, W) uint8 tensor, or a sequence of (C, H, W, D) uint8 tensors.
        labels: (N, classes), with a 0 or 1 for each class.
        ids: an id for each image.
        spec: the images' cipher and classes.
        device: where the cache is kept, and where batches are assembled.
        cache_gb: a larger split is not cached on the device. `auto` is 4, or half of a GPU's free memory.
        feature_extractor: a network's fixed first stage. Its output is cached instead of the pixels.
        cache_dir: the directory of a temporary file for the features that exceed `cache_gb`. With None or False,
            they are extracted for each batch.

    Raises:
        PPEError: `cache_gb` is invalid, or a file is missing or damaged.
    """

    def __init__(
        self,
        images: ImageFiles | torch.Tensor | Sequence[torch.Tensor],
        labels: torch.Tensor,
        ids: list[str],
        spec: DataSpec,
        device: torch.device | str = "cpu",
        cache_gb: float | Literal["auto"] = "auto",
        feature_extractor: FeatureFunction | None = None,
        cache_dir: str | Path | None = None,
    ) -> None:
        self.images = images
        self.labels = labels
        self.ids = ids
        self.spec = spec
        self.device = torch.device(device)
        self._device_labels = labels.to(self.device)
        limits = CacheLimits(_get_cache_bytes(cache_gb, self.device), Path(str(cache_dir)) if cache_dir else None)
        self._store: ImageStore | VolumeStore
        if spec.cipher.is_volume:
            self._store = VolumeStore(images, self.device, limits, feature_extractor)  # type: ignore[arg-type]
        else:
            self._store = ImageStore(images, spec.size, self.device, limits, feature_extractor)  # type: ignore[arg-type]
        self.is_cached = self._store.is_cached
        self.has_features = self._store.has_features
        self.max_batch_size = self._store.max_batch_size

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> Batch:
        batch = self.get_batch([range(len(self))[index]])
        return {name: batch[name][0] for name in ("image", "label", "id")}

    def compute_digest(self) -> str:
        """Return the SHA-256 of the ids and labels."""
        return hashlib.sha256("".join(self.ids).encode() + self.labels.numpy().tobytes()).hexdigest()

    def get_batch(
        self, indices: Sequence[int], device_indices: torch.Tensor | None = None, pixels: torch.Tensor | None = None
    ) -> Batch:
        """Assemble a batch on the device.

        Args:
            indices: the images to select.
            device_indices: `indices` on the device, if the caller has them.
            pixels: the images, if the caller has read them.

        Returns:
            The batch.
        """
        if device_indices is None:
            device_indices = torch.tensor(indices, device=self.device)
        if pixels is None:
            images = self._store.get_inputs(indices, device_indices)
        else:
            images = pixels.to(self.device, non_blocking=True)
        return {
            "image": images,
            "label": self._device_labels.index_select(0, device_indices),
            "index": device_indices,
            "id": [self.ids[index] for index in indices],
            "has_features": self.has_features,
        }

    def iter_pixel_batches(self) -> Iterator[torch.Tensor]:
        """Return an iterator over all the pixels, in order and on the device, even if the cache holds features."""
        return self._store.iter_pixel_batches()


class ExportDataset(ImageDataset):
    """The images of a datalist.

    Args:
        data: the result of `Exports.get_datalist`.
        spec: as in `ImageDataset`.
        device: as in `ImageDataset`.
        cache_gb: as in `ImageDataset`.
        feature_extractor: as in `ImageDataset`.
        cache_dir: as in `ImageDataset`.

    Raises:
        PPEError: `cache_gb` is invalid, or a file is missing or damaged.
    """

    images: ImageFiles

    def __init__(
        self,
        data: Sequence[DatalistEntry],
        spec: DataSpec,
        device: torch.device | str = "cpu",
        cache_gb: float | Literal["auto"] = "auto",
        feature_extractor: FeatureFunction | None = None,
        cache_dir: str | Path | None = None,
    ) -> None:
        self.data = data
        files = ImageFiles([str(entry["image"]) for entry in data], spec.cipher)
        ids = [Path(path).stem for path in files.paths]
        labels = _encode_labels(data, len(spec.classes))
        super().__init__(files, labels, ids, spec, device, cache_gb, feature_extractor, cache_dir)


def _encode_labels(data: Sequence[DatalistEntry], class_count: int) -> torch.Tensor:
    rows = np.zeros((len(data), class_count), np.float32)
    for row, entry in zip(rows, data):
        label = entry.get("label")
        if isinstance(label, list):
            row[:] = label
        elif label is not None:
            row[label] = 1
    return torch.from_numpy(rows)


def _get_cache_bytes(cache_gb: float | str, device: torch.device) -> float:
    if isinstance(cache_gb, int | float):
        return cache_gb * 2**30
    if cache_gb != "auto":
        raise PPEError(f"cache_gb must be a number or auto, not {cache_gb!r}.")
    if device.type == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info(device)
        return free_bytes * _GPU_CACHE_FRACTION
    return _HOST_CACHE_GB * 2**30
