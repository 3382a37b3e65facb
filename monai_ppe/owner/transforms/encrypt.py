"""MONAI transforms that encrypt one channel-first image that is already in memory."""

from collections.abc import Hashable
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor

from monai_ppe.core.approved_settings import DEFAULT_SCHEME
from monai_ppe.core.preprocessing_record import PREPROCESSING_DIFFERENCE_KEY
from monai_ppe.owner.cipher.pixels import to_pixel_array
from monai_ppe.owner.transforms.base import EncryptMapTransformBase, EncryptTransformBase
from monai_ppe.owner.transforms.caches import install_disk_cache_guard
from monai_ppe.owner.transforms.encryption import Encryption
from monai_ppe.owner.transforms.loaded_image import undo_orientation
from monai_ppe.owner.transforms.plaintext import prepare_plaintext
from monai_ppe.owner.transforms.provenance import ORIENTATION_KEY, Provenance
from monai_ppe.owner.transforms.quantization import parse_input_range
from monai_ppe.owner.transforms.volume_array import restore_volume_orientation

# The inverses of these operations need the image's affine. Their own records already hold the source's.
_AFFINE_RECORD_NAMES = ("SpatialResample", "Orientation")
_AFFINE_KEY = "ppe_affine"


class PerceptualEncrypt(EncryptTransformBase):
    """Turn an image upright, redact its burned-in text, optionally letterbox it, and encrypt it.

    Under `tiles` and `features`, only deterministic transforms with one output for each image may precede it, in the
    same `Compose` and after `RedactText`. The papers' ciphers accept any transform.

    **The origin of an array without metadata cannot be checked.** You must ensure that it is (C, H, W) or
    (C, H, W, D), not transposed, and that it is not a crop or an augmented copy of another image that you send.

    Args:
        key_file: a file created by `generate_key` or `monai-ppe keygen`.
        scheme: `tiles`, or `features` with `like`. The others are broken, are for public images, and emit a warning.
        block_size: the edge length of a block in pixels. Each scheme has its own default; that of `tiles` is 2.
        size: letterbox the image to `size` x `size` pixels. By default the shape is preserved.
        keep_text: if True, do not redact burned-in text.
        like: a model, an export's directory or a `CipherSpec` to copy the cipher settings from; see `LoadEncrypted`.
        zones: zones per axis; `tiles` permutes tiles only within a zone. 1 reveals least.
        channels: 1 or 3, to convert every image to grayscale or RGB. By default the channel count is preserved.
        visible_bits: the number of high bits of each value that `tiles` leaves unmasked; see `Cipher`.
        input_range: `(low, high)`, the values that become 0 and 255; those outside are clipped. It is required unless
            all values are integers from 0 to 65535, which are otherwise taken as they are.
        redact_text: if True, redact burned-in text under `public_data` and the papers' ciphers too.
        public_data: declare the images public, which turns redaction off and allows any preceding transform. Under
            `features` it must be as it was for the export that fitted the projection.
        encoder: under `features`, the timm name or the file of the projection's encoder, if its weights have moved.

    Raises:
        PPEError: if the key file or a setting is invalid, or a setting conflicts with `like`.

    Example:
        ```python
        ciphertext = PerceptualEncrypt("hospital.key", size=224)(array)
        ```
    """

    takes_pixels = True

    def __init__(
        self,
        key_file: str | Path,
        scheme: str = DEFAULT_SCHEME,
        block_size: int | None = None,
        size: int | None = None,
        keep_text: bool = False,
        *,
        like: Any = None,
        zones: int = 1,
        channels: int | None = None,
        visible_bits: int | None = None,
        input_range: tuple[float, float] | None = None,
        redact_text: bool = False,
        public_data: bool = False,
        encoder: str | Path | None = None,
    ) -> None:
        self.input_range = parse_input_range(input_range)
        self.encryption = Encryption(
            key_file,
            like=like,
            size=size,
            zones=zones,
            channels=channels,
            keep_text=keep_text,
            redact_text=redact_text,
            public_data=public_data,
            encoder=encoder,
            scheme=scheme,
            block_size=block_size,
            visible_bits=visible_bits,
        )
        install_disk_cache_guard()

    @property
    def cache_key(self) -> str:
        return f"{super().cache_key} {self.input_range}"

    def __call__(self, image: Any, key: Hashable | None = None) -> MetaTensor:
        """Encrypt one image.

        Args:
            image: a 2-D image from `LoadImage`, with any reader, or a (1 or 3, H, W) array or tensor. Any real dtype.
                A volume is (1 or 3, H, W, D), and gives a result with D last.
            key: the image's dictionary entry, which `PerceptualEncryptd` passes.

        Returns:
            A (1 or 3, H, W) `MetaTensor` on the same device. It is uint8, or uint16 for an input of that dtype or with
                integers over 255, unless `input_range` is set. Under `features` it is (1, s, s), with s * s components.
                Its metadata holds `id`, and does not name the source.

        Raises:
            PPEError: if the shape is invalid, the values need `input_range`, the text cannot be redacted safely, or a
                preceding transform is not allowed or needs `RedactText`.
        """
        plaintext = prepare_plaintext(Provenance(image, self, key), self.encryption, self.input_range)
        self.check_is_not_mask(plaintext.unresized_pixels)
        ciphertext = self.encryption.encrypt(plaintext.pixels)
        ciphertext.meta[PREPROCESSING_DIFFERENCE_KEY] = plaintext.difference
        ciphertext.meta[ORIENTATION_KEY] = plaintext.orientation
        ciphertext.applied_operations = _to_builtin_types(list(getattr(image, "applied_operations", ())))
        if any(record.get("class") in _AFFINE_RECORD_NAMES for record in ciphertext.applied_operations):
            ciphertext.meta[_AFFINE_KEY] = image.affine
        return ciphertext.to(image.device) if isinstance(image, torch.Tensor) else ciphertext

    def inverse(self, image: Any) -> MetaTensor:
        """Decrypt this transform's output into the reader's axis order, which the inverses of earlier steps expect.

        Args:
            image: the ciphertext, with its metadata.

        Returns:
            The plaintext, redacted, quantized and letterboxed.

        Raises:
            PPEError: if `image` was altered or has a float dtype, or the scheme is `features`.
        """
        upright = super().inverse(image)
        restore = restore_volume_orientation if upright.ndim == 4 else undo_orientation
        pixels = restore(to_pixel_array(upright), int(image.meta.get(ORIENTATION_KEY, 0)))
        return MetaTensor(
            torch.from_numpy(pixels.copy()).to(upright.device),
            affine=image.meta.get(_AFFINE_KEY),
            applied_operations=upright.applied_operations,
        )


