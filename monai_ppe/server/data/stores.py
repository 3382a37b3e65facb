"""Holds the samples of a split: cached on the device, or as features on disk, or else read for each batch."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import Dataset

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.files import read_png, read_slice_count
from monai_ppe.server.data.disk_cache import write_disk_cache
from monai_ppe.server.data.padding import pad_volumes

FeatureFunction = Callable[[torch.Tensor], torch.Tensor]

_CHUNK_PIXELS = 32 * 224 * 224  # read, or passed to the feature extractor, at a time
_MAX_VOLUME_BATCH_BYTES = 2**29
_MIN_VOLUME_BATCH_SIZE = 2  # batch norm over one volume would remove what distinguishes it
_PREFETCHED_VOLUME_COUNT = 2


class CacheLimits(NamedTuple):
    """Where a split may be cached."""

    max_bytes: float  # on the device
    directory: Path | None  # for the features that exceed `max_bytes`


class ImageFiles(Dataset[torch.Tensor]):
    """Reads batches of PNG files. It holds only paths, so it is cheap to send to a worker process.

    Args:
        paths: the files.
        cipher: gives the shape of each image or volume. A gray file is repeated over the channels.
    """

    def __init__(self, paths: list[str], cipher: CipherSpec) -> None:
        self.paths = paths
        self.shape = cipher.ciphertext_shape
        self.depth = cipher.depth

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, indices: Sequence[int]) -> torch.Tensor:
        images = np.empty((len(indices), *self.shape), np.uint8)
        thread_count = torch.get_num_threads()

        def read_shard(first_row: int) -> None:
            for row in range(first_row, len(indices), thread_count):
                images[row] = self.read_image(indices[row]).numpy()

        with ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(read_shard, range(thread_count)))
        return torch.from_numpy(images)

    def read_image(self, index: int) -> torch.Tensor:
        """Return the (C, H, W) or (C, H, W, D) sample at `index`. Raise `PPEError` for a missing or damaged file."""
        pixels = torch.from_numpy(read_png(Path(self.paths[index]), self.shape[-1], self.depth))
        return pixels.expand(*self.shape, *pixels.shape[3:])

    def read_depths(self) -> list[int]:
        """Return each volume's number of slices, from its file's header."""
        return [read_slice_count(Path(path), self.shape[-1], self.depth) for path in self.paths]


class ImageStore:
    """2-D images, cached as one tensor.

    Args:
        images: the files, or an (N, C, H, W) uint8 tensor.
        size: the height and width of the plaintext.
        device: where batches are assembled.
        limits: where the split may be cached.
        feature_extractor: its output is cached instead of the pixels.
    """

    max_batch_size = 2**31

    def __init__(
        self,
        images: ImageFiles | torch.Tensor,
        size: int,
        device: torch.device,
        limits: CacheLimits,
        feature_extractor: FeatureFunction | None,
    ) -> None:
        self.images = images
        self.device = device
        multiplier = 8 if device.type == "cuda" else 1
        self._chunk_size = max(1, multiplier * _CHUNK_PIXELS // size**2)
        self._cache = self._fill_cache(limits, feature_extractor)
        self.is_cached = self._cache is not None
        self.has_features = self.is_cached and feature_extractor is not None

    def get_inputs(self, indices: Sequence[int], device_indices: torch.Tensor) -> torch.Tensor:
        """Return the pixels or features at `indices`, which `device_indices` repeats on the device."""
        if self._cache is None:
            return self.images[list(indices)].to(self.device, non_blocking=True)
        if self._cache.device.type == self.device.type:
            return self._cache.index_select(0, device_indices)
        return _upload(self._cache.index_select(0, torch.tensor(indices)), self.device)

    def iter_pixel_batches(self) -> Iterator[torch.Tensor]:
        """Return an iterator over all the pixels, in order and on the device."""
        if self._cache is None or self.has_features:
            return self._read_chunks()
        return iter(self._cache.split(self._chunk_size))

    def _read_chunks(self) -> Iterator[torch.Tensor]:
        indices = list(range(len(self.images)))
        for start in indices[:: self._chunk_size]:
            yield self.images[indices[start : start + self._chunk_size]].to(self.device)

    def _fill_cache(self, limits: CacheLimits, feature_extractor: FeatureFunction | None) -> torch.Tensor | None:
        """Return all the pixels or features, on the device or mapped from disk, or None if they do not fit."""
        image_count = len(self.images)
        if image_count == 0:
            return None
        chunks = self._read_chunks() if feature_extractor is None else map(feature_extractor, self._read_chunks())
        first_chunk = next(chunks)
        chunks = chain([first_chunk], chunks)
        total_bytes = image_count * first_chunk[0].nbytes
        if total_bytes <= limits.max_bytes:
            cache = first_chunk.new_empty(image_count, *first_chunk.shape[1:])
            for rows, chunk in zip(cache.split(self._chunk_size), chunks, strict=True):
                rows.copy_(chunk)
            return cache
        if feature_extractor is None or limits.directory is None:
            return None
        mapped = write_disk_cache(chunks, limits.directory, total_bytes)
        return mapped if mapped is not None and len(mapped) == image_count else None


class VolumeStore:
    """Volumes of any depths. As many as fit are cached, and the others are read and reduced to features one by one.

    Args:
        volumes: the files, or (C, H, W, D) uint8 tensors.
        device: where batches are assembled.
        limits: where the split may be cached.
        feature_extractor: its output replaces the pixels, whether or not it is cached.

    Attributes:
        max_batch_size: the number of volumes whose padded batch fits in 512 MiB, and at least 2.
    """

    def __init__(
        self,
        volumes: ImageFiles | Sequence[torch.Tensor],
        device: torch.device,
        limits: CacheLimits,
        feature_extractor: FeatureFunction | None,
    ) -> None:
        self.device = device
        self.feature_extractor = feature_extractor
        self.has_features = feature_extractor is not None
        self._read_volume: Callable[[int], torch.Tensor]
        if isinstance(volumes, ImageFiles):
            self._read_volume = volumes.read_image
            depths = volumes.read_depths()
        else:
            self._read_volume = volumes.__getitem__
            depths = [volume.shape[-1] for volume in volumes]
        self._volume_count = len(depths)

        self._cache: list[torch.Tensor] = []
        slice_bytes = 1
        available_bytes = limits.max_bytes
        for inputs in self._read_inputs(range(len(depths))):
            slice_bytes = inputs[..., 0].nbytes
            available_bytes -= inputs.nbytes
            if available_bytes < 0:
                break
            self._cache.append(inputs)
        if self.has_features and limits.directory is not None and len(self._cache) < len(depths):
            self._cache += self._cache_remainder_on_disk(depths, limits.directory)
        self.is_cached = len(self._cache) == len(depths)
        volume_bytes = slice_bytes * max(depths, default=1)
        self.max_batch_size = max(_MIN_VOLUME_BATCH_SIZE, _MAX_VOLUME_BATCH_BYTES // volume_bytes)

    def get_inputs(self, indices: Sequence[int], device_indices: torch.Tensor) -> torch.Tensor:
        """Return the (N, ..., D) padded pixels or features at `indices`. `device_indices` is unused."""
        missing_indices = [index for index in indices if index >= len(self._cache)]
        missing = dict(zip(missing_indices, self._read_inputs(missing_indices), strict=True))
        volumes = [missing[index] if index in missing else self._cache[index] for index in indices]
        return pad_volumes([_upload(volume, self.device) for volume in volumes])

    def iter_pixel_batches(self) -> Iterator[torch.Tensor]:
        """Return an iterator over all the pixels, in order and on the device, in batches of one volume."""
        return self._read_pixels(range(self._volume_count))

    def _cache_remainder_on_disk(self, depths: list[int], directory: Path) -> list[torch.Tensor]:
        """Return the mapped (..., D) features of as many of the uncached volumes as fit, in order."""
        indices = range(len(self._cache), len(depths))
        slices = write_disk_cache((inputs.movedim(-1, 0) for inputs in self._read_inputs(indices)), directory)
        if slices is None:
            return []
        volumes = slices.tensor_split(list(accumulate(depths[indices.start :])))
        return [volume.movedim(0, -1) for volume in volumes if len(volume)]

    def _read_pixels(self, indices: Sequence[int]) -> Iterator[torch.Tensor]:
        with ThreadPoolExecutor(_PREFETCHED_VOLUME_COUNT) as executor:
            for volume in executor.map(self._read_volume, indices, buffersize=_PREFETCHED_VOLUME_COUNT):
                yield volume[None].to(self.device)

    def _read_inputs(self, indices: Sequence[int]) -> Iterator[torch.Tensor]:
        for pixels in self._read_pixels(indices):
            yield (pixels if self.feature_extractor is None else self.feature_extractor(pixels))[0]


def _upload(inputs: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy `inputs` to `device` unless they are there. Pinned memory avoids synchronizing with a GPU."""
    if inputs.is_cpu and device.type == "cuda":
        inputs = inputs.pin_memory()
    return inputs.to(device, non_blocking=True)
