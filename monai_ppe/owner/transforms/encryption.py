"""The settings that the transforms share, and the encryption of a preprocessed image into a `MetaTensor`."""

import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, FEATURES_SCHEME
from monai_ppe.core.cipher_spec import CipherSpec, Depth, KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.cipher import Cipher, EncryptedBatch
from monai_ppe.owner.cipher.pixels import check_pixel_dtype, to_pixel_array
from monai_ppe.owner.export.sample_reader import compute_content_hash
from monai_ppe.owner.export.volume_hashes import compute_slice_hash, compute_slice_hashes, compute_volume_hash
from monai_ppe.owner.features.feature_cipher import FeatureCipher, create_decryption_error
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.images.readers.real_values import StoredPlane
from monai_ppe.owner.images.volumes import PreparedVolume, SliceWindows, Volume, VolumeSettings, prepare_volume
from monai_ppe.owner.transforms.loaded_image import check_image_shape, get_meta, is_volume
from monai_ppe.owner.transforms.reference_settings import ReferenceSettings, read_public_hashes

CIPHER_KEY = "ppe_cipher"  # in the output's metadata: its `CipherSpec`, as JSON


class Encryption:
    """A cipher with its preprocessing settings. See `LoadEncrypted` for the arguments."""

    cipher: Cipher | FeatureCipher

    def __init__(
        self,
        key_file: str | Path,
        *,
        scheme: str,
        block_size: int | None,
        zones: int,
        visible_bits: int | None,
        like: Any,
        size: int | None = None,
        channels: int | None = None,
        keep_text: bool = False,
        redact_text: bool = False,
        public_data: bool = False,
        encoder: str | Path | None = None,
        windows: Sequence[str] = (),
        depth: Depth | None = None,
        selects_slices: bool = False,
        is_for_decryption: bool = False,
    ) -> None:
        if keep_text and redact_text:
            raise PPEError("keep_text=True and redact_text=True contradict each other; pass only one of them.")
        reference = None if like is None else ReferenceSettings.read(like)
        is_features = reference.cipher.is_features if reference else scheme == FEATURES_SCHEME
        if is_features and is_for_decryption:
            raise create_decryption_error("The ciphertext")
        if encoder is not None and not is_features:
            raise PPEError(f"Only the scheme {FEATURES_SCHEME} has an encoder; omit encoder={encoder!r}.")

        self.size = size
        self.channels = channels
        self.public_data = public_data
        self.volume_settings = VolumeSettings.parse(depth, windows)
        self.slice_windows = SliceWindows(self.volume_settings.windows, is_required=selects_slices)
        # None if both kinds are accepted
        self.is_volume = True if (windows and not selects_slices) or depth is not None else None
        if reference:
            arguments = {
                "scheme": None if scheme == DEFAULT_SCHEME else scheme,
                "block_size": block_size,
                "zones": None if zones == 1 else zones,
                "visible_bits": visible_bits,
                "size": size,
                "channels": channels,
                "depth": depth,
                "windows": self.volume_settings.windows_text,
            }
            user_settings = {name: value for name, value in arguments.items() if value is not None}
            self.cipher = reference.open_cipher(key_file, user_settings, encoder, public_data)
            if not (public_data or is_for_decryption):
                reference.check_is_approved(self.cipher.secret, user_settings)
            self.size = reference.cipher.size
            self.channels = reference.cipher.channels
            self.volume_settings = VolumeSettings.from_spec(reference.cipher)
            self.slice_windows = SliceWindows.from_spec(reference.cipher, selects_slices=selects_slices)
            self.is_volume = reference.cipher.is_volume
        elif is_features:
            raise PPEError(
                f"scheme={scheme!r} needs an existing projection, and like is None; pass the directory of a "
                f"{FEATURES_SCHEME} export as like, or like=load_model(path)."
            )
        else:
            self.cipher = Cipher(key_file, scheme, block_size, zones=zones, visible_bits=visible_bits)

        has_private_projection = is_features and not public_data
        self.public_hashes = read_public_hashes(self.cipher.secret) if has_private_projection else frozenset()
        is_redacted_by_default = self.is_for_private_data or bool(reference and reference.is_redacted)
        self.redact_text = (redact_text or is_redacted_by_default) and not keep_text
        if self.size is not None:
            self.cipher.describe(self.channels or 1, self.size, PREPROCESSING_VERSION)  # validates size and channels

    @property
    def has_private_scheme(self) -> bool:
        """Whether the scheme is `features` or has a key per image, unlike the papers' ciphers."""
        return isinstance(self.cipher, FeatureCipher) or self.cipher.scheme.key_scope is KeyScope.IMAGE

    @property
    def is_for_private_data(self) -> bool:
        """Whether text is redacted by default, and the transforms ahead of the encryption are restricted."""
        return self.has_private_scheme and not self.public_data

    @property
    def cache_key(self) -> str:
        """Identifies every setting that affects the output, and the key and projection only by their fingerprints."""
        settings = (self.cipher, self.size, self.channels, self.redact_text, self.public_data, PREPROCESSING_VERSION)
        return repr((*settings, self.is_volume, self.volume_settings))

    def check_is_not_known_pair(self, original: np.ndarray, plane: StoredPlane | None = None) -> None:
        """Keep an image that was exported as public out of a private projection. `original` is as displayed."""
        if self.public_hashes:
            slice_hash = compute_slice_hash(self.cipher.secret, plane.values, plane.rescale) if plane else None
            self._check_is_not_public([compute_content_hash(self.cipher.secret, original), slice_hash])

    def check_volume_is_not_known_pair(self, volume: Volume) -> None:
        if self.public_hashes:
            slice_hashes = compute_slice_hashes(self.cipher.secret, volume)
            self._check_is_not_public([compute_volume_hash(self.cipher.secret, slice_hashes), *slice_hashes])

    def _check_is_not_public(self, content_hashes: Sequence[str | None]) -> None:
        if not self.public_hashes.isdisjoint(content_hashes):
            raise PPEError(
                "The image was exported with --public-data, and with its features it would help to reveal the private "
                "projection of `like`; leave it out, or classify it with `monai-ppe predict`, which sends nothing."
            )

    def prepare_volume(self, volume: Volume) -> PreparedVolume:
        """Preprocess as `export` does. Requires a `size`."""
        assert self.size is not None
        self.check_volume_is_not_known_pair(volume)
        depth, windows = self.volume_settings
        return prepare_volume(volume, size=self.size, redact_text=self.redact_text, windows=windows, depth=depth)

    def encrypt(self, prepared: np.ndarray) -> MetaTensor:
        """The metadata holds the id and the cipher's settings, and none of the source's metadata."""
        if self.is_volume not in (None, prepared.ndim == 4):
            expected, actual = ("volumes", "a 2-D image") if self.is_volume else ("2-D images", "a volume")
            raise PPEError(f"`like`, `window` or `depth` is for {expected}, and the input is {actual}; change them.")
        channels = self.channels or len(prepared)
        height, width = prepared.shape[1:3]
        spec = self.cipher.describe(channels, min(height, width), PREPROCESSING_VERSION)
        spec = self.volume_settings.apply_to(spec, is_volume=prepared.ndim == 4)
        if prepared.ndim == 4:
            slices = [convert_channels(pixels, channels) for pixels in np.moveaxis(prepared, -1, 0)]
            image = np.moveaxis(np.stack(slices), 0, -1)
        else:
            image = convert_channels(prepared, channels)
        if isinstance(self.cipher, FeatureCipher):
            encrypted = _encrypt_features(self.cipher, image)
        else:
            encrypted = self.cipher.encrypt(image[None])
        meta = {"id": encrypted.ids[0]}
        if height == width:
            meta[CIPHER_KEY] = spec.to_json()
        if spec.unvetted_reason and not self.public_data:
            _warn_once(spec.unvetted_reason)
        return MetaTensor(torch.from_numpy(encrypted.pixels[0]), meta=meta)

    def decrypt(self, image: Any, image_id: str | None = None) -> MetaTensor:
        meta = get_meta(image)
        if isinstance(meta.get(CIPHER_KEY), str) and CipherSpec.from_json(meta[CIPHER_KEY]).is_features:
            raise create_decryption_error("The ciphertext")
        image_id = image_id or meta.get("id") or Path(meta.get("filename_or_obj", "")).stem
        if not image_id:
            raise PPEError("The image carries no id; pass image_id, which is its file name in the export.")
        plaintext = self.cipher.decrypt(to_image_tensor(image)[None], [image_id])[0]
        return MetaTensor(plaintext)

    def invert(self, image: Any) -> MetaTensor:
        """Decrypt, and keep `applied_operations` so that earlier transforms can be inverted too."""
        if isinstance(self.cipher, FeatureCipher):
            raise create_decryption_error("The ciphertext")
        if isinstance(image, torch.Tensor) and image.is_floating_point():
            raise PPEError(
                "Only the ciphertext itself can be inverted, not a network's output of floats. "
                "To see where a model looked, use `monai-ppe predict --explain`."
            )
        plaintext = self.decrypt(image)
        plaintext.applied_operations = list(getattr(image, "applied_operations", ()))
        return plaintext


