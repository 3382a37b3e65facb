"""The history of a key's exports: the queries of `link`, `predict` and the ledger."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.index.database import Index
from monai_ppe.owner.index.serialization import Labels, deserialize_labels
from monai_ppe.owner.labels.patient_groups import strip_issuer

_IS_IN_TRAINING = "split IN ('training', 'validation')"


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One run of an export. An index of an older format has no timestamps and no directory digests."""

    run_id: int
    export_id: int
    task_number: int
    finished_at: datetime | None
    classes: list[str]
    has_named_classes: bool
    multi_label: bool
    is_labeled: bool
    cipher: CipherSpec
    is_public: bool
    is_text_redacted: bool
    split_sizes: dict[str, int]
    datalist_digest: str | None
    directory_digest: str | None


@dataclass(frozen=True, kw_only=True)
class ImageOrigin:
    """A frame of a source file that was sent under some id."""

    export_id: int
    source_uri: str
    frame: int
    identity: Identity
    patient: str
    group: str
    split: str
    content_hash: str  # the same for equal pixels, in every export
    run_id: int
    scanned_run_id: int  # the last run that found the file, and did not only carry its image over


@dataclass(frozen=True)
class LabelRecord:
    """The labels that a run assigned to an image. `labels` is None if the run withdrew them."""

    labels: Labels
    split: str
    run_id: int


class History:
    def __init__(self, index: Index) -> None:
        self._db = index.db
        self._slices = index.slices

    def list_runs(self) -> list[RunRecord]:
        """Return all runs, the oldest first."""
        rows = self._db.execute(
            """SELECT runs.*, named, multi_label, keep_text, migrated, task_number
            FROM runs JOIN exports ON exports.id = export ORDER BY runs.id"""
        )
        return [_parse_run(row) for row in rows]

    def find_origins(self, image_id: str) -> list[ImageOrigin]:
        """Return each file with this id, as last scanned. An export reports only the last path of a moved file."""
        rows = self._db.execute("SELECT * FROM sent WHERE id = ? ORDER BY last_run", (image_id,)).fetchall()
        last_run_by_export = {row["export"]: row["last_run"] for row in rows}
        current_rows = [row for row in rows if row["last_run"] == last_run_by_export[row["export"]]]
        newest = {(row["address"], row["frame"]): row for row in sorted(current_rows, key=_get_scanned_run_id)}
        return [_parse_origin(row) for row in newest.values()]

    def list_frames(self, image_id: str, origin: ImageOrigin) -> list[tuple[Identity, int]]:
        """Return the header and the index of each source frame of a volume, or an empty list for a 2-D image."""
        records = self._slices.list_slices(origin.export_id, image_id, origin.source_uri)
        return list(dict.fromkeys((record.identity, record.frame) for record in records))

    def list_labels(self, content_hash: str) -> list[LabelRecord]:
        """Return the labels that each export assigned to an image, the newest first."""
        rows = self._db.execute(
            """SELECT labels, withdrawn, split, labelled_run FROM sent
            WHERE picture = ? AND (labels IS NOT NULL OR withdrawn)
            ORDER BY labelled_run DESC, withdrawn, last_run DESC""",
            (content_hash,),
        )
        return [
            LabelRecord(
                None if row["withdrawn"] else deserialize_labels(row["labels"]), row["split"], row["labelled_run"]
            )
            for row in rows
        ]

    def may_be_in_training(self, origins: list[ImageOrigin]) -> bool:
        """Return whether these images, or others of their patients, were ever sent for training or validation."""
        for group in {origin.group for origin in origins}:
            # A patient id without an issuer may be the same patient as that id with any issuer.
            patient = strip_issuer(group)
            training_groups = self._training_groups_by_patient.get(patient, set())
            if training_groups and (group == patient or training_groups & {group, patient}):
                return True
        query = f"SELECT 1 FROM sent WHERE picture = ? AND {_IS_IN_TRAINING}"
        content_hashes = {origin.content_hash for origin in origins}
        return any(self._db.execute(query, (content_hash,)).fetchone() for content_hash in content_hashes)

    @cached_property
    def _training_groups_by_patient(self) -> dict[str, set[str]]:
        """Read once: a query for each image would scan all the images of its patient."""
        groups = defaultdict(set)
        for row in self._db.execute(f"SELECT DISTINCT +family AS family FROM sent WHERE {_IS_IN_TRAINING}"):
            groups[strip_issuer(row["family"])].add(row["family"])
        return groups

    def group_ids_by_export(self, image_ids: Iterable[str]) -> dict[int, set[str]]:
        """Return the subset of `image_ids` that each export has ever listed."""
        query = "SELECT export, id FROM sent WHERE id IN (SELECT value FROM json_each(?))"
        ids_by_export = defaultdict(set)
        for row in self._db.execute(query, (json.dumps(list(image_ids)),)):
            ids_by_export[row["export"]].add(row["id"])
        return ids_by_export

    def get_test_ids(self, export_id: int) -> set[str]:
        """Return the ids in an export's test split, after its last run."""
        query = "SELECT id FROM sent WHERE split = 'test' AND last_run = (SELECT max(id) FROM runs WHERE export = ?)"
        return {row["id"] for row in self._db.execute(query, (export_id,))}

    def list_modalities(self, image_ids: Iterable[str]) -> set[str]:
        """Return the modalities of these images. An image that is not DICOM has the modality ""."""
        rows = self._db.execute(
            """SELECT DISTINCT coalesce(identity ->> '$.modality', '') AS modality FROM sent
            WHERE id IN (SELECT value FROM json_each(?))""",
            (json.dumps(list(image_ids)),),
        )
        return {row["modality"] for row in rows}


def _parse_run(row: sqlite3.Row) -> RunRecord:
    return RunRecord(
        run_id=row["id"],
        export_id=row["export"],
        task_number=row["task_number"],
        finished_at=datetime.fromisoformat(row["finished_at"]) if row["finished_at"] else None,
        classes=json.loads(row["classes"]),
        has_named_classes=bool(row["named"]),
        multi_label=bool(row["multi_label"]),
        is_labeled=bool(row["labelled"]),
        cipher=CipherSpec.from_json(row["cipher"]),
        is_public=bool(row["public"]),
        is_text_redacted=not (row["keep_text"] or (row["migrated"] and row["public"])),  # which implied --keep-text
        split_sizes=json.loads(row["counts"]),
        datalist_digest=row["datalist_digest"],
        directory_digest=row["folder_digest"],
    )


def _get_scanned_run_id(row: sqlite3.Row) -> int:
    """Withdrawing a label raises `labelled_run` without storing the header again."""
    return min(row["labelled_run"], row["last_run"])


def _parse_origin(row: sqlite3.Row) -> ImageOrigin:
    return ImageOrigin(
        export_id=row["export"],
        source_uri=os.fsdecode(row["address"]),
        frame=row["frame"],
        identity=Identity.from_json(row["identity"]),
        patient=row["patient"],
        group=row["family"],
        split=row["split"],
        content_hash=row["picture"],
        run_id=row["last_run"],
        scanned_run_id=_get_scanned_run_id(row),
    )
