"""One or several exports, pooled."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import SPLITS, Export, Label, get_image_path
from monai_ppe.core.manifest import DatalistEntry as StoredEntry
from monai_ppe.server.data.dataset import DatalistEntry, ExportDataset
from monai_ppe.server.data.spec import DataSpec

ExportPaths = str | Path | Sequence[str | Path] | None


class Exports:
    """One or several exports, pooled. Their keys may differ.

    Args:
        dataset_dir: an export directory, a list of them, or a string of several separated by commas.

    Raises:
        PPEError: a directory is not a complete export, or two exports of one key are labeled for different tasks.
    """

    def __init__(self, dataset_dir: ExportPaths) -> None:
        self.exports = [Export(directory) for directory in _parse_export_paths(dataset_dir)]
        _check_same_task(self.exports)

    @property
    def spec(self) -> DataSpec:
        """The input and classes of a network that trains on all the exports.

        Without exports, this is what a bundle's metadata declares.

        Raises:
            PPEError: the exports have too few classes to train on.
        """
        specs = [DataSpec.from_manifest(export.manifest) for export in self.exports]
        if not specs:
            return DataSpec()
        pooled = _pool_classes(specs)
        min_class_count = 1 if pooled.multi_label else 2
        if len(pooled.classes) < min_class_count:
            directory = self.exports[0].directory
            raise PPEError(f"{directory} has {len(pooled.classes)} classes; training needs labels of two or more.")
        return replace(pooled, cipher=_find_common_cipher([spec.cipher for spec in specs]))

    def get_datalist(self, split: str, spec: DataSpec, labelled: bool = True) -> list[DatalistEntry]:
        """List the images of a split.

        Args:
            split: `training`, `validation`, `test` or `all`.
            spec: the network's spec, whose class indices the labels use.
            labelled: if False, labels are omitted.

        Returns:
            The `image` path, `id` and `label` of each image.

        Raises:
            PPEError: the split is unknown, empty or unlabeled, an image occurs twice, or `spec` is incompatible.
        """
        if split not in (*SPLITS, "all"):
            raise PPEError(f"split must be one of {', '.join(SPLITS)} or all, not {split!r}.")
        datalist = []
        for export in self.exports:
            spec.check_compatible(DataSpec.from_manifest(export.manifest), export.directory)
            datalist += _list_entries(export, split, spec, labelled)
        if self.exports and not datalist:
            raise PPEError(f"The export has no {split} images; export more, or choose another split with --split.")
        if len({datalist_entry["id"] for datalist_entry in datalist}) < len(datalist):
            raise PPEError("Some images are in more than one of these exports; give each export once.")
        return datalist

    def dataset(
        self, split: str, spec: DataSpec | None = None, labelled: bool = True, device: torch.device | str = "cpu"
    ) -> ExportDataset:
        """Open a split as a torch dataset.

        Args:
            split: `training`, `validation`, `test` or `all`.
            spec: a trained model's `spec`, to read the images and index the classes as that model does.
            labelled: False reads an export that has no labels.
            device: where the images are cached.

        Returns:
            A dataset of dictionaries: `image` is uint8 ciphertext of shape (C, H, W) or (C, H, W, D), `label` has a
            0 or 1 for each class, and `id` is the image's id.

        Raises:
            PPEError: the split is unknown, empty or unlabeled, a file is damaged, or `spec` is incompatible.
        """
        if spec is None:
            spec = self.spec if labelled else DataSpec.from_manifest(self.exports[0].manifest)
        return ExportDataset(self.get_datalist(split, spec, labelled), spec, device)


def select_entries(export: Export, split: str) -> list[StoredEntry]:
    """Return the entries of `export` in `split`, which may be `all`."""
    return [entry for name in SPLITS if split in (name, "all") for entry in export.splits[name]]


def _parse_export_paths(dataset_dir: ExportPaths) -> list[str]:
    if not dataset_dir:  # MONAI's checks build a bundle with no data
        return []
    if isinstance(dataset_dir, list | tuple):
        return [str(directory) for directory in dataset_dir]
    text = str(dataset_dir)
    return [text] if Path(text).exists() else text.split(",")


def _check_same_task(exports: list[Export]) -> None:
    """Under one key, a class name has two tags only if the owner exported it for two tasks."""
    first_seen: dict[tuple[str, str], tuple[str, Path]] = {}
    for export in exports:
        manifest = export.manifest
        if not manifest.named_classes:
            continue
        for name, tag in zip(manifest.classes, manifest.class_tags):
            class_key = (manifest.key_fingerprint, normalize_class_name(name))
            first_tag, first_directory = first_seen.setdefault(class_key, (tag, export.directory))
            if tag != first_tag:
                raise PPEError(
                    f"{first_directory} and {export.directory} both have the class {name!r}, but for different tasks; "
                    "train on each alone, or export both with the same --task."
                )


def _pool_classes(specs: list[DataSpec]) -> DataSpec:
    """Named classes are merged. Unnamed ones can only be matched by tag, so the longest list represents all."""
    first = specs[0]
    if not first.named_classes:
        return max(specs, key=lambda spec: len(spec.classes))
    if not all(spec.named_classes for spec in specs):
        return first
    names: dict[str, str] = {}
    tags: dict[str, str] = {}
    for spec in specs:
        for name, tag in zip(spec.classes, spec.class_tags):
            names.setdefault(normalize_class_name(name), name)
            tags.setdefault(normalize_class_name(name), tag)
    return replace(first, classes=list(names.values()), class_tags=list(tags.values()))


def _find_common_cipher(ciphers: list[CipherSpec]) -> CipherSpec:
    """Return the cipher to which the others can be reduced. `get_datalist` rejects those that cannot be."""
    common = replace(
        ciphers[0],
        channels=max(cipher.channels for cipher in ciphers),
        preprocessing_version=max(cipher.preprocessing_version for cipher in ciphers),
    )
    if any(cipher.key_scope is not KeyScope.IMAGE for cipher in ciphers):
        return common
    block_sizes = [cipher.block_size for cipher in ciphers if common.block_size % cipher.block_size == 0]
    return replace(common, block_size=min(block_sizes), visible_bits=min(cipher.visible_bits for cipher in ciphers))


def _list_entries(export: Export, split: str, spec: DataSpec, labelled: bool) -> list[DatalistEntry]:
    entries = select_entries(export, split)
    datalist: list[DatalistEntry] = [
        {"image": str(get_image_path(export.directory, entry.id)), "id": entry.id} for entry in entries
    ]
    if not labelled or not entries:
        return datalist
    if any(entry.label is None for entry in entries):
        raise PPEError(f"{export.directory} has no labels; use inference.yaml, or export with labels.")
    class_indices = spec.map_class_indices(DataSpec.from_manifest(export.manifest), export.directory)
    for datalist_entry, entry in zip(datalist, entries):
        datalist_entry["label"] = _remap_label(entry.label, class_indices)
    return datalist


def _remap_label(label: Label, class_indices: list[int]) -> Label:
    if isinstance(label, list):
        return [is_present for _, is_present in sorted(zip(class_indices, label))]
    return None if label is None else class_indices[label]
