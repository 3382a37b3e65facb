"""Key files, and the keyed hashes derived from them."""

import json
import os
import secrets
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError, check_format_version
from monai_ppe.core.local_paths import check_local_path
from monai_ppe.owner.cipher.generation import Generation, write_counter

FORMAT_VERSION = 2  # a key of version 2 is created with a generation counter, and does not export without it
_FORMAT = "monai-ppe key"
_MAX_KEY_FILE_BYTES = 4096
_MAX_CONCATENATED_BYTES = 500_000


class Secret:
    """256 secret bits. Prints and pickles as its file and fingerprint, never as its value."""

    __slots__ = ("_value", "fingerprint", "path", "requires_counter")

    def __init__(self, value: bytes, path: Path, requires_counter: bool = True) -> None:
        self._value = value
        self.requires_counter = requires_counter
        self.path = path
        self.fingerprint = self.compute_hash("fingerprint").hexdigest(8)

    @classmethod
    def load(cls, key_file: str | Path, expected_fingerprint: str | None = None) -> Secret:
        check_local_path(str(key_file))
        path = Path(key_file).expanduser().resolve()
        try:
            with path.open("rb") as file:
                stored = json.loads(file.read(_MAX_KEY_FILE_BYTES))
            if stored["format"] != _FORMAT:
                raise KeyError
            version = stored["format_version"]
            if version != 1:
                check_format_version(f"Key file {key_file}", version, FORMAT_VERSION)
            secret = cls(bytes.fromhex(stored["secret"]), path, requires_counter=version != 1)
        except PPEError:
            raise
        except OSError as error:
            raise PPEError(
                f"Key file {key_file} cannot be read ({error.strerror}); check the path, or run `monai-ppe keygen`."
            ) from None
        except ValueError, KeyError, TypeError:
            raise PPEError(f"{key_file} is not a key file; give one made by `monai-ppe keygen`.") from None
        if secret.fingerprint != stored.get("fingerprint"):
            raise PPEError(f"Key file {key_file} is damaged: it fails its own fingerprint. Restore it from a backup.")
        if expected_fingerprint not in (None, secret.fingerprint):
            raise PPEError(
                f"Wrong key: {key_file} has fingerprint {secret.fingerprint}; use the key with {expected_fingerprint}."
            )
        return secret

    def compute_hash(self, purpose: str, data: Any = b"") -> blake3:
        """Keyed BLAKE3 of `purpose`, a zero byte and `data`. Its output extends to any length."""
        prefix = purpose.encode() + b"\0"
        if getattr(data, "nbytes", 0) < _MAX_CONCATENATED_BYTES:  # BLAKE3 uses full-width SIMD only within one call
            return blake3(prefix + data, key=self._value)
        return blake3(prefix, key=self._value).update(data)

    def hash_images(self, purpose: str, images: np.ndarray, length: int, slice_count: int | None = None) -> list[str]:
        """Return `length` bytes of the keyed hash of each contiguous image, in hexadecimal.

        With `slice_count`, each run of that many images is a volume, which has one hash.
        """
        if slice_count is not None:
            purpose = f"{purpose} slices {slice_count}"
            images = images.reshape(-1, slice_count, *images.shape[1:])
        return [self.compute_hash(purpose, image.data).hexdigest(length) for image in images]

    def compute_tag(self, purpose: str, text: str) -> str:
        return self.compute_hash(purpose, text.encode(errors="backslashreplace")).hexdigest(8)

    def compute_class_tags(self, classes: list[str], task_number: int = 0) -> list[str]:
        """Keyed hashes of class names. `task_number` distinguishes tasks that have the same class names."""
        purpose = f"class of task {task_number}" if task_number else "class"
        return [self.compute_tag(purpose, normalize_class_name(name)) for name in classes]

    def __repr__(self) -> str:
        return f"Secret(fingerprint={self.fingerprint})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_secret, (str(self.path), self.fingerprint)

    def __deepcopy__(self, memo: object) -> Secret:
        return self


def generate_key(key_file: str | Path) -> str:
    """Create a key file that only its owner can read, and its generation counter `<key_file>.generation`.

    Args:
        key_file: the path of the new key. Missing parent directories are created.

    Returns:
        The key's fingerprint, which identifies it without revealing it.

    Raises:
        PPEError: if `key_file` exists. A key is never overwritten.
    """
    check_local_path(str(key_file))
    path = Path(key_file).expanduser()
    value = secrets.token_bytes(32)
    fingerprint = Secret(value, path).fingerprint
    stored = {"format": _FORMAT, "format_version": FORMAT_VERSION, "fingerprint": fingerprint, "secret": value.hex()}
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        raise PPEError(f"{path} already exists, and keygen never overwrites; choose another name.") from None
    try:
        with open(descriptor, "w") as file:
            print(json.dumps(stored, indent=2), file=file, flush=True)
            os.fsync(descriptor)
        write_counter(path, fingerprint, Generation())
    except OSError:
        path.unlink()
        raise
    return fingerprint


def _load_secret(key_file: str, fingerprint: str) -> Secret:
    """cloudpickle stores a function by name. It would copy `Secret.load`, after searching every module for it."""
    return Secret.load(key_file, fingerprint)
