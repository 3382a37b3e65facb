"""The result of each export's last run, which stays valid until another run changes what it depends on."""

import hashlib
import sqlite3
from typing import NamedTuple

# `generation` holds the result of `_compute_state_digest`.
_TABLE = """
CREATE TABLE IF NOT EXISTS saved_results (
    export INTEGER PRIMARY KEY, generation TEXT NOT NULL, settings_digest TEXT NOT NULL, listing_digest TEXT NOT NULL,
    summary TEXT NOT NULL
);
"""
# The rows of these tables are never deleted, so their counts change whenever a run adds one.
_COUNTS_QUERY = """
SELECT (SELECT max(id) FROM runs WHERE export = ?), (SELECT count(*) FROM generations WHERE follows_gap),
    (SELECT count(*) FROM sent), (SELECT count(*) FROM originals),
    (SELECT count(*) FROM splits), (SELECT count(*) FROM placeholders)
"""


class SavedResult(NamedTuple):
    listing_digest: str
    summary_json: str
    directory_digest: str
    finished_at: str


class SavedResultTable:
    def __init__(self, db: sqlite3.Connection, export_id: int) -> None:
        self._db = db
        self._export_id = export_id
        self._db.executescript(_TABLE)

    def save_result(self, settings_digest: str, listing_digest: str, summary_json: str) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO saved_results VALUES (?, ?, ?, ?, ?)",
            (self._export_id, self._compute_state_digest(), settings_digest, listing_digest, summary_json),
        )

    def find_result(self, settings_digest: str) -> SavedResult | None:
        row = self._db.execute(
            """SELECT listing_digest, summary, folder_digest, finished_at FROM saved_results JOIN runs USING (export)
            WHERE export = ? AND generation = ? AND settings_digest = ? ORDER BY runs.id DESC""",
            (self._export_id, self._compute_state_digest(), settings_digest),
        ).fetchone()
        return None if row is None else SavedResult(*row)

    def _compute_state_digest(self) -> str:
        """Hash what the exports of a key share. A run of another export that changes nothing keeps this digest."""
        rows = [
            *self._db.execute(_COUNTS_QUERY, (self._export_id,)),
            *self._db.execute("SELECT * FROM exports ORDER BY id"),  # with the digests of their datalists
        ]
        return hashlib.sha256(ascii(list(map(tuple, rows))).encode()).hexdigest()
