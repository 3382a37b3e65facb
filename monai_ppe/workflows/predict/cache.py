"""The cache beside a result table, with which `predict` repeats no work and resumes after it is killed.

The file is an append-only log with one line for each entry: its kind, a tag of its source URI, a MAC and a pickle. The
MAC is keyed with the secret, and covers the pickle, its `CacheKey` and the installed software. So an entry that is
stale, damaged, forged or of another release is never unpickled, and is only a cache miss.
"""

import base64
import hashlib
import hmac
import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

import monai_ppe
from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import atomic_write
from monai_ppe.core.progress import logger
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.path_checks import check_outside_exports

# A new version of one of these may change a header, an image or a probability.
_LIBRARIES = (
    "imagecodecs",
    "nibabel",
    "numba",
    "numpy",
    "pillow",
    "pydicom",
    "python-gdcm",
    "scipy",
    "timm",
    "torch",
)
_PACKAGE_SUFFIXES = (".py", ".npz")


class EntryKind(StrEnum):
    MODEL = "model"
    HEADER = "header"
    PREDICTIONS = "predictions"


class CacheKey(NamedTuple):
    """The cache holds one entry for each `kind` and `source_uri`, which is valid while `state` has the same `repr`."""

    kind: EntryKind
    state: tuple[object, ...]
    source_uri: str = ""


class _Entry(NamedTuple):
    kind: bytes
    uri_tag: bytes
    mac: bytes
    payload: bytes

    def format_line(self) -> bytes:
        return b" ".join(self) + b"\n"


class PredictCache:
    """Open it with `open_cache`, which holds its lock."""

    def __init__(self, path: Path, secret: Secret) -> None:
        self.path = path
        self._secret = secret
        self._entries = {(entry.kind, entry.uri_tag): entry for entry in _read_entries(path)}
        self._is_appendable = False

    @property
    def has_predictions(self) -> bool:
        return any(entry.kind == EntryKind.PREDICTIONS.encode() for entry in self._entries.values())

    def load_entry(self, key: CacheKey) -> Any:
        """Return the value that was saved under `key`, or None."""
        entry = self._entries.get((key.kind.encode(), self._compute_uri_tag(key.source_uri)))
        if entry is None or not hmac.compare_digest(entry.mac, self._compute_mac(key, entry.payload)):
            return None
        return pickle.loads(base64.b64decode(entry.payload))

    def save_entry(self, key: CacheKey, value: object) -> None:
        """Write `value` at once, so that it outlasts this process."""
        if not self._is_appendable:
            self._rewrite_file()
        payload = base64.b64encode(pickle.dumps(value))
        entry = _Entry(
            key.kind.encode(), self._compute_uri_tag(key.source_uri), self._compute_mac(key, payload), payload
        )
        self._entries[entry.kind, entry.uri_tag] = entry
        with open(self.path, "ab", opener=_open_private) as file:
            file.write(entry.format_line())

    def prune_entries(self, source_uris: Iterable[str]) -> None:
        """Keep only the entries of the model and of `source_uris`, so that a deleted file's patient is forgotten."""
        uri_tags = {self._compute_uri_tag(source_uri) for source_uri in ("", *source_uris)}
        self._entries = {name: entry for name, entry in self._entries.items() if entry.uri_tag in uri_tags}
        self._rewrite_file()

    def _rewrite_file(self) -> None:
        """This also drops replaced entries and a partial last line, and restores the permissions."""
        with atomic_write(self.path, "wb", private=True) as file:
            file.writelines(entry.format_line() for entry in self._entries.values())
        self._is_appendable = True

    def _compute_uri_tag(self, source_uri: str) -> bytes:
        return self._secret.compute_tag("predict cache uri", source_uri).encode()

    def _compute_mac(self, key: CacheKey, payload: bytes) -> bytes:
        context = ascii((compute_software_digest(), key)).encode()
        return self._secret.compute_hash("predict cache entry", context + b"\n" + payload).hexdigest().encode()


@contextmanager
def open_cache(table_path: Path, secret: Secret) -> Iterator[PredictCache]:
    """Open the cache of the result table `table_path`, after any other run that writes that table has ended."""
    path = table_path.with_name(f".{table_path.name}.cache")
    check_outside_exports(path.parent)
    with _hold_lock(path.with_name(f"{path.name}.lock"), table_path):
        predict_cache = PredictCache(path, secret)
        try:
            yield predict_cache
        except PPEError:
            if not predict_cache.has_predictions:  # a rejected command leaves no file
                path.unlink(missing_ok=True)
            raise


@cache
def compute_software_digest() -> str:
    """Hash the libraries' versions, and this package's files: builds from different commits may share a version."""
    from cv2 import __version__ as opencv_version  # it has several distribution names

    versions = [[distribution.version for distribution in distributions(name=name)] for name in _LIBRARIES]
    digest = hashlib.sha256(ascii([opencv_version, versions]).encode())
    for path in sorted(Path(monai_ppe.__file__).parent.rglob("*")):
        if path.suffix in _PACKAGE_SUFFIXES:
            digest.update(path.read_bytes())
    return digest.hexdigest()


@contextmanager
def _hold_lock(lock_path: Path, table_path: Path) -> Iterator[None]:
    lock = FileLock(lock_path, mode=0o600)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        logger.info("Waiting for another run that is writing %s.", table_path)
        lock.acquire()
    try:
        yield
    finally:
        with suppress(OSError):  # Windows cannot delete an open file
            lock_path.unlink()  # a waiting `FileLock` detects this, and creates the file again
        lock.release()


def _open_private(path: str, flags: int) -> int:
    """The user may delete the cache during a run, and the next append then creates it."""
    return os.open(path, flags, 0o600)


def _read_entries(path: Path) -> Iterator[_Entry]:
    with suppress(FileNotFoundError, PermissionError), path.open("rb") as file:
        for line in file:
            if len(fields := line.split()) == len(_Entry._fields):
                yield _Entry(*fields)
