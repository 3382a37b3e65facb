"""Connect to, lock, check and copy the SQLite file of an index."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.core.progress import logger

_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def open_connection(path: Path | str) -> sqlite3.Connection:
    """With an empty path, SQLite makes a temporary database that has no name on the disk."""
    db = sqlite3.connect(path, timeout=1, autocommit=True)
    db.row_factory = sqlite3.Row
    return db


def copy_to_temporary(db: sqlite3.Connection) -> sqlite3.Connection:
    copy = open_connection("")
    db.backup(copy)
    copy.execute("BEGIN")
    return copy


def acquire_lock(db: sqlite3.Connection, write: bool) -> None:
    has_logged = False
    while True:
        try:
            db.execute("BEGIN EXCLUSIVE" if write else "BEGIN")
            db.execute("SELECT count(*) FROM sqlite_master").fetchall()
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname != "SQLITE_BUSY":
                raise
            if db.in_transaction:
                db.execute("ROLLBACK")
            if not has_logged:
                logger.info("Waiting for another command that is using this key's index.")
            has_logged = True
    if write:
        db.execute("PRAGMA locking_mode = EXCLUSIVE")  # hold the lock across commits


def check_integrity(db: sqlite3.Connection, path: Path, check_pages: bool) -> None:
    page_size = db.execute("PRAGMA page_size").fetchone()[0]
    if path.stat().st_size % page_size:
        raise PPEError(_format_corruption_error(path, "is truncated"))
    if check_pages and db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
        raise PPEError(_format_corruption_error(path, "is corrupt"))


def get_format_version(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "").startswith(_CORRUPTION_ERRORS):
            raise PPEError(_format_corruption_error(path, f"is corrupt ({error})")) from error
        raise PPEError(
            f"The index {path} cannot be used ({error}); check the free space and its permissions, and run again."
        ) from error


def _format_corruption_error(path: Path, description: str) -> str:
    return (
        f"The index {path} {description}. Restore it from your backup. Without one, make a new key, or move the index "
        "away and run `monai-ppe accept-index`. Your exports are untouched, and this key still decrypts them."
    )
