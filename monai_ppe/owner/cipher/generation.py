"""`KEY.generation`: the latest generation of the index, stored outside it so that an older index is detected."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from monai_ppe.core.files import atomic_write


class Generation(NamedTuple):
    """One state of an index. The random `token` tells apart two indexes that diverged from one backup."""

    number: int = 0
    token: str = ""


def get_counter_path(key_path: Path) -> Path:
    return key_path.with_name(f"{key_path.name}.generation")


def read_counter(key_path: Path, fingerprint: str) -> Generation | None:
    """Return None if the counter file is missing, is corrupt, or belongs to another key."""
    try:
        stored = json.loads(get_counter_path(key_path).read_bytes())
        generation = Generation(int(stored["number"]), str(stored["token"]))
        return generation if stored["key_fingerprint"] == fingerprint else None
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None


def write_counter(key_path: Path, fingerprint: str, generation: Generation) -> None:
    stored = {"key_fingerprint": fingerprint, **generation._asdict()}
    with atomic_write(get_counter_path(key_path), private=True) as file:
        print(json.dumps(stored), file=file, flush=True)
        os.fsync(file.fileno())
