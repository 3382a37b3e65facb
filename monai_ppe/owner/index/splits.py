"""The split of each patient, study and image under a key."""

import sqlite3
from collections.abc import Iterable
from itertools import batched
from typing import NamedTuple

_MAX_KEYS_PER_QUERY = 32  # each count of keys is a statement of its own, and all must fit in SQLite's cache


class SplitSnapshot(NamedTuple):
    """The rows of both tables, to be copied from a temporary index into the real one."""

    splits: list[tuple[str, str]]
    placeholders: set[str]


class SplitTable:
    def __init__(self, db: sqlite3.Connection, table: str = "splits") -> None:
        self._db = db
        self._table = table

    def create_temporary(self) -> SplitTable:
        """Create an empty table, which is dropped when the index is closed."""
        self._db.execute("CREATE TEMP TABLE temporary_splits (name TEXT PRIMARY KEY, split TEXT) WITHOUT ROWID")
        return SplitTable(self._db, "temporary_splits")

    def get_splits(self, keys: Iterable[str]) -> set[str]:
        return set(self.read_splits(keys).values())

    def store_split(self, keys: Iterable[str], split: str) -> None:
        self.write_splits((key, split) for key in keys)

    def read_splits(self, keys: Iterable[str]) -> dict[str, str]:
        """Return the split of each of `keys` that has one."""
        splits: dict[str, str] = {}
        for key_batch in batched(keys, _MAX_KEYS_PER_QUERY, strict=False):
            parameters = ",".join("?" * len(key_batch))
            query = f"SELECT name, split FROM {self._table} WHERE name IN ({parameters})"
            splits.update(self._db.execute(query, key_batch))
        return splits

    def write_splits(self, splits: Iterable[tuple[str, str]]) -> None:
        """Store pairs of a key and a split. A key that has a split already keeps it."""
        self._db.executemany(f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?)", splits)

    def get_placeholders(self) -> set[str]:
        return {row["patient"] for row in self._db.execute("SELECT patient FROM placeholders")}

    def store_placeholders(self, patients: Iterable[str]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO placeholders VALUES (?)", [(patient,) for patient in patients])

    def create_snapshot(self) -> SplitSnapshot:
        rows = self._db.execute(f"SELECT name, split FROM {self._table}")
        return SplitSnapshot([(row["name"], row["split"]) for row in rows], self.get_placeholders())

    def merge_snapshot(self, snapshot: SplitSnapshot) -> None:
        """A key that has a split already keeps it."""
        self.write_splits(snapshot.splits)
        self.store_placeholders(snapshot.placeholders)
