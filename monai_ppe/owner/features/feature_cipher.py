"""`FeatureCipher`: the ids and the ciphertext of prepared images under one projection."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from monai_ppe.core.approved_settings import FEATURES_SCHEME
from monai_ppe.core.cipher_spec import CipherSpec, find_spec_mismatch
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.cipher import Cipher, EncryptedBatch
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.cipher.pixels import count_slices, flatten_slices
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.projection import ProjectedImages, Projection
from monai_ppe.owner.features.projection_file import load_projection
from monai_ppe.owner.features.samples import encode_samples, project_samples

_ID_BYTES = 16


class FeatureCipher:
    """The counterpart of `Cipher` for the scheme `features`. It pickles as a reference to the saved projection.

    Args:
        secret: the key.
        projection: a projection of that key.
        encoder: the projection's encoder, if its weights have moved since the projection was fitted.
    """

    def __init__(self, secret: Secret, projection: Projection, encoder: Encoder | None = None) -> None:
        self.secret = secret
        self.projection = projection
        self.encoder = encoder or projection.encoder

    @classmethod
    def from_spec(cls, key_file: str | Path | Secret, spec: CipherSpec, encoder: str | Path | None = None) -> Self:
        """Load the projection that a manifest or a checkpoint names.

        Args:
            key_file: the key file, beside which the projection is stored.
            spec: a spec of the scheme `features`. It may be untrusted.
            encoder: a timm model name or a weights file. By default, the weights that the projection names.

        Returns:
            The cipher.

        Raises:
            PPEError: the projection is missing or contradicts `spec`, or the weights are missing or differ.
        """
        secret = key_file if isinstance(key_file, Secret) else Secret.load(key_file)
        projection = load_spec_projection(secret, spec)
        return cls(secret, projection, projection.load_encoder(encoder))

    def describe(self, channels: int, size: int, preprocessing_version: int) -> CipherSpec:
        """Build the `CipherSpec` of this cipher.

        Args:
            channels: the projection's channel count.
            size: the projection's image size.
            preprocessing_version: the version of the reading, redaction and resizing that produced the plaintext.

        Returns:
            The spec.

        Raises:
            PPEError: `channels` or `size` is not the projection's.
        """
        self._check_image_shape((channels, size, size))
        return describe_projection(self.projection, preprocessing_version)

    def project(self, images: np.ndarray) -> ProjectedImages:
        """Encode and project a batch.

        Args:
            images: uint8 (N, C, H, W) or (N, C, H, W, D), with the projection's channels and size.

        Returns:
            The ciphertext, with D last for volumes, and each sample's clip count and misfit flag.

        Raises:
            PPEError: the dtype or shape of `images` is wrong, or the encoder's weights have changed.
        """
        self._check_batch(images)
        samples = project_samples(self.projection, encode_samples(self.encoder, images, self.projection.zones))
        pixels, clip_counts, is_misfit = map(np.array, zip(*samples))
        return ProjectedImages(pixels if images.ndim == 5 else pixels[..., 0], clip_counts, is_misfit)

    def scramble(self, images: np.ndarray) -> np.ndarray:
        """Return only the `pixels` of `project`, which are uint8 of shape (N, 1, s, s) or (N, 1, s, s, D)."""
        return self.project(images).pixels

    def compute_ids(self, images: np.ndarray) -> list[str]:
        """Return the id of each image, without running the encoder. `images` is as for `project`."""
        self._check_batch(images)
        pixel_digests = compute_pixel_digests(self.secret, images)
        return [derive_id(self.secret, self.projection.fingerprint, digest) for digest in pixel_digests]

    def encrypt(self, images: np.ndarray) -> EncryptedBatch:
        """Return the results of `scramble` and `compute_ids`."""
        return EncryptedBatch(self.scramble(images), self.compute_ids(images))

    def decrypt(self, images: Any, ids: Any = None) -> NoReturn:
        """Raise `PPEError`: features are not invertible."""
        raise create_decryption_error("The ciphertext")

    unscramble = decrypt

    def __repr__(self) -> str:
        return f"FeatureCipher(projection={self.projection.fingerprint}, key={self.secret.fingerprint})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_cipher, (self.secret, self.projection.fingerprint, self.encoder)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _check_batch(self, images: np.ndarray) -> None:
        if images.dtype != np.uint8:
            raise PPEError(f"The scheme {FEATURES_SCHEME} takes uint8 images, not {images.dtype}; convert them.")
        self._check_image_shape(images.shape[1:-1] if images.ndim == 5 else images.shape[1:])

    def _check_image_shape(self, shape: tuple[int, ...]) -> None:
        expected_shape = (self.projection.channels, self.projection.size, self.projection.size)
        if shape != expected_shape:
            raise PPEError(
                f"Projection {self.projection.fingerprint} takes images of shape {expected_shape}, not {shape}; "
                "prepare them with its channels and size."
            )


def open_cipher(secret: Secret, spec: CipherSpec, encoder: str | Path | None = None) -> Cipher | FeatureCipher:
    """Return the cipher of `spec`, under any scheme. See `FeatureCipher.from_spec` for `encoder` and the errors."""
    if spec.is_features:
        return FeatureCipher.from_spec(secret, spec, encoder)
    if encoder is not None:
        raise PPEError(f"Only the scheme {FEATURES_SCHEME} has an encoder, and this is {spec.scheme}; omit {encoder}.")
    return Cipher.from_spec(secret, spec)


def load_spec_projection(secret: Secret, spec: CipherSpec) -> Projection:
    """Load the projection that an untrusted `spec` names. Raises `PPEError` if `spec` has any other setting."""
    if spec.projection is None:
        raise PPEError(
            f"The settings have the scheme {spec.scheme} and no projection; take them from an export of the scheme "
            f"{FEATURES_SCHEME}, or from a model that was trained on one."
        )
    projection = load_projection(secret, spec.projection)
    if mismatch := find_spec_mismatch(describe_projection_like(projection, spec), spec, strict=True):
        raise PPEError(
            f"The model or export has {mismatch} as its projection {spec.projection} requires, so it is corrupt or "
            "was altered; copy it again."
        )
    return projection


def describe_projection(projection: Projection, preprocessing_version: int) -> CipherSpec:
    """Return the spec of the ciphertext that `projection` gives."""
    return CipherSpec.for_features(
        size=projection.size,
        channels=projection.channels,
        zones=projection.zones,
        preprocessing_version=preprocessing_version,
        projection=projection.fingerprint,
        component_count=projection.component_count,
    )


def describe_projection_like(projection: Projection, spec: CipherSpec) -> CipherSpec:
    """Return `describe_projection`, with the preprocessing of `spec`, which a projection does not determine."""
    return replace(describe_projection(projection, spec.preprocessing_version), depth=spec.depth, windows=spec.windows)


def compute_pixel_digests(secret: Secret, images: np.ndarray) -> list[str]:
    """Return a keyed hash of each uint8 image or volume. It is equal under all projections, so it is never sent."""
    channels, height, width = images.shape[1:4]
    slices = np.ascontiguousarray(flatten_slices(images))
    return secret.hash_images(f"pixels v1 {channels}x{height}x{width}", slices, _ID_BYTES, count_slices(images))


def derive_id(secret: Secret, fingerprint: str, pixel_digest: str) -> str:
    """Return an image's id under the projection with this `fingerprint`. Part of the format."""
    return secret.compute_hash(f"id v1 {FEATURES_SCHEME} {fingerprint}", pixel_digest.encode()).hexdigest(_ID_BYTES)


def create_decryption_error(subject: str) -> PPEError:
    """Create the error for an attempt to decrypt `subject`, such as an export's directory."""
    return PPEError(
        f"{subject} has the scheme {FEATURES_SCHEME}, which holds no pixels and cannot be decrypted. Use the source "
        "files instead: files.csv, beside the export's private report, lists the file of each id."
    )


def _load_cipher(secret: Secret, fingerprint: str, encoder: Encoder) -> FeatureCipher:
    return FeatureCipher(secret, load_projection(secret, fingerprint), encoder)