class PerceptualEncryptd(EncryptMapTransformBase):
    """Dictionary form of `PerceptualEncrypt`.

    A call returns a copy of the dictionary in which each image is replaced by its ciphertext and `<key>_id` is added.
    `<key>_meta_dict` and `<key>_transforms`, which describe the source, are removed.

    Args:
        keys: the dictionary entries that hold images.
        key_file: a file created by `generate_key` or `monai-ppe keygen`.
        scheme: `tiles`, or `features` with `like`. The others are broken, are for public images, and emit a warning.
        block_size: the edge length of a block in pixels. Each scheme has its own default; that of `tiles` is 2.
        size: letterbox the image to `size` x `size` pixels. By default the shape is preserved.
        keep_text: if True, do not redact burned-in text.
        like: a model, an export's directory or a `CipherSpec` to copy the cipher settings from; see `LoadEncrypted`.
        zones: zones per axis; `tiles` permutes tiles only within a zone. 1 reveals least.
        channels: 1 or 3, to convert every image to grayscale or RGB. By default the channel count is preserved.
        visible_bits: the number of high bits of each value that `tiles` leaves unmasked; see `Cipher`.
        input_range: `(low, high)`, the values that become 0 and 255; those outside are clipped. It is required unless
            all values are integers from 0 to 65535, which are otherwise taken as they are.
        redact_text: if True, redact burned-in text under `public_data` and the papers' ciphers too.
        public_data: declare the images public, which turns redaction off and allows any preceding transform. Under
            `features` it must be as it was for the export that fitted the projection.
        encoder: under `features`, the timm name or the file of the projection's encoder, if its weights have moved.
        allow_missing_keys: if True, skip entries of `keys` that are absent.

    Raises:
        PPEError: as `PerceptualEncrypt` does; and under a private scheme, if one of several `keys` is a mask.

    Example:
        ```python
        steps = [LoadImaged("image"), EnsureChannelFirstd("image")]
        item = Compose([*steps, PerceptualEncryptd("image", "hospital.key", size=224)])({"image": "chest.png"})
        ```
    """

    def __init__(
        self,
        keys: KeysCollection,
        key_file: str | Path,
        scheme: str = DEFAULT_SCHEME,
        block_size: int | None = None,
        size: int | None = None,
        keep_text: bool = False,
        *,
        like: Any = None,
        zones: int = 1,
        channels: int | None = None,
        visible_bits: int | None = None,
        input_range: tuple[float, float] | None = None,
        redact_text: bool = False,
        public_data: bool = False,
        encoder: str | Path | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        transform = PerceptualEncrypt(
            key_file,
            scheme,
            block_size,
            size,
            keep_text,
            like=like,
            zones=zones,
            channels=channels,
            visible_bits=visible_bits,
            input_range=input_range,
            redact_text=redact_text,
            public_data=public_data,
            encoder=encoder,
        )
        super().__init__(keys, transform, allow_missing_keys)


def _to_builtin_types(value: Any) -> Any:
    """A disk cache loads with `weights_only=True`, which rejects the enums and arrays in MONAI's records."""
    match value:
        case Enum():
            return value.value
        case np.generic():
            return value.item()
        case np.ndarray():
            return torch.tensor(value)
        case dict():
            return {_to_builtin_types(name): _to_builtin_types(item) for name, item in value.items()}
        case list():
            return [_to_builtin_types(item) for item in value]
        case tuple():
            return tuple(map(_to_builtin_types, value))
    return value
