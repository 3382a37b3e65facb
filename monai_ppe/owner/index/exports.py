"""The exports made with a key, and their runs."""

import json
import os
import secrets
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from monai_ppe.core.cipher_spec import CipherSpec


@dataclass(kw_only=True)
class ExportRecord:
    """One export's settings. A run changes it, and then saves it."""

    export_id: int
    token: str  # random; it marks the directory while a run is unfinished
    is_public: bool
    keep_text: bool
    multi_label: bool
    cipher: CipherSpec | None = None  # until the first run has chosen the channel count
    label_source: str | None = None
    classes: list[str] = field(default_factory=list)
    has_named_classes: bool = False
    is_migrated: bool = False  # from an index of format 1 or 2
    task_name: str = ""
    task_number: int = 0
    last_run_id: int | None = None  # None until it is published


class LegacyCipher(NamedTuple):
    """How an export in an index of format 1 or 2 was prepared and encrypted."""

    spec: CipherSpec
    keep_text: bool


class ExportTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def find_by_token(self, token: str) -> ExportRecord | None:
        return self._find_record("token = ?", token)

    def find_by_digest(self, datalist_digest: str, directory: Path) -> ExportRecord | None:
        """Among exports with equal datalists, prefer the one last recorded at `directory`, and then the newest."""
        return self._find_record(
            "digest = ? ORDER BY folder IS ? DESC, id DESC", datalist_digest, _encode_path(directory)
        )

    def find_by_directory(self, directory: Path) -> ExportRecord | None:
        return self._find_record("folder = ?", _encode_path(directory))

    def create_record(self, *, is_public: bool, keep_text: bool, multi_label: bool) -> ExportRecord:
        token = secrets.token_hex(16)
        rows = self._db.execute(
            "INSERT INTO exports (token, public, keep_text, multi_label) VALUES (?, ?, ?, ?) RETURNING id",
            (token, is_public, keep_text, multi_label),
        ).fetchall()
        row_id = rows[0]["id"]
        return ExportRecord(
            export_id=row_id, token=token, is_public=is_public, keep_text=keep_text, multi_label=multi_label
        )

    def save_record(self, record: ExportRecord, directory: Path) -> None:
        cipher = record.cipher.to_json() if record.cipher else None
        encoded_path = _encode_path(directory)
        self._db.execute("UPDATE exports SET folder = NULL WHERE folder = ?", (encoded_path,))
        self._db.execute(
            """UPDATE exports SET folder = :directory, cipher = :cipher, labelling = :label_source, classes = :classes,
            named = :has_named_classes, public = :is_public, keep_text = :keep_text, multi_label = :multi_label,
            task_name = :task_name, task_number = :task_number WHERE id = :export_id""",
            vars(record) | {"directory": encoded_path, "cipher": cipher, "classes": json.dumps(record.classes)},
        )

    def add_run(
        self,
        export_id: int,
        *,
        is_labeled: bool,
        split_sizes: Mapping[str, int],
        datalist_digest: str,
        directory_digest: str,
    ) -> int:
        """Record a run with the export's saved settings, and return the run's id."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self._db.execute("UPDATE exports SET digest = ? WHERE id = ?", (datalist_digest, export_id))
        rows = self._db.execute(
            """INSERT INTO runs (
                export, finished_at, classes, labelled, cipher, public, counts, datalist_digest, folder_digest)
            SELECT id, ?, classes, ?, cipher, public, ?, digest, ? FROM exports WHERE id = ? RETURNING id""",
            (now, is_labeled, json.dumps(split_sizes), directory_digest, export_id),
        ).fetchall()
        return rows[0]["id"]

    def list_class_lists(self, *, before_preprocessing_version: int | None = None) -> list[list[str]]:
        """Return the class lists of this key's runs, the newest first."""
        rows = self._db.execute(
            """SELECT classes FROM runs WHERE ?1 IS NULL OR cipher ->> 'preprocessing_version' < ?1
            GROUP BY classes ORDER BY max(id) DESC""",
            (before_preprocessing_version,),
        )
        return [json.loads(row["classes"]) for row in rows]

    def list_private_ciphers(self) -> list[CipherSpec]:
        """Return each cipher under which private images were sent."""
        rows = self._db.execute("SELECT DISTINCT cipher FROM runs WHERE NOT public")
        return [CipherSpec.from_json(row["cipher"]) for row in rows]

    def list_legacy_ciphers(self) -> list[LegacyCipher]:
        rows = self._db.execute("SELECT DISTINCT spec, keep_text FROM migrated_ciphers JOIN exports ON id = export")
        return [LegacyCipher(CipherSpec.from_json(row["spec"]), bool(row["keep_text"])) for row in rows]

    def list_without_features(self) -> list[tuple[int, Path]]:
        """Return the id and the directory of each private export whose MinHash features are unknown."""
        rows = self._db.execute("SELECT export, folder FROM lacking_anchors")
        return [(row["export"], Path(os.fsdecode(row["folder"]))) for row in rows]

    def mark_features_known(self, export_id: int) -> None:
        self._db.execute("DELETE FROM lacking_anchors WHERE export = ?", (export_id,))

    def _find_record(self, condition: str, *values: object) -> ExportRecord | None:
        row = self._db.execute(
            f"""SELECT *, (SELECT max(runs.id) FROM runs WHERE export = exports.id) AS last_run
            FROM exports WHERE {condition} LIMIT 1""",
            values,
        ).fetchone()
        if row is None:
            return None
        return ExportRecord(
            export_id=row["id"],
            token=row["token"],
            is_public=bool(row["public"]),
            keep_text=bool(row["keep_text"]),
            multi_label=bool(row["multi_label"]),
            cipher=CipherSpec.from_json(row["cipher"]) if row["cipher"] else None,
            label_source=row["labelling"],
            classes=json.loads(row["classes"]),
            has_named_classes=bool(row["named"]),
            is_migrated=bool(row["migrated"]),
            task_name=row["task_name"],
            task_number=row["task_number"],
            last_run_id=row["last_run"],
        )


def _encode_path(directory: Path) -> bytes:
    return os.fsencode(directory.resolve())