def _encrypt_features(cipher: FeatureCipher, image: np.ndarray) -> EncryptedBatch:
    if image.dtype != np.uint8:
        raise PPEError(
            f"The scheme {FEATURES_SCHEME} takes 8-bit images, and this one is {image.dtype} with values up to "
            f"{image.max()}; pass input_range=(low, high), or use LoadEncrypted."
        )
    projected = cipher.project(image[None])
    if projected.is_misfit[0]:
        warnings.warn(
            f"An image is unlike those that projection {cipher.projection.fingerprint} was fitted on, so a model's "
            "result for it is unreliable; check its modality and preprocessing.",
            stacklevel=4,
        )
    return EncryptedBatch(projected.pixels, cipher.compute_ids(image[None]))


def to_image_tensor(image: Any) -> torch.Tensor:
    """Validate one image or volume, and return it as a tensor without metadata on the same device."""
    pixels = image.as_tensor() if isinstance(image, MetaTensor) else image
    if not is_volume(pixels):
        check_image_shape(tuple(np.shape(pixels)))
    check_pixel_dtype(pixels)
    return pixels if isinstance(pixels, torch.Tensor) else torch.tensor(to_pixel_array(pixels))


@cache
def _warn_once(reason: str) -> None:
    warnings.warn(f"Send this ciphertext nowhere unless its images are public: {reason}.", stacklevel=4)
