"""The settings that a transform copies from its `like` argument."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Manifest
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.export.model_settings import check_settings_are_approved, check_settings_match
from monai_ppe.owner.features.feature_cipher import FeatureCipher, open_cipher
from monai_ppe.owner.index import get_sidecar_path, open_index


class ReferenceSettings(NamedTuple):
    cipher: CipherSpec
    is_trusted: bool  # a `CipherSpec` is the user's own; the server can write a model or an export
    key_fingerprint: str | None = None  # only under a shared key
    is_redacted: bool = False

    @classmethod
    def read(cls, like: Any) -> ReferenceSettings:
        """Read a `CipherSpec`, a model or an export's directory. Raises `PPEError` for anything else."""
        if isinstance(like, CipherSpec):
            return cls(like, is_trusted=True)
        is_directory = isinstance(like, str | os.PathLike) and Path(like).is_dir()
        source: Any = Manifest.read(Path(like)) if is_directory else getattr(like, "spec", None)
        spec = getattr(source, "cipher", None)
        if not isinstance(spec, CipherSpec):
            raise PPEError(
                f"`like` must be a CipherSpec, a model or an export's directory, not {like!r:.200}; "
                "for a checkpoint, pass like=load_model(path)."
            )
        return cls(
            spec,
            is_trusted=False,
            key_fingerprint=getattr(source, "key_fingerprint", None) if spec.key_scope is KeyScope.SHARED else None,
            is_redacted=bool(getattr(source, "text_blanked", False)),
        )

    def open_cipher(
        self, key_file: str | Path, user_settings: Mapping[str, object], encoder: str | Path | None, public_data: bool
    ) -> Cipher | FeatureCipher:
        """Raises `PPEError` if the key, a value in `user_settings` or `public_data` contradicts these settings."""
        check_settings_match(self.cipher, user_settings, _format_argument)
        secret = key_file if isinstance(key_file, Secret) else Secret.load(key_file)
        if self.key_fingerprint not in (None, secret.fingerprint):
            raise PPEError(
                f"`like` has the shared key {self.key_fingerprint}, and {key_file} is another; pass that key's file."
            )
        cipher = open_cipher(secret, self.cipher, encoder)
        if isinstance(cipher, FeatureCipher):
            _check_projection_use(cipher, public_data)
        return cipher

    def check_is_approved(self, secret: Secret, user_settings: Mapping[str, object]) -> None:
        """Reject an untrusted setting that reveals more than the default."""
        if not self.is_trusted:
            check_settings_are_approved(self.cipher, user_settings, secret, _format_argument)


def read_public_hashes(secret: Secret) -> frozenset[str]:
    """Return the content hashes of the images that this key exported as public, if its index is beside it."""
    if not get_sidecar_path(secret, "index").exists():
        return frozenset()
    with open_index(secret, write=False, allow_outdated=True) as index:
        return index.sent.list_public_content_hashes()


def _check_projection_use(cipher: FeatureCipher, public_data: bool) -> None:
    """Public and private images never share a projection: the public ones would be known pairs."""
    fingerprint = cipher.projection.fingerprint
    if cipher.projection.is_public and not public_data:
        raise PPEError(
            f"Projection {fingerprint} of `like` was fitted on public images, which reveal it, so it cannot protect "
            "private ones; pass public_data=True if these images are public too."
        )
    if public_data and not cipher.projection.is_public:
        raise PPEError(
            f"Projection {fingerprint} of `like` protects private images, and public images would reveal it; with "
            "public_data=True, take `like` from an export made with --public-data."
        )


def _format_argument(name: str, value: object) -> str:
    return f"window={str(value).split()!r}" if name == "windows" else f"{name}={value!r}"
