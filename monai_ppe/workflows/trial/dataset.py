"""The training and validation samples of a trial. A sample is a 2-D image or a volume."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.images.volumes import VolumeSettings


@dataclass(frozen=True, kw_only=True)
class TrialDataset:
    """Plaintext samples, preprocessed as by `export` and held only in memory.

    Attributes:
        images: NCHW uint8: the slices of the training samples, and then those of the validation samples.
        slice_counts: the number of `images` in each sample, which is 1 for a 2-D image.
        volume_settings: the depth and the windows, or None for 2-D images.
        training_labels: (samples, classes), with a 0 or 1 for each class.
        validation_labels: likewise.
        validation_groups: the split group of each validation sample, usually its patient.
        classes: the class names.
        multi_label: whether a sample can have several classes.
    """

    images: np.ndarray
    slice_counts: list[int]
    volume_settings: VolumeSettings | None
    training_labels: torch.Tensor
    validation_labels: torch.Tensor
    validation_groups: list[str]
    classes: list[str]
    multi_label: bool

    @property
    def channels(self) -> int:
        return self.images.shape[1]

    @property
    def size(self) -> int:
        return self.images.shape[-1]

    @property
    def is_volume(self) -> bool:
        return self.volume_settings is not None

    @property
    def training_count(self) -> int:
        return len(self.training_labels)

    @property
    def training_slice_count(self) -> int:
        return sum(self.slice_counts[: self.training_count])

    def describe_samples(self, slice_spec: CipherSpec) -> CipherSpec:
        """Return the spec of an export of these samples, whose images or slices have `slice_spec`."""
        return slice_spec if self.volume_settings is None else self.volume_settings.apply_to(slice_spec)

    def group_slices(self, rows: torch.Tensor) -> list[torch.Tensor]:
        """Return a view of each sample's part of `rows`, which has a row for each of `images`."""
        return list(rows.split(self.slice_counts))

    def split_slices(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and the validation part of an array that has a row for each of `images`."""
        return rows[: self.training_slice_count], rows[self.training_slice_count :]

    def split_samples[Rows: (np.ndarray, torch.Tensor, list[Any])](self, rows: Rows) -> tuple[Rows, Rows]:
        """Return the training and the validation part of a sequence that has a row for each sample."""
        return rows[: self.training_count], rows[self.training_count :]
