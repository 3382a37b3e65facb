"""The slices of each encrypted volume, by which it is recognized in another window, at another depth, or as images."""

import json
import os
import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from monai_ppe.owner.common.dicom_identifiers import Identity


class SliceRecord(NamedTuple):
    """A slice before the depth is set, or an acquired plane of a resliced volume, which has only a `frame_hash`."""

    source_uri: str
    relative_path: str
    frame: int
    identity: Identity
    content_hash: str | None = None  # of its real values; None if it is constant
    frame_hash: str | None = None  # the content hash that the frame has as a 2-D image
    boxes: Sequence[Sequence[int]] | None = None  # its redacted regions; None if it is not sent as a slice
    is_aligned: bool = True  # `boxes` also apply to that 2-D image
    is_distinctive: bool = True  # no other patient can have an equal one
    minhash_features: bytes | None = None  # until they are moved to `ImageHashTable`

    @property
    def hashes(self) -> list[str]:
        return [value for value in (self.content_hash, self.frame_hash) if value]

    @property
    def is_withheld(self) -> bool:
        """Whether the slice was sent black, because of its earlier redaction."""
        return self.content_hash is not None and self.boxes is None


class SliceTable:
    """A volume is identified by its export, its id, and the URI of the file that represents it."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add_slices(self, export_id: int, image_id: str, sample_uri: str, records: Iterable[SliceRecord]) -> None:
        volume_key = (export_id, image_id, os.fsencode(sample_uri))
        self._db.execute("DELETE FROM slices WHERE export = ? AND id = ? AND sample = ?", volume_key)
        self._db.executemany(
            "INSERT INTO slices VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [(*volume_key, number, *_serialize_record(record)) for number, record in enumerate(records)],
        )

    def list_slices(self, export_id: int, image_id: str, sample_uri: str) -> list[SliceRecord]:
        """Return a volume's slices in order, or an empty list for a 2-D image."""
        query = "SELECT * FROM slices WHERE export = ? AND id = ? AND sample = ? ORDER BY number"
        return [_parse_row(row) for row in self._db.execute(query, (export_id, image_id, os.fsencode(sample_uri)))]


def _serialize_record(record: SliceRecord) -> tuple[object, ...]:
    return (
        os.fsencode(record.source_uri),
        record.relative_path,
        record.frame,
        record.identity.to_json(),
        record.content_hash,
        record.frame_hash,
        None if record.boxes is None else json.dumps(record.boxes),
        record.is_aligned,
        record.is_distinctive,
        record.minhash_features,
    )


def _parse_row(row: sqlite3.Row) -> SliceRecord:
    return SliceRecord(
        source_uri=os.fsdecode(row["address"]),
        relative_path=row["relative"],
        frame=row["frame"],
        identity=Identity.from_json(row["identity"]),
        content_hash=row["picture"],
        frame_hash=row["frame_picture"],
        boxes=None if row["boxes"] is None else json.loads(row["boxes"]),
        is_aligned=bool(row["is_aligned"]),
        is_distinctive=bool(row["is_distinctive"]),
        minhash_features=row["anchors"],
    )
