"""MONAI transforms that decrypt one channel-first image."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ppe.core.approved_settings import DEFAULT_SCHEME
from monai_ppe.owner.transforms.encryption import Encryption


class PerceptualDecrypt(Transform):
    """Decrypt one image. The result is the plaintext after redaction and resizing, not the source file.

    Args:
        key_file: the key that encrypted the image.
        scheme: the scheme that encrypted it.
        block_size: the block size that was used; by default the scheme's own.
        like: a model from `load_model`, an export's directory or a `CipherSpec`, to copy the cipher settings from.
        zones: the zones per axis that were used.
        visible_bits: the value that was used; by default the same as for `Cipher`.

    Raises:
        PPEError: if the key file or a setting is invalid, a setting conflicts with `like`, or the scheme is
            `features`, which cannot be decrypted.

    Example:
        ```python
        plaintext = PerceptualDecrypt("hospital.key")(ciphertext)
        ```
    """

    def __init__(
        self,
        key_file: str | Path,
        scheme: str = DEFAULT_SCHEME,
        block_size: int | None = None,
        *,
        like: Any = None,
        zones: int = 1,
        visible_bits: int | None = None,
    ) -> None:
        self.encryption = Encryption(
            key_file,
            like=like,
            zones=zones,
            scheme=scheme,
            block_size=block_size,
            visible_bits=visible_bits,
            is_for_decryption=True,
        )

    def __call__(self, image: Any, image_id: str | None = None) -> MetaTensor:
        """Decrypt one image, and verify it against its id.

        Args:
            image: (1 or 3, H, W) or (1 or 3, H, W, D) ciphertext of uint8 or uint16.
            image_id: by default `id` in the image's metadata, or else the stem of its file name.

        Returns:
            The plaintext, with the same shape, dtype and device.

        Raises:
            PPEError: if there is no id, the key or a setting is wrong, or the image was altered.
        """
        return self.encryption.decrypt(image, image_id)


class PerceptualDecryptd(MapTransform):
    """Dictionary form of `PerceptualDecrypt`.

    A call returns a copy of the dictionary with each image decrypted. The id comes from `<key>_id` if it is present.

    Args:
        keys: the dictionary entries that hold ciphertext.
        key_file: the key that encrypted the image.
        scheme: the scheme that encrypted it.
        block_size: the block size that was used; by default the scheme's own.
        like: a model from `load_model`, an export's directory or a `CipherSpec`, to copy the cipher settings from.
        zones: the zones per axis that were used.
        visible_bits: the value that was used; by default the same as for `Cipher`.
        allow_missing_keys: if True, skip entries of `keys` that are absent.

    Raises:
        PPEError: as `PerceptualDecrypt` does.

    Example:
        ```python
        item = PerceptualDecryptd("image", "hospital.key")({"image": ciphertext, "image_id": image_id})
        ```
    """

    def __init__(
        self,
        keys: KeysCollection,
        key_file: str | Path,
        scheme: str = DEFAULT_SCHEME,
        block_size: int | None = None,
        *,
        like: Any = None,
        zones: int = 1,
        visible_bits: int | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = PerceptualDecrypt(
            key_file, scheme, block_size, like=like, zones=zones, visible_bits=visible_bits
        )

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        output = dict(data)
        for key in self.key_iterator(data):
            output[key] = self.transform(data[key], data.get(f"{key}_id"))
        return output
