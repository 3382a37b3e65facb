"""Assembles a dataset's batches on its device, without synchronizing with that device."""

from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Literal

import numpy as np
import torch
from torch.utils.data import DataLoader

from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.dataset import Batch, ImageDataset
from monai_ppe.server.runtime import get_rank, get_world_size

_MIN_AUTO_BATCH_SIZE = 32
_AUTO_VOLUME_BATCH_SIZE = 8
_GPU_TRAINING_PIXELS = 128 * 224**2  # in a batch
_MIN_STEP_COUNT = 64  # in an epoch; a larger batch would leave a small data set too few


class BatchLoader:
    """Yields this rank's shard of the batches. An uncached split streams from workers, through pinned memory.

    Args:
        dataset: the images.
        batch_size: `auto` is 32 on a CPU. On a GPU it is larger, as far as a training set's size allows.
            For volumes it is 8, and any size is lowered to the dataset's `max_batch_size`.
        seed: with a seed, batches are shuffled and of equal size, for training. With None, each image appears once.
        workers: the number of processes that read an uncached split of 2-D images.
        copy_count: how many times an epoch contains each image. Above 1, a batch's `orientation` indexes the copies.

    Raises:
        PPEError: `batch_size` is neither `auto` nor a positive integer.
    """

    def __init__(
        self,
        dataset: ImageDataset,
        batch_size: int | Literal["auto"] = "auto",
        seed: int | None = None,
        workers: int = 2,
        copy_count: int = 1,
    ) -> None:
        self.dataset = dataset
        self.seed = seed
        self.copy_count = copy_count
        self.epoch = 0  # the order depends on the seed and on this alone
        self.batch_size = self._compute_auto_batch_size() if batch_size == "auto" else batch_size
        if type(self.batch_size) is not int or self.batch_size < 1:
            raise PPEError(f"batch_size must be auto or a positive integer, not {batch_size!r}.")
        self.batch_size = min(self.batch_size, dataset.max_batch_size)
        self._epoch_indices: list[list[int]] = []  # the workers read what this list holds when an epoch starts
        # A worker would hold whole batches of pixels, so the dataset reads volumes itself, one at a time.
        is_streamed = not dataset.is_cached and not dataset.spec.cipher.is_volume
        self._stream = self._create_stream(workers) if is_streamed else None

    def __len__(self) -> int:
        return -(-len(self._compute_order()) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        copy_indices, indices = np.divmod(self._compute_order(), len(self.dataset))
        starts = range(0, len(indices), self.batch_size)
        self._epoch_indices[:] = [indices[start : start + self.batch_size].tolist() for start in starts]

        # The whole epoch's order goes to the device at once.
        device_indices = self._to_device(indices).split(self.batch_size)
        orientations = self._to_device(copy_indices).split(self.batch_size)
        streamed: Iterable[torch.Tensor | None] = repeat(None) if self._stream is None else self._stream
        for step, pixels in zip(range(len(starts)), streamed):
            batch = self.dataset.get_batch(self._epoch_indices[step], device_indices[step], pixels)
            if self.copy_count > 1:
                batch["orientation"] = orientations[step]
            yield batch

    def _compute_order(self) -> np.ndarray:
        sample_count = len(self.dataset) * self.copy_count
        if self.seed is None:
            shard = np.arange(get_rank(), sample_count, get_world_size())
            return shard if len(shard) or not sample_count else np.zeros(1, int)  # every rank needs a batch
        shuffled = np.random.default_rng([self.seed, self.epoch]).permutation(sample_count)
        shard = shuffled[get_rank() :: get_world_size()][: sample_count // get_world_size()]
        if len(shard) <= self.batch_size:
            return shard
        full_batch_count = len(shard) // self.batch_size
        return shard[: full_batch_count * self.batch_size]

    def _to_device(self, values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(self.dataset.device, non_blocking=True)

    def _create_stream(self, workers: int) -> DataLoader[torch.Tensor]:
        return DataLoader(
            self.dataset.images,  # type: ignore[arg-type]
            batch_size=None,
            sampler=self._epoch_indices,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=self.dataset.device.type == "cuda",
            generator=torch.Generator(),  # so that streaming does not advance the global generator
        )

    def _compute_auto_batch_size(self) -> int:
        if self.dataset.spec.cipher.is_volume:
            return _AUTO_VOLUME_BATCH_SIZE
        size = _MIN_AUTO_BATCH_SIZE
        if self.dataset.device.type != "cuda":
            return size
        max_size = _GPU_TRAINING_PIXELS // max(self.dataset.spec.cipher.size, 224) ** 2
        if self.seed is None:
            max_size *= 2  # evaluation stores no gradients
        else:
            max_size = min(max_size, len(self.dataset) * self.copy_count // get_world_size() // _MIN_STEP_COUNT)
        while 2 * size <= max_size:
            size *= 2
        return size
