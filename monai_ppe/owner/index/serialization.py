"""Serialize values for the index's columns."""

import json
import marshal
import sqlite3
from collections.abc import Iterator
from functools import lru_cache

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.common.file_status import Problem

type Labels = tuple[str, ...] | None

_PAGE_SIZE = 500


@lru_cache(maxsize=1024)  # many images share few labels
def serialize_labels(labels: Labels) -> str | None:
    return None if labels is None else json.dumps(labels)


@lru_cache(maxsize=1024)
def deserialize_labels(text: str | None) -> Labels:
    return None if text is None else tuple(json.loads(text))


def serialize_keys(keys: tuple[str, ...]) -> str:
    return json.dumps(keys) if keys else "[]"


def deserialize_keys(text: str) -> tuple[str, ...]:
    return () if text == "[]" else tuple(json.loads(text))


def serialize_problem(problem: Problem | None) -> str | None:
    return None if problem is None else problem.to_json()


def pack_identity(identity: Identity) -> bytes:
    """For temporary tables only, whose rows a run reads many times. This unpacks five times as fast as JSON."""
    return marshal.dumps(tuple(identity))


def unpack_identity(data: bytes) -> Identity:
    return Identity._make(marshal.loads(data))


def iterate_rows(db: sqlite3.Connection, table: str, condition: str) -> Iterator[sqlite3.Row]:
    """Yield rows by their `number`, a page at a time, so that the caller may update them during iteration."""
    query = f"SELECT * FROM {table} WHERE number > ? AND ({condition}) ORDER BY number LIMIT {_PAGE_SIZE}"
    last_row_id = 0
    while page := db.execute(query, (last_row_id,)).fetchall():
        yield from page
        last_row_id = page[-1]["number"]
