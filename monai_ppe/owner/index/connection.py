"""Open a key's index, and create or migrate its tables."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from monai_ppe.core.errors import PPEError, check_format_version
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index.database import Index, get_sidecar_path, has_index_file
from monai_ppe.owner.index.migration import MIGRATED_VERSIONS, migrate_index
from monai_ppe.owner.index.rollback_detection import check_is_latest, describe_rollback
from monai_ppe.owner.index.schema import FORMAT_VERSION, SCHEMA, VOLUME_SCHEMA
from monai_ppe.owner.index.sqlite_file import (
    acquire_lock,
    check_integrity,
    copy_to_temporary,
    get_format_version,
    open_connection,
    translate_errors,
)

_CACHE_SIZE_KB = 32_000


@contextmanager
def open_index(secret: Secret, *, write: bool, allow_outdated: bool = False) -> Iterator[Index]:
    """Open the index of a key. A writer holds an exclusive lock until it exits, and uncommitted changes are dropped.

    Args:
        allow_outdated: do not check that the index is the latest, for a caller that neither sends nor scores images.
    """
    path = get_sidecar_path(secret, "index")
    if not has_index_file(secret):
        if not allow_outdated:
            check_is_latest(None, secret)
        if not write:
            raise PPEError(f"The index {path} is missing; restore it from your backup.")
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    with translate_errors(path), ExitStack() as connections:
        db = connections.enter_context(closing(open_connection(path)))
        acquire_lock(db, write)
        check_integrity(db, path, check_pages=write)
        if not write and get_format_version(db) != FORMAT_VERSION:  # a reader never changes the file
            db = connections.enter_context(closing(copy_to_temporary(db)))
        index = _initialize_index(db, secret)
        if not allow_outdated:
            check_is_latest(index, secret)
        yield index


@contextmanager
def open_temporary_index(secret: Secret) -> Iterator[Index]:
    """Open a temporary copy of the index, or an empty one if there is none yet."""
    path = get_sidecar_path(secret, "index")
    with translate_errors(path), closing(open_connection(path if has_index_file(secret) else "")) as db:
        acquire_lock(db, write=False)
        with closing(copy_to_temporary(db)) as copy:
            index = _initialize_index(copy, secret)
            check_is_latest(index, secret)
            db.execute("COMMIT")
            yield index


def accept_outdated_index(secret: Secret, *, force: bool = False) -> bool:
    """Record the current index, or an empty one, as the latest. Return False if it already is."""
    with open_index(secret, write=True, allow_outdated=True) as index:
        if not force and describe_rollback(index, secret) is None:
            return False
        index.commit_generation(follows_gap=True)
        return True


def _initialize_index(db: sqlite3.Connection, secret: Secret) -> Index:
    path = get_sidecar_path(secret, "index")
    for schema in ("main", "temp"):
        db.execute(f"PRAGMA {schema}.cache_size = -{_CACHE_SIZE_KB}")
    if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        db.executescript(SCHEMA)
        db.execute("INSERT INTO owner VALUES (?)", (secret.fingerprint,))
    if get_format_version(db) not in MIGRATED_VERSIONS:
        check_format_version(f"The index {path}", get_format_version(db), FORMAT_VERSION)
    if db.execute("SELECT fingerprint FROM owner").fetchone()[0] != secret.fingerprint:
        raise PPEError(f"The index {path} belongs to another key; restore that key, or rename this one.")
    if get_format_version(db) in MIGRATED_VERSIONS:
        migrate_index(db)
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'slices'").fetchone():
        db.executescript(VOLUME_SCHEMA)
    return Index(db, secret)
