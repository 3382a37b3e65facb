"""A data set's raw features, computed once, and exports of them under any number of keys."""

import csv
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np

from benchmarks.common.workspace import DATASET_OPTIONS, Workspace
from monai_ppe.core.files import encode_png
from monai_ppe.core.manifest import IMAGES, SPLITS, DatalistEntry, Manifest, get_image_path
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.datalist import write_datalist
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.feature_cipher import derive_id, describe_projection
from monai_ppe.owner.features.projection import Projection, fit_projection
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION, prepare_file

# The channels and size of each data set's prepared images.
SHAPES = {
    "nih-findings": (1, 224),
    "covid-cxr": (1, 224),
    "pneumonia": (1, 224),
    "blood-cells": (3, 112),
    "cifar10": (3, 32),
}
SPLIT_NAMES = dict(zip(SPLITS, ("train", "val", "test")))  # as the data sets name them


@dataclass
class EncodedDataset:
    """`max_class_sizes` limits the training and test files of each `cifar10` class. A tenth of the former validate."""

    workspace: Workspace
    name: str
    encoder: Encoder
    max_class_sizes: tuple[int, int] = (5000, 1000)

    def __post_init__(self) -> None:
        self.channels, self.size = SHAPES[self.name]
        options = DATASET_OPTIONS[self.name]
        self.classes = options[options.index("--classes") + 1].split(",")
        self.is_multi_label = "--multi-label" in options
        subset = "-{}-{}".format(*self.max_class_sizes) if self.name == "cifar10" else ""
        self.title = f"{self.name}{subset}-{self.encoder.name}"

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """`raw_features` with 2 zones, `label` and `split`, for each image that `export` would not exclude."""
        path = self.workspace.directory / f"raw-{self.title}.npz"
        if not path.exists():
            np.savez(path, **self._encode_files())
        return dict(np.load(path))

    @cached_property
    def labels(self) -> np.ndarray:
        """(N, classes), of 0 and 1."""
        return np.array([[name in label.split("|") for name in self.classes] for label in self.arrays["label"]], int)

    def get_rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.arrays["split"] == SPLIT_NAMES[split])

    def get_raw_features(self, zones: int) -> np.ndarray:
        raw_features = self.arrays["raw_features"]
        return raw_features if zones == 2 else self.encoder.remove_grid(raw_features, self.channels, self.size)

    def fit_projection(self, secret: Secret, zones: int, rows: np.ndarray, is_public: bool = False) -> Projection:
        return fit_projection(
            self.get_raw_features(zones)[rows],
            secret=secret,
            encoder=self.encoder,
            channels=self.channels,
            size=self.size,
            zones=zones,
            is_public=is_public,
        )

    def write_export(self, directory: Path, secret: Secret, zones: int, is_public: bool) -> None:
        """Write what `export --scheme features` would, without running the encoder again."""
        projection = self.fit_projection(secret, zones, self.get_rows("training"), is_public)
        ciphertexts = projection.project(self.get_raw_features(zones)).pixels
        ids = [derive_id(secret, projection.fingerprint, str(row)) for row in range(len(ciphertexts))]
        (directory / IMAGES).mkdir(parents=True, exist_ok=True)
        for image_id, pixels in zip(ids, ciphertexts):
            get_image_path(directory, image_id).write_bytes(encode_png(pixels, compress=False))
        labels = (self.labels if self.is_multi_label else self.labels.argmax(1)).tolist()
        entries = {split: [DatalistEntry(ids[row], labels[row]) for row in self.get_rows(split)] for split in SPLITS}
        write_datalist(directory, {split: sorted(split_entries) for split, split_entries in entries.items()})
        Manifest(
            cipher=describe_projection(projection, PREPROCESSING_VERSION),
            classes=self.classes,
            class_tags=secret.compute_class_tags(self.classes),
            named_classes=True,
            multi_label=self.is_multi_label,
            key_fingerprint=secret.fingerprint,
            text_blanked=True,
        ).write(directory)

    def prepare_image(self, path: Path) -> np.ndarray | None:
        """Read, redact and resize as `export` does. Return None if the image is excluded."""
        prepared = next(prepare_file(path, size=self.size, redact_text=True))
        return None if prepared.exclusion_reason else convert_channels(prepared.pixels, self.channels)

    def _encode_files(self) -> dict[str, np.ndarray]:
        kept_rows, batches = [], []
        for rows in batched(self._list_files(), 256, strict=False):
            images = []
            for row in rows:
                if (image := self.prepare_image(Path(row["file"]))) is not None:
                    kept_rows.append(row)
                    images.append(image)
            batches.append(self.encoder.encode(np.stack(images), zones=2))
        columns = {name: np.array([row[name] for row in kept_rows]) for name in ("label", "split")}
        return {"raw_features": np.concatenate(batches), **columns}

    def _list_files(self) -> list[dict[str, str]]:
        directory = self.workspace.data_directory / self.name
        if (directory / "labels.csv").exists():
            with (directory / "labels.csv").open() as file:
                return [row | {"file": str(directory / "images" / row["file"])} for row in csv.DictReader(file)]
        if self.name == "cifar10":
            directory = self.workspace.create_subset(self.name, dict(zip(("train", "test"), self.max_class_sizes)))
        paths = sorted(directory.glob("*/*/*"))
        rows = [{"file": str(path), "label": path.parent.name, "split": path.parent.parent.name} for path in paths]
        if not (directory / "val").exists():
            for row in [row for row in rows if row["split"] == "train"][::10]:
                row["split"] = "val"
        return rows
