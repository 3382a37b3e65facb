"""The digest of an export's directory: `find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum`."""

import hashlib
import os
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from monai_ppe.core.manifest import DATALIST, IMAGES, MANIFEST, compute_datalist_digest
from monai_ppe.owner.export.export_directory import compute_checksum, read_file
from monai_ppe.owner.export.file_threads import map_in_threads


def compute_directory_digest(directory: Path, image_checksums: Iterable[tuple[str, str]]) -> str:
    """Combine the datalist and the manifest in `directory` with pairs of an image's id and checksum, sorted by id."""
    checksums = chain(
        [(DATALIST, compute_datalist_digest(directory))],
        ((f"{IMAGES}/{image_id}.png", checksum) for image_id, checksum in image_checksums),
        [(MANIFEST, compute_checksum((directory / MANIFEST).read_bytes()))],
    )
    digest = hashlib.sha256()
    for name, checksum in checksums:
        digest.update(f"{checksum}  ./{name}\n".encode())
    return digest.hexdigest()


def read_directory_digest(directory: Path, sorted_ids: Iterable[str], image_count: int) -> str | None:
    """Read every file of an export. Return None if one cannot be read, or if the directory has any other file."""

    def read_checksum(image_id: str) -> str:
        return compute_checksum(read_file(f"{directory}/{IMAGES}/{image_id}.png"))

    try:
        with os.scandir(directory / IMAGES) as entries:
            if sum(1 for _ in entries) != image_count or set(os.listdir(directory)) != {DATALIST, IMAGES, MANIFEST}:
                return None
        return compute_directory_digest(directory, map_in_threads(read_checksum, sorted_ids))
    except OSError:
        return None
