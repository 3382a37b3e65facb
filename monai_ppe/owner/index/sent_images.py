"""Every image that an export has ever listed."""

import json
import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.images.readers.common import VOLUME_MODALITIES
from monai_ppe.owner.index.serialization import Labels, deserialize_labels


@dataclass(frozen=True, kw_only=True)
class SentImage:
    id: str
    source_uri: str
    relative_path: str
    frame: int
    identity: Identity
    patient: str
    group: str
    labels: Labels
    split: str
    content_hash: str
    label_run_id: int  # the last run in which a table or a directory assigned these labels


class RelativeOrigin(NamedTuple):
    """Identifies a frame in any copy of its source."""

    relative_path: str
    frame: int
    uid: str


class SentImageTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def list_by_run(self, run_id: int | None) -> Iterator[SentImage]:
        """Yield the images that an export contains after its newest run, `run_id`."""
        return map(parse_sent_image, self._db.execute("SELECT * FROM sent WHERE last_run = ?", (run_id,)))

    def list_ids(self, run_id: int | None) -> Iterator[str]:
        """Yield the ids of those images, each once and sorted."""
        rows = self._db.execute("SELECT DISTINCT id FROM sent WHERE last_run = ? ORDER BY id", (run_id,))
        return (row["id"] for row in rows)

    def list_by_export(self, export_id: int) -> Iterator[SentImage]:
        return map(parse_sent_image, self._db.execute("SELECT * FROM sent WHERE export = ?", (export_id,)))

    def list_outside(self, export_id: int, uri_prefix: str) -> Iterator[SentImage]:
        """Yield the export's images whose URIs do not start with `uri_prefix`."""
        query = "SELECT * FROM sent WHERE export = ?1 AND substr(address, 1, length(?2)) != ?2"
        return map(parse_sent_image, self._db.execute(query, (export_id, os.fsencode(uri_prefix))))

    def is_sent(self, image_id: str, export_id: int | None = None) -> bool:
        """Return whether the export ever listed the image. If `export_id` is None, any export counts."""
        query = "SELECT 1 FROM sent WHERE id = ?1 AND (?2 IS NULL OR export = ?2)"
        return self._db.execute(query, (image_id, export_id)).fetchone() is not None

    def list_public_content_hashes(self) -> frozenset[str]:
        """Return the content hash of each image, volume and distinctive slice that a public export ever listed."""
        rows = self._db.execute(
            """SELECT sent.picture, slices.picture, frame_picture FROM sent
            CROSS JOIN exports ON exports.id = sent.export
            LEFT JOIN slices ON slices.export = sent.export AND slices.id = sent.id AND is_distinctive
            WHERE public"""
        )
        return frozenset(content_hash for row in rows for content_hash in row if content_hash)

    def has_separate_slices(self, export_id: int) -> bool:
        """Return whether the export ever listed several files of one CT, MR or PET series."""
        query = """SELECT 1 FROM sent
            WHERE export = ? AND identity ->> 'series' NOT NULL
                AND identity ->> 'modality' IN (SELECT value FROM json_each(?))
            GROUP BY patient, identity ->> 'series' HAVING count(DISTINCT identity ->> 'uid') > 1"""
        return self._db.execute(query, (export_id, json.dumps(VOLUME_MODALITIES))).fetchone() is not None

    def is_listed_by_run(self, image_id: str, run_id: int | None) -> bool:
        """Return whether an export's newest run, `run_id`, lists the image."""
        query = "SELECT 1 FROM sent WHERE id = ? AND +last_run = ?"
        return self._db.execute(query, (image_id, run_id)).fetchone() is not None

    def list_labels(self, run_id: int | None) -> list[str]:
        """Return the classes that have images in an export's newest run."""
        rows = self._db.execute("SELECT DISTINCT value FROM sent, json_each(labels) WHERE last_run = ?", (run_id,))
        return [row["value"] for row in rows]

    def group_uris_by_origin(self) -> dict[RelativeOrigin, set[str]]:
        """Return the URIs from which each frame was ever sent."""
        uris_by_origin = defaultdict(set)
        for row in self._db.execute("SELECT address, relative, frame, identity ->> 'uid' AS uid FROM sent"):
            origin = RelativeOrigin(row["relative"], row["frame"], row["uid"] or "")
            uris_by_origin[origin].add(os.fsdecode(row["address"]))
        return uris_by_origin

    def get_group(self, image_id: str) -> str | None:
        query = "SELECT family FROM sent WHERE id = ? ORDER BY last_run DESC"
        row = self._db.execute(query, (image_id,)).fetchone()
        return None if row is None else row["family"]


def parse_sent_image(row: sqlite3.Row) -> SentImage:
    return SentImage(
        id=row["id"],
        source_uri=os.fsdecode(row["address"]),
        relative_path=row["relative"],
        frame=row["frame"],
        identity=Identity.from_json(row["identity"]),
        patient=row["patient"],
        group=row["family"],
        labels=deserialize_labels(row["labels"]),
        split=row["split"],
        content_hash=row["picture"],
        label_run_id=row["labelled_run"],
    )
