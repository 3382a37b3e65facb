"""`KEY.projection-FINGERPRINT`: a projection, stored beside its key as safetensors with JSON settings."""

import json
import os
import re
from pathlib import Path

import safetensors.numpy

from monai_ppe.core.errors import PPEError, check_format_version
from monai_ppe.core.files import atomic_write
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.projection import ARRAY_NAMES, Projection

FORMAT_VERSION = 1  # also covers how raw features are computed
_FORMAT = "monai-ppe projection"
_FINGERPRINT = re.compile(r"[0-9a-f]{16}")


def get_projection_path(secret: Secret, fingerprint: str) -> Path:
    """Return the path of a projection. Raises `PPEError` if `fingerprint`, which a server may supply, is malformed."""
    if not _FINGERPRINT.fullmatch(fingerprint):
        raise PPEError(
            f"Projection fingerprint {fingerprint!r:.40} is not 16 hexadecimal digits; "
            "copy the export or the model again."
        )
    return secret.path.with_name(f"{secret.path.name}.projection-{fingerprint}")


def save_projection(secret: Secret, projection: Projection) -> Path:
    """Write `projection` beside the key, atomically and readable only by its owner.

    Returns:
        The file's path.

    Raises:
        PPEError: the file cannot be written.
    """
    path = get_projection_path(secret, projection.fingerprint)
    metadata = {
        "format": _FORMAT,
        "format_version": str(FORMAT_VERSION),
        "settings": json.dumps(projection.get_settings()),
        "encoder_path": json.dumps(str(projection.encoder.path)),
    }
    content = safetensors.numpy.save({name: getattr(projection, name) for name in ARRAY_NAMES}, metadata)
    try:
        with atomic_write(path, "wb", private=True) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise PPEError(
            f"Projection file {path} cannot be written ({error.strerror}); make the key's directory writable."
        ) from None
    return path


def load_projection(secret: Secret, fingerprint: str) -> Projection:
    """Read a projection from beside the key.

    Args:
        secret: the key that the projection was fitted with.
        fingerprint: from a manifest or a checkpoint.

    Returns:
        The projection.

    Raises:
        PPEError: the file is missing, unreadable, corrupt, of another key or of a later format version.
    """
    path = get_projection_path(secret, fingerprint)
    try:
        path.open("rb").close()  # safetensors reports every failure to open a file as a missing file
        projection = _read_projection(path, fingerprint)
        is_intact = projection.compute_fingerprint(secret) == fingerprint
    except FileNotFoundError:
        raise PPEError(
            f"Projection file {path} is missing, and cannot be derived from the key. Restore it from a backup, "
            "or export into a new directory and train again."
        ) from None
    except OSError as error:
        raise PPEError(f"Projection file {path} cannot be read ({error.strerror}); check its permissions.") from None
    except PPEError:
        raise
    except safetensors.SafetensorError, ValueError, KeyError, TypeError:
        is_intact = False
    if not is_intact:
        raise PPEError(f"Projection file {path} is corrupt or belongs to another key; restore it from a backup.")
    return projection


def _read_projection(path: Path, fingerprint: str) -> Projection:
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
        if metadata["format"] != _FORMAT:
            raise KeyError
        check_format_version(f"Projection file {path}", int(metadata["format_version"]), FORMAT_VERSION)
        arrays = {name: file.get_tensor(name) for name in ARRAY_NAMES}
    settings = json.loads(metadata["settings"])
    encoder = Encoder(settings["encoder_name"], settings["encoder_digest"], Path(json.loads(metadata["encoder_path"])))
    other_settings = {
        name: settings[name] for name in ("channels", "size", "zones", "is_public", "salt", "max_residual")
    }
    return Projection(fingerprint=fingerprint, encoder=encoder, **other_settings, **arrays)
