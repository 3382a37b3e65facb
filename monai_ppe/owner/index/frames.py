"""The result for each frame of an export's files, cached so that no run repeats that work."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.index.database import Index
from monai_ppe.owner.index.serialization import deserialize_keys, serialize_keys, serialize_problem
from monai_ppe.owner.index.slices import SliceRecord
from monai_ppe.owner.sources.base import ScannedFile


@dataclass(frozen=True, kw_only=True)
class Frame:
    """A frame has either an id, or a problem that kept it from being encrypted."""

    index: int
    content_hash: str  # a keyed hash of its pixels, independent of the cipher and the size
    id: str | None = None
    legacy_keys: tuple[str, ...] = ()  # its lookup keys in an index of format 1 or 2
    problem: Problem | None = None
    slices: tuple[SliceRecord, ...] = ()  # of a volume; once stored, `FrameTable.list_slices` returns them


@dataclass(frozen=True, kw_only=True)
class CiphertextRecord:
    """One PNG file of an export, or the raw features that it will be made from."""

    id: str
    checksum: str  # SHA-256 of the file
    boxes: Sequence[Sequence[int]]  # the redacted regions; a volume's slices are stacked, as in its PNG file
    redacted_fraction: float  # of the area
    review_priority: float
    is_converted_to_gray: bool
    minhash_features: bytes | None  # until they are moved to `ImageHashTable`


class FrameTable:
    def __init__(self, index: Index, export_id: int) -> None:
        self._db = index.db
        self._slices = index.slices
        self._export_id = export_id

    def list_for_file(self, file: ScannedFile) -> list[Frame]:
        """Return the frames that were prepared since the file last changed."""
        rows = self._db.execute(
            "SELECT * FROM frames WHERE export = ? AND address = ? AND stamp = ? ORDER BY frame",
            (self._export_id, os.fsencode(file.source_uri), file.file_signature),
        )
        return [
            Frame(
                index=row["frame"],
                content_hash=row["picture"],
                id=row["id"],
                legacy_keys=deserialize_keys(row["aliases"]),
                problem=Problem.from_json(row["problem"]),
            )
            for row in rows
        ]

    def add_frames(self, file: ScannedFile, frames: Iterable[Frame]) -> None:
        source_uri = os.fsencode(file.source_uri)
        for frame in frames:
            self._db.execute(
                "INSERT OR REPLACE INTO frames VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (
                    self._export_id,
                    source_uri,
                    frame.index,
                    file.file_signature,
                    frame.id,
                    frame.content_hash,
                    serialize_keys(frame.legacy_keys),
                    serialize_problem(frame.problem),
                ),
            )
            if frame.id and frame.slices:
                self._slices.add_slices(self._export_id, frame.id, file.source_uri, frame.slices)

    def list_slices(self, image_id: str | None, source_uri: str) -> list[SliceRecord]:
        """Return the slices of an encrypted volume, or an empty list for any other sample."""
        return self._slices.list_slices(self._export_id, image_id or "", source_uri)

    def add_ciphertext(self, ciphertext: CiphertextRecord) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO ciphertexts VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                self._export_id,
                ciphertext.id,
                ciphertext.checksum,
                json.dumps(ciphertext.boxes),
                ciphertext.redacted_fraction,
                ciphertext.review_priority,
                ciphertext.is_converted_to_gray,
                ciphertext.minhash_features,
            ),
        )

    def list_ids(self, prefix: str) -> list[str]:
        """Return the ids of the ciphertexts that start with `prefix`."""
        query = "SELECT id FROM ciphertexts WHERE export = ?1 AND substr(id, 1, length(?2)) = ?2"
        return [row["id"] for row in self._db.execute(query, (self._export_id, prefix))]

    def replace_frame_ids(self, new_ids: Mapping[str, str]) -> None:
        """Give each frame whose id is a key of `new_ids` the corresponding value."""
        rows = self._db.execute("SELECT rowid, id FROM frames WHERE export = ?", (self._export_id,))
        updates = [(new_ids[row["id"]], row["rowid"]) for row in rows if row["id"] in new_ids]
        self._db.executemany("UPDATE frames SET id = ? WHERE rowid = ?", updates)
        self._db.executemany(
            "UPDATE OR REPLACE slices SET id = ? WHERE export = ? AND id = ?",
            [(new_id, self._export_id, old_id) for old_id, new_id in new_ids.items()],
        )

    def delete_ciphertexts(self, image_ids: Iterable[str]) -> None:
        """Delete these records, and the frames that have their ids."""
        values = (self._export_id, json.dumps(list(image_ids)))
        for table in ("frames", "slices", "ciphertexts"):
            self._db.execute(f"DELETE FROM {table} WHERE export = ? AND id IN (SELECT value FROM json_each(?))", values)

    def has_ciphertext(self, image_id: str) -> bool:
        query = "SELECT 1 FROM ciphertexts WHERE export = ? AND id = ?"
        return self._db.execute(query, (self._export_id, image_id)).fetchone() is not None

    def get_ciphertext(self, image_id: str) -> CiphertextRecord:
        query = "SELECT * FROM ciphertexts WHERE export = ? AND id = ?"
        row = self._db.execute(query, (self._export_id, image_id)).fetchone()
        return CiphertextRecord(
            id=image_id,
            checksum=row["checksum"],
            boxes=json.loads(row["boxes"]),
            redacted_fraction=row["blanked"],
            review_priority=row["doubt"],
            is_converted_to_gray=bool(row["made_grey"]),
            minhash_features=row["anchors"],
        )

    def clear_cache(self) -> None:
        """Delete the cached work of an export that was never published."""
        for table in ("frames", "slices", "ciphertexts"):
            self._db.execute(f"DELETE FROM {table} WHERE export = ?", (self._export_id,))

    def drop_features(self, image_id: str) -> None:
        for table in ("slices", "ciphertexts"):
            query = f"UPDATE {table} SET anchors = NULL WHERE export = ? AND id = ?"
            self._db.execute(query, (self._export_id, image_id))
