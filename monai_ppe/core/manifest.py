"""The export format: `manifest.json`, `datalist.json` and `images/<id>.png`."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.core.errors import PPEError, check_format_version, format_error
from monai_ppe.core.files import atomic_write, read_png

FORMAT_VERSION = 3  # adds `projection` and `component_count`, under `features`, and `depth` and `windows`
_EARLIER_VERSIONS = (1, 2)
MANIFEST = "manifest.json"
DATALIST = "datalist.json"
IMAGES = "images"
STAGING = "export.partial"  # a directory that exists only while an export is running or interrupted
SPLITS = ("training", "validation", "test")
ID_PATTERN = "[0-9a-f]{32}"

Label = int | list[int] | None

_FIELD_TYPES = {
    "classes": list,
    "class_tags": list,
    "named_classes": bool,
    "multi_label": bool,
    "key_fingerprint": str,
    "text_blanked": bool,
}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Every field that leaves the hospital besides ids, labels and pixels."""

    cipher: CipherSpec
    classes: list[str]
    class_tags: list[str]  # keyed hashes of the class names, which distinguish numbered classes
    named_classes: bool
    multi_label: bool
    key_fingerprint: str
    text_blanked: bool
    # In format 1, a color export could also contain grayscale images, with larger tiles. This is their cipher.
    gray_cipher: CipherSpec | None = None

    def get_cipher(self, channels: int) -> CipherSpec:
        """Return the cipher of the images that have this number of `channels`."""
        if channels == 1 and self.gray_cipher is not None:
            return self.gray_cipher
        return self.cipher

    def write(self, directory: Path) -> None:
        if self.gray_cipher is not None:
            raise PPEError(f"{directory} mixes grayscale and color ciphers, so it is read-only; use a new directory.")
        field_values = {name: getattr(self, name) for name in _FIELD_TYPES}
        stored = {"format_version": FORMAT_VERSION, **self.cipher.to_dict(), **field_values}
        with atomic_write(directory / MANIFEST) as file:
            print(json.dumps(stored, indent=2), file=file)

    @classmethod
    def read(cls, directory: Path) -> Manifest:
        path = directory / MANIFEST
        if not path.exists():
            if (directory / IMAGES).is_dir() or (directory / STAGING).is_dir():
                raise PPEError(f"{directory} is an unfinished export, with no {MANIFEST}; run the same export again.")
            raise PPEError(f"{directory} is not an export: it has no {MANIFEST}. Make one with `monai-ppe export`.")
        stored = _read_json(path)
        version = stored.get("format_version")
        if version not in _EARLIER_VERSIONS:
            check_format_version(str(path), version, FORMAT_VERSION)
        for name, expected_type in _FIELD_TYPES.items():
            if type(stored.get(name)) is not expected_type:
                raise PPEError(f"{path} has no valid {name!r}; copy the export again.")
        try:
            cipher, gray_cipher = (
                _parse_format_1_ciphers(stored) if version == 1 else (CipherSpec.from_dict(stored), None)
            )
            if cipher.is_features and cipher.projection is None:
                raise PPEError("The field projection is missing.")
        except PPEError as error:
            raise PPEError(f"{path} is damaged; copy the export again. {error}") from None
        field_values = {name: stored[name] for name in _FIELD_TYPES}
        return cls(cipher=cipher, gray_cipher=gray_cipher, **field_values)


def _parse_format_1_ciphers(stored: dict[str, Any]) -> tuple[CipherSpec, CipherSpec | None]:
    cipher = CipherSpec.from_legacy_dict(stored)
    if cipher.channels == 1 or cipher.key_scope is not KeyScope.IMAGE:
        return cipher, None
    gray_settings = {"channels": 1, "block_size": stored.get("grey_block_size")}
    return cipher, CipherSpec.from_legacy_dict(stored | gray_settings)


class DatalistEntry(NamedTuple):
    id: str
    label: Label


class Export:
    """A finished export, opened for reading."""

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory)
        self.manifest = Manifest.read(self.directory)
        stored = _read_json(self.directory / DATALIST)
        try:
            self.splits = {split: [self._parse_entry(item) for item in stored[split]] for split in SPLITS}
        except KeyError, TypeError:
            raise PPEError(f"{self.directory / DATALIST} has an invalid entry; copy the export again.") from None

    @property
    def ids(self) -> list[str]:
        return sorted(entry.id for entries in self.splits.values() for entry in entries)

    def read(self, image_id: str) -> np.ndarray:
        """Return a sample's ciphertext: (C, H, W), or (C, H, W, D) for a volume."""
        _, _, side = self.manifest.cipher.ciphertext_shape
        return read_png(get_image_path(self.directory, image_id), side, self.manifest.cipher.depth)

    def _parse_entry(self, item: dict[str, Any]) -> DatalistEntry:
        match = re.fullmatch(rf"{IMAGES}/({ID_PATTERN})\.png", item["image"])
        label = item.get("label")
        if not match or not self._is_valid_label(label):
            raise KeyError
        return DatalistEntry(match[1], label)

    def _is_valid_label(self, label: Any) -> bool:
        class_count = len(self.manifest.classes)
        if label is None:
            return True
        if self.manifest.multi_label:
            return len(label) == class_count
        return label in range(class_count)


def get_image_path(directory: Path, image_id: str) -> Path:
    return directory / IMAGES / f"{image_id}.png"


def compute_class_set_id(class_tags: Sequence[str]) -> str:
    """Identify an ordered list of classes in `predictions.csv`. The prefix stops a spreadsheet parsing a number."""
    return "c" + hashlib.sha256(" ".join(class_tags).encode()).hexdigest()[:12]


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise PPEError(f"{path} cannot be read ({format_error(error)}); copy the export again.") from None


def compute_datalist_digest(directory: Path) -> str:
    """Identify an export's content, independent of its location: the ids in a datalist are hashes of the images."""
    with (directory / DATALIST).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
