"""Migrate an index of an earlier format, inside the caller's transaction.

Exports in an index of format 1 or 2 are never changed again, so only their history is kept: what was sent, under which
cipher, with which label and in which split.
"""

import json
import os
import re
import secrets
import sqlite3
from pathlib import PurePath

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.manifest import SPLITS
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.index.image_hashes import HashedImage, ImageHashTable
from monai_ppe.owner.index.lookup_keys import format_id_key, format_legacy_instance_key, format_legacy_origin_key
from monai_ppe.owner.index.schema import FORMAT_VERSION, GENERATIONS_TABLE, SCHEMA
from monai_ppe.owner.index.splits import SplitTable
from monai_ppe.owner.labels.patient_groups import MAX_STUDIES_OF_SINGLE_PATIENT, format_study_key

MIGRATED_VERSIONS = (1, 2, 3)

_OLD_TABLES = ("owner", "exports", "files", "images", "sent")
_OLD_INDEXES = ("images_by_id", "sent_by_path", "sent_by_family")


_MIGRATION_FROM_3 = f"""
{GENERATIONS_TABLE}
ALTER TABLE exports ADD COLUMN task_name TEXT NOT NULL DEFAULT '';
ALTER TABLE exports ADD COLUMN task_number INTEGER NOT NULL DEFAULT 0;
PRAGMA user_version = {FORMAT_VERSION};
"""


def migrate_index(db: sqlite3.Connection) -> None:
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version == 3:
        db.executescript(_MIGRATION_FROM_3)
        return
    if version == 1:
        db.execute("ALTER TABLE images ADD COLUMN anchors BLOB")
    for index in _OLD_INDEXES:
        db.execute(f"DROP INDEX {index}")
    for table in _OLD_TABLES:
        db.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    db.executescript(SCHEMA)
    db.execute("INSERT INTO owner SELECT * FROM old_owner")

    by_last_run = "SELECT * FROM old_exports ORDER BY (SELECT max(rowid) FROM old_sent WHERE export = old_exports.id)"
    for export in db.execute(by_last_run).fetchall():
        _migrate_export(db, export)
    _store_splits(db)
    for table in _OLD_TABLES:
        db.execute(f"DROP TABLE old_{table}")


def _migrate_export(db: sqlite3.Connection, export: sqlite3.Row) -> None:
    settings = json.loads(export["settings"])
    max_channels = db.execute("SELECT max(channels) FROM old_images WHERE export = ?", (export["id"],)).fetchone()[0]
    channels = export["channels"] or max_channels or 1
    db.execute(
        "INSERT INTO exports VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 1, '', 0)",
        (
            export["id"],
            secrets.token_hex(16),
            export["folder"],
            export["digest"],
            _parse_cipher(export, channels).to_json(),
            settings["--public-data"],
            settings["--keep-text"],
            settings["--multi-label"],
            export["labelling"],
            export["classes"],
            export["named"],
        ),
    )
    for channel_count in (1, 3) if export["channels"] is None else (channels,):
        db.execute(
            "INSERT INTO migrated_ciphers VALUES (?, ?)", (export["id"], _parse_cipher(export, channel_count).to_json())
        )
    if export["digest"] is not None:  # else it was never finished
        run_id = _add_run(db, export["id"])
        _migrate_sent_images(db, export, run_id, channels)
        db.execute(
            """INSERT INTO lacking_anchors SELECT id, folder FROM exports WHERE id = ?1 AND folder IS NOT NULL
            AND NOT public AND EXISTS (SELECT 1 FROM old_images WHERE export = ?1 AND anchors IS NULL)""",
            (export["id"],),
        )


def _parse_cipher(export: sqlite3.Row, channels: int) -> CipherSpec:
    """Gray and color images had tiles of their own size, written as "4 (colour 2)"."""
    settings = json.loads(export["settings"])
    gray_block_size, color_block_size = re.findall(r"\d+", settings["--block-size"])
    return CipherSpec.from_legacy_dict(
        {
            "scheme": settings["--scheme"],
            "block_size": int(gray_block_size if channels == 1 else color_block_size),
            "size": settings["--size"],
            "channels": channels,
            "key_per_image": export["channels"] is None,  # only a shared key fixed the channels
        }
    )


