"""Prepared images with their raw features and labels, cached in a workspace."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import torch
from torchvision.transforms import v2

from benchmarks.common.workspace import Workspace
from monai_ppe.core.approved_settings import get_max_component_count
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import Encoder, load_encoder
from monai_ppe.owner.features.projection import Projection, fit_projection
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.preprocessing import prepare_file

SHAPES = {"nih-findings": (1, 224), "blood-cells": (3, 112), "cifar10": (3, 32), "imagenette": (3, 224)}
_IMAGENETTE_VIEW_COUNT = 7  # its 300 photographs are too few for 784 components, so random crops are added

get_encoder = cache(load_encoder)


@dataclass
class FeatureSet:
    """Up to `max_file_count` files of a data set. `columns` has `label`, and `patient` for related rows."""

    workspace: Workspace
    name: str
    max_file_count: int

    def __post_init__(self) -> None:
        self.channels, self.size = SHAPES[self.name]
        self.default_component_count = get_max_component_count(has_color=self.channels == 3)
        self.encoder: Encoder = get_encoder()
        directory = self.workspace.directory / "features" / f"{self.name}-{self.max_file_count}"
        if not (directory / "raw.npy").exists():
            self._write_cache(directory)
        self.images = np.load(directory / "images.npy", mmap_mode="r")
        self.columns = dict(np.load(directory / "columns.npz"))
        self._raw_features = np.load(directory / "raw.npy", mmap_mode="r")

    @cached_property
    def order(self) -> np.ndarray:
        """All row indices, with patients in random order and each patient's rows consecutive."""
        _, patient_indices = np.unique(self.columns["patient"], return_inverse=True)
        ranks = np.random.default_rng(0).permutation(len(patient_indices))
        return np.argsort(ranks[patient_indices], kind="stable")

    @cached_property
    def labels(self) -> np.ndarray:
        """(N, classes), of 0 and 1."""
        label_sets = [set(label.split("|")) for label in self.columns["label"]]
        classes = sorted(set.union(*label_sets) - {"No Finding"})
        return np.array([[name in label_set for name in classes] for label_set in label_sets])

    def split_targets(self, target_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of one image each of `target_count` patients, and all rows of the other patients."""
        patients = self.columns["patient"][self.order]
        starts = np.flatnonzero(np.r_[True, patients[1:] != patients[:-1]])
        return self.order[starts[:target_count]], self.order[starts[target_count] :]

    def get_raw_features(self, rows: np.ndarray, zones: int) -> np.ndarray:
        raw_features = self._raw_features[rows]
        return raw_features if zones == 2 else self.encoder.remove_grid(raw_features, self.channels, self.size)

    def fit_projection(self, rows: np.ndarray, zones: int, component_count: int | None = None) -> Projection:
        return fit_projection(
            self.get_raw_features(rows, zones),
            secret=Secret(bytes(32), Path()),  # each fit has a fresh salt
            encoder=self.encoder,
            channels=self.channels,
            size=self.size,
            zones=zones,
            max_component_count=component_count or self.default_component_count,
        )

    def _write_cache(self, directory: Path) -> None:
        rows, image_list = zip(*self._read_images())
        images = np.stack(image_list)
        directory.mkdir(parents=True, exist_ok=True)
        np.save(directory / "images.npy", images)
        np.savez(directory / "columns.npz", **{name: [row[name] for row in rows] for name in rows[0] if name != "file"})
        np.save(directory / "raw.npy", self.encoder.encode(images, zones=2))

    def _read_images(self) -> Iterator[tuple[dict[str, str], np.ndarray]]:
        rows = _list_files(self.workspace.data_directory / self.name)
        torch.manual_seed(0)
        augment = v2.Compose([v2.RandomResizedCrop(self.size, scale=(0.4, 1)), v2.RandomHorizontalFlip()])
        for index in sorted(np.random.default_rng(0).permutation(len(rows))[: self.max_file_count]):
            row = {"patient": str(index)} | rows[index]
            prepared = next(prepare_file(Path(row["file"]), size=self.size, redact_text=True))
            if prepared.exclusion_reason:
                continue
            image = convert_channels(prepared.pixels, self.channels)
            yield row, image
            if self.name == "imagenette":
                yield from ((row, augment(torch.tensor(image)).numpy()) for _ in range(_IMAGENETTE_VIEW_COUNT - 1))


def _list_files(directory: Path) -> list[dict[str, str]]:
    if not (directory / "labels.csv").exists():
        return [{"file": str(path), "label": path.parent.name} for path in sorted(directory.glob("*/*/*"))]
    with (directory / "labels.csv").open() as file:
        return [row | {"file": str(directory / "images" / row["file"])} for row in csv.DictReader(file)]
