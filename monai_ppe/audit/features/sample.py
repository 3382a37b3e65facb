"""The rows of a `features` export that an audit attacks, and their originals, which are read from the source."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ppe.audit.features.originals import OriginalReader
from monai_ppe.audit.image_store import select_evenly
from monai_ppe.audit.leak_summary import get_image_noun
from monai_ppe.audit.public_images import check_public_directory, read_public_images
from monai_ppe.audit.sample import limit_image_count
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Export, compute_datalist_digest
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.cipher.pixels import flatten_slices
from monai_ppe.owner.features.feature_cipher import FeatureCipher
from monai_ppe.owner.index import open_index

MIN_ORIGINAL_COUNT = 32
_MAX_ORIGINAL_COUNT = 2000
_MAX_TARGET_COUNT = 64
_MIN_TRAINING_COUNT = 16
_MAX_ROW_COUNT = 10_000
_MAX_VOLUME_COUNT = 1000
_MAX_READ_SLICE_COUNT = 6000


class SampleRows(NamedTuple):
    """The ciphertext of an image, or of selected slices of a volume."""

    indices: list[int]  # of the slices; [0] for an image
    ciphertext: np.ndarray  # (len(indices), 1, s, s)


@dataclass(frozen=True, kw_only=True)
class FeatureSample:
    """Rows of an export in random order, starting with those that have an original. A row is an image or a slice.

    Attributes:
        ciphertext: (N, 1, s, s).
        labels: (N, classes), of 0 and 1.
        sample_ids: (N,), equal for the rows of one volume.
        patients: (N,), equal for the rows of one patient.
        originals: the prepared NCHW images of the first rows.
        target_rows: the indices of the originals to reconstruct.
        training_rows: the indices of the originals of other patients.
        unavailable_count: the number of images or volumes that were tried, and are missing, unreadable or changed.
        public_images: the images of `--public`, or None.
    """

    export: Export
    cipher: FeatureCipher
    ciphertext: np.ndarray
    labels: np.ndarray
    sample_ids: np.ndarray
    patients: np.ndarray
    originals: np.ndarray
    target_rows: np.ndarray
    training_rows: np.ndarray
    unavailable_count: int
    public_images: np.ndarray | None

    @property
    def spec(self) -> CipherSpec:
        return self.export.manifest.cipher


def load_feature_sample(
    export: Export, key_file: Path, public_directory: Path | None, encoder: str | Path | None
) -> FeatureSample:
    """Read the sample. Raises `PPEError` if the projection, the index or too many originals are unavailable."""
    check_public_directory(public_directory)
    spec = export.manifest.cipher
    secret = Secret.load(key_file, export.manifest.key_fingerprint)
    cipher = FeatureCipher.from_spec(secret, spec, encoder)
    rows = _read_rows(export, _get_max_image_count(spec))
    row_count = sum(len(sample_rows.indices) for sample_rows in rows.values())
    if row_count < MIN_ORIGINAL_COUNT:
        raise PPEError(
            f"{export.directory} has {row_count} {get_image_noun(spec)}s, and an audit of features needs "
            f"{MIN_ORIGINAL_COUNT}; audit the training export, which has the same projection."
        )
    with open_index(secret, write=False) as index:
        export_record = index.exports.find_by_digest(compute_datalist_digest(export.directory), export.directory)
        if export_record is None:
            raise PPEError(
                f"The index of {key_file} does not list {export.directory}, so its originals cannot be found; "
                "audit the export's latest version, or restore the index that made this one."
            )
        records = {image.id: image for image in index.sent.list_by_export(export_record.export_id) if image.id in rows}
        reader = OriginalReader(export.manifest, cipher, partial(index.slices.list_slices, export_record.export_id))
        requests = [(records[sample_id], sample_rows.indices) for sample_id, sample_rows in rows.items()]
        originals, failures = reader.read_originals(requests, _get_max_image_count(spec))
    original_count = sum(map(len, originals.values()))
    if original_count < MIN_ORIGINAL_COUNT:
        raise PPEError(
            f"{export.directory} holds features, which cannot be decrypted, so an audit reads its source files. "
            f"{original_count} of the required {MIN_ORIGINAL_COUNT} {get_image_noun(spec)}s are available. "
            f"{failures[0]} Restore the source, or run the export again from the source's new location."
        )

    public_images = None
    if public_directory is not None:
        public_images = read_public_images(public_directory, spec, _get_max_image_count(spec))
        if len(public_images) < MIN_ORIGINAL_COUNT:
            raise PPEError(
                f"--public {public_directory} has {len(public_images)} readable images, and an audit of features "
                f"needs {MIN_ORIGINAL_COUNT}; add images, or omit --public."
            )
    ids = [*originals, *(sample_id for sample_id in rows if sample_id not in originals)]
    row_ids = [sample_id for sample_id in ids for _ in rows[sample_id].indices]
    patients = np.array([records[sample_id].group or sample_id for sample_id in row_ids])
    target_rows, training_rows = _split_rows(patients[:original_count])
    if public_images is None and len(training_rows) < _MIN_TRAINING_COUNT:
        raise PPEError(
            f"{export.directory} has {len(training_rows)} {get_image_noun(spec)}s of other patients than the attacked "
            f"ones, and the attacks need {_MIN_TRAINING_COUNT} to train on; pass --public."
        )
    return FeatureSample(
        export=export,
        cipher=cipher,
        ciphertext=np.concatenate([rows[sample_id].ciphertext for sample_id in ids]),
        labels=_encode_labels(export, row_ids),
        sample_ids=np.array(row_ids),
        patients=patients,
        originals=np.concatenate(list(originals.values())),
        target_rows=target_rows,
        training_rows=training_rows,
        unavailable_count=len(failures),
        public_images=public_images,
    )


def _get_max_image_count(spec: CipherSpec) -> int:
    return max(MIN_ORIGINAL_COUNT, limit_image_count(_MAX_ORIGINAL_COUNT, spec))


def _read_rows(export: Export, max_original_count: int) -> dict[str, SampleRows]:
    """Return the ciphertext of the first samples. Ids are keyed hashes, so those are random."""
    if not export.manifest.cipher.is_volume:
        return {image_id: SampleRows([0], export.read(image_id)[None]) for image_id in export.ids[:_MAX_ROW_COUNT]}
    volumes = {volume_id: flatten_slices(export.read(volume_id)[None]) for volume_id in export.ids[:_MAX_VOLUME_COUNT]}
    # A volume's source is read whole. With this stride, `_MAX_READ_SLICE_COUNT` slices give enough originals.
    read_count = min(_MAX_READ_SLICE_COUNT, sum(map(len, volumes.values())))
    stride = math.ceil(read_count / max_original_count)
    rows = {}
    row_count = 0
    for volume_id, slices in volumes.items():
        nonblack_indices = np.flatnonzero(slices.any(axis=(1, 2, 3)))
        indices = select_evenly(nonblack_indices, math.ceil(len(nonblack_indices) / stride))
        if indices and row_count < _MAX_ROW_COUNT:
            rows[volume_id] = SampleRows(indices, slices[indices])
            row_count += len(indices)
    return rows


def _split_rows(patients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return target rows from a quarter of the patients, and training rows from the others, each in random order.

    A model that trained on a target's patient would memorize the target from an adjacent slice.
    """
    unique_patients = list(dict.fromkeys(patients))
    target_patients = unique_patients[: max(1, min(_MAX_TARGET_COUNT, len(unique_patients) // 4))]
    rows = np.random.default_rng(0).permutation(len(patients))
    is_target = np.isin(patients[rows], target_patients)
    return rows[is_target][:_MAX_TARGET_COUNT], rows[~is_target]


def _encode_labels(export: Export, ids: list[str]) -> np.ndarray:
    labels_by_id = {entry.id: entry.label for entries in export.splits.values() for entry in entries}
    labels = np.zeros((len(ids), len(export.manifest.classes)))
    for row, image_id in zip(labels, ids):
        label = labels_by_id[image_id]
        if isinstance(label, list):
            row[:] = label
        elif label is not None:
            row[label] = 1
    return labels