def _add_run(db: sqlite3.Connection, export_id: int) -> int:
    listed_images = "old_images JOIN old_files USING (export, path) WHERE export = ? AND held IS NULL"
    sizes = dict(
        db.execute(f"SELECT split, count(DISTINCT id) FROM {listed_images} GROUP BY split", (export_id,)).fetchall()
    )
    counts = {split: sizes.get(split, 0) for split in SPLITS}
    rows = db.execute(
        """INSERT INTO runs (export, classes, labelled, cipher, public, counts, datalist_digest)
        SELECT id, classes, classes != '[]', cipher, public, ?, digest FROM exports WHERE id = ? RETURNING id""",
        (json.dumps(counts), export_id),
    ).fetchall()
    return rows[0]["id"]


def _migrate_sent_images(db: sqlite3.Connection, export: sqlite3.Row, run_id: int, max_channels: int) -> None:
    """Of an image that was pruned or replaced, nothing was kept but its row in `sent`."""
    classes = json.loads(export["classes"])
    is_private = not json.loads(export["settings"])["--public-data"]
    ciphers = {channels: _parse_cipher(export, channels) for channels in (1, 3)}
    image_hashes = ImageHashTable(db)
    rows = db.execute(
        """SELECT old_sent.*, relative, header_patient, study, uid, channels, anchors, held
        FROM old_sent LEFT JOIN old_images USING (export, path, frame, id)
        LEFT JOIN old_files ON old_files.export = old_images.export AND old_files.path = old_images.path
        WHERE old_sent.export = ?""",
        (export["id"],),
    )
    for row in rows:
        source_uri = os.fsdecode(row["path"])
        relative_path = row["relative"] or PurePath(row["path"].decode(errors="replace")).name
        identity = Identity(patient=row["header_patient"] or "", study=row["study"] or "", uid=row["uid"] or "")
        labels = (
            None
            if row["label"] is None
            else json.dumps([classes[class_index] for class_index in json.loads(row["label"])])
        )
        is_current = row["channels"] is not None and row["held"] is None
        last_run = run_id if is_current else 0
        db.execute(
            "INSERT INTO sent VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
            (
                export["id"],
                row["id"],
                row["path"],
                row["frame"],
                row["split"],
                relative_path,
                identity.to_json(),
                row["patient"],
                row["family"],
                labels,
                format_id_key(row["id"]),
                last_run,
                last_run,
            ),
        )
        if is_private:
            keys = [format_id_key(row["id"]), format_legacy_origin_key(source_uri, row["frame"], identity.uid)]
            if identity.uid:
                keys.append(format_legacy_instance_key(identity.uid, row["frame"]))
            cipher = ciphers[row["channels"] or max_channels]
            image_hashes.add_image(HashedImage(relative_path, cipher), keys, _unpack_legacy_features(row["anchors"]))


def _unpack_legacy_features(stored: bytes | None) -> dict[int, int]:
    """Each feature had its hash above a low byte, whose two halves were its offsets from the tile grid."""
    features = np.frombuffer(stored or b"", "<i8").tolist()
    return {feature >> 8: (feature >> 4 & 0xF) << 16 | feature & 0xF for feature in features}


def _store_splits(db: sqlite3.Connection) -> None:
    """Training takes precedence where old exports disagree: an image that was trained on must never be tested."""
    splits = SplitTable(db)
    for split in SPLITS:
        rows = db.execute(
            """SELECT * FROM sent WHERE split = ? AND labels IS NOT NULL
            AND export IN (SELECT export FROM sent GROUP BY export HAVING count(DISTINCT labels) > 1
                OR max(split != 'test'))""",
            (split,),
        )
        for row in rows:
            identity = Identity.from_json(row["identity"])
            origin = format_legacy_origin_key(os.fsdecode(row["address"]), row["frame"], identity.uid)
            keys = [row["family"], row["picture"], origin]
            if identity.study:
                keys.append(format_study_key(identity.study))
            splits.store_split(keys, split)

    placeholder_rows = db.execute(
        """SELECT patient FROM sent WHERE patient != '' AND family NOT LIKE 'patient %'
        GROUP BY export, patient HAVING count(DISTINCT family) > ? AND min(split) < max(split)""",
        (MAX_STUDIES_OF_SINGLE_PATIENT,),
    )
    splits.store_placeholders([row["patient"].casefold() for row in placeholder_rows])
