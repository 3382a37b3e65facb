"""An export's directory: its lock file, and the staging area in which a run works until it publishes.

A staged image is masked, so an image that is then excluded is never in the directory in a readable form. Its
name and mask also depend on its checksum, since two encodings of one image may differ in their last bits.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import atomic_write
from monai_ppe.core.manifest import DATALIST, IMAGES, MANIFEST, STAGING, compute_datalist_digest
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.export.file_threads import delete_files
from monai_ppe.owner.index import Index, get_sidecar_path
from monai_ppe.owner.index.exports import ExportRecord

_LOCK_FILE = "claim"
_STAGED_SUFFIX = ".staged"


@dataclass(frozen=True)
class ExportDirectory:
    path: Path
    secret: Secret

    @property
    def staging_directory(self) -> Path:
        return self.path / STAGING

    def get_published_path(self, image_id: str) -> str:
        """Image paths are strings, because creating a `Path` takes as long as reading a small file."""
        return f"{self.path}/{IMAGES}/{image_id}.png"

    def stage_image(self, image_id: str, data: bytes) -> str:
        """Stage an image's PNG file or raw features, unless the directory has them, and return their checksum."""
        checksum = compute_checksum(data)
        if self.read_image(image_id, checksum) is None:
            with atomic_write(Path(self._get_staged_path(image_id, checksum)), "wb") as file:
                file.write(self._toggle_mask(image_id, checksum, data))
        return checksum

    def is_staged(self, image_id: str, checksum: str) -> bool:
        return os.path.exists(self._get_staged_path(image_id, checksum))

    def read_image(self, image_id: str, checksum: str) -> bytes | None:
        """Return an image's PNG file, published or staged, or None if it is missing or corrupt."""
        with suppress(FileNotFoundError):
            png = read_file(self.get_published_path(image_id))
            if compute_checksum(png) == checksum:
                return png
        with suppress(FileNotFoundError):
            png = self._toggle_mask(image_id, checksum, read_file(self._get_staged_path(image_id, checksum)))
            if compute_checksum(png) == checksum:
                return png
        return None

    def find_record(self, index: Index) -> ExportRecord | None:
        """Return the export in this directory, or None if a new one may start. Any other content is rejected."""
        with suppress(FileNotFoundError):
            return self._find_record_by_lock(index, (self.staging_directory / _LOCK_FILE).read_text(errors="replace"))
        if self._is_empty():
            return None
        if not (self.path / IMAGES).is_dir() and not (self.path / MANIFEST).exists():
            raise PPEError(f"{self.path} is not empty and is not an export; choose a new or empty directory.")
        manifest = _try_read_json(self.path / MANIFEST)
        if manifest and manifest.get("key_fingerprint") != self.secret.fingerprint:
            raise PPEError(f"{self.path} was made with another key; use that key, or export to a new directory.")

        record = None
        if (self.path / DATALIST).exists():  # matched by content, since the directory may have moved
            record = index.exports.find_by_digest(compute_datalist_digest(self.path), self.path)
        if record is None and not _try_read_json(self.path / DATALIST):  # lost or corrupt
            record = index.exports.find_by_directory(self.path)
        if record is None:
            raise PPEError(
                f"{self.path} was made with this key, but is not in this key's index, "
                f"{get_sidecar_path(self.secret, 'index')}. Restore the latest index, or the export's latest "
                f"{DATALIST}. If the index is lost, run `monai-ppe accept-index --force`, and export to a new "
                "directory, which may assign patients to other splits."
            )
        return record

    @contextmanager
    def lock_for_export(self, record: ExportRecord) -> Iterator[None]:
        """Lock the directory against other keys. After an error, the lock stays only if there is work to resume."""
        is_existing_directory = self.path.exists()
        is_resumed = self._acquire_lock(record)
        try:
            if not is_resumed and record.cipher is None and not self._is_empty():
                raise self._create_locked_error()
            yield
        except BaseException:
            if not is_resumed and not self._has_work_to_resume():
                self._release_lock()
                if not is_existing_directory:
                    with suppress(OSError):
                        self.path.rmdir()
            raise
        self._release_lock()

    def delete_staged_images(self) -> None:
        with os.scandir(self.staging_directory) as entries:
            delete_files(entry.path for entry in entries if entry.name != _LOCK_FILE)

    def _release_lock(self) -> None:
        """Remove the lock file last."""
        self.delete_staged_images()
        (self.staging_directory / _LOCK_FILE).unlink()
        with suppress(OSError):  # another run may just have locked it
            self.staging_directory.rmdir()

    def _acquire_lock(self, record: ExportRecord) -> bool:
        """Return whether an earlier run left the lock file. Runs under one key are serialized by its index."""
        lock = self.staging_directory / _LOCK_FILE
        text = f"{record.token} {self._compute_owner_tag()}"
        self.staging_directory.mkdir(parents=True, exist_ok=True)
        try:
            with lock.open("x") as file:
                file.write(text)
        except FileExistsError:
            token, _, owner = lock.read_text(errors="replace").partition(" ")
            if token != record.token and owner != self._compute_owner_tag():
                raise self._create_locked_error() from None
            with atomic_write(lock) as file:
                file.write(text)
            return True
        return False

    def _find_record_by_lock(self, index: Index, lock: str) -> ExportRecord | None:
        token, _, owner = lock.partition(" ")
        record = index.exports.find_by_token(token)
        is_unsaved_own_run = owner == self._compute_owner_tag() and not any(self.path.glob(f"{IMAGES}/*"))
        if record is None and not is_unsaved_own_run:
            raise self._create_locked_error()
        return record

    def _create_locked_error(self) -> PPEError:
        return PPEError(
            f"{self.path} is being written under another key or index, or was left unfinished under one; "
            "use that key, or export to a new directory."
        )

    def _compute_owner_tag(self) -> str:
        """Copies of one key at two paths have two indexes, so they count as two owners."""
        return self.secret.compute_tag("claim", str(self.secret.path))

    def _is_empty(self) -> bool:
        return not self.path.exists() or all(entry.name == STAGING for entry in self.path.iterdir())

    def _has_work_to_resume(self) -> bool:
        is_partly_published = (self.staging_directory / MANIFEST).exists()
        return is_partly_published or any(self.staging_directory.glob(f"*{_STAGED_SUFFIX}"))

    def _get_staged_path(self, image_id: str, checksum: str) -> str:
        name = self.secret.compute_tag("staged name", image_id + checksum)
        return f"{self.path}/{STAGING}/{name}{_STAGED_SUFFIX}"

    def _toggle_mask(self, image_id: str, checksum: str, data: bytes) -> bytes:
        mask = self.secret.compute_hash("staged mask", (image_id + checksum).encode()).digest(len(data))
        masked = np.frombuffer(data, np.uint8) ^ np.frombuffer(mask, np.uint8)
        return masked.tobytes()


def read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def compute_checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _try_read_json(path: Path) -> dict[str, object] | None:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return None
