"""The secret affine map from raw features to ciphertext, and how it is fitted."""

import json
import math
import secrets
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ppe.core.approved_settings import MAX_COMPONENT_COUNT, get_max_component_count
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import Encoder, load_encoder
from monai_ppe.owner.features.rotation import derive_rotation
from monai_ppe.owner.features.weights import is_file_reference, read_weights
from monai_ppe.owner.features.whitening import fit_whitening

MIN_FIT_IMAGE_COUNT = 100  # fewer lose over 0.03 of AUC on X-rays; see docs/features.md
MAX_FIT_IMAGE_COUNT = 8000  # a larger training split is sampled, which bounds time and memory
ZERO_LEVEL = 128
LEVELS_PER_DEVIATION = 28
ARRAY_NAMES = ("mean", "scale", "components", "mixing")
_SALT_BYTES = 16
_MAX_GRAY_IMAGE_FRACTION = 0.1  # of a set that counts as color


class ProjectedImages(NamedTuple):
    """The result of `Projection.project`.

    Attributes:
        pixels: the ciphertext, uint8 of shape (N, 1, s, s).
        clip_counts: for each image, the number of values outside 0 to 255 before clipping.
        is_misfit: for each image, whether it is unlike those that the projection was fitted on.
    """

    pixels: np.ndarray
    clip_counts: np.ndarray
    is_misfit: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Projection:
    """Maps raw features to `(raw_features - mean) * scale @ components @ mixing`. Secret, and holds patient data.

    Attributes:
        fingerprint: a keyed hash of all other attributes except the encoder's path. It may be published.
        encoder: the encoder whose features were fitted, with the path that its weights had then.
        channels: the channel count of the prepared images.
        size: their height and width.
        zones: 1 or 2.
        is_public: whether it is for public images, which must never share a projection with private ones.
        salt: the random input from which the key derives the rotation, in hexadecimal.
        mean: (D,), the mean of the raw features.
        scale: (D,), the factors that standardize and weight them.
        components: (D, K), orthonormal principal components.
        mixing: (K, K), the whitening followed by the rotation.
        max_residual: the squared distance from the components' span above which an image is a misfit.
    """

    fingerprint: str
    encoder: Encoder
    channels: int
    size: int
    zones: int
    is_public: bool
    salt: str
    mean: np.ndarray
    scale: np.ndarray
    components: np.ndarray
    mixing: np.ndarray
    max_residual: float

    def __repr__(self) -> str:
        return f"Projection(fingerprint={self.fingerprint})"

    @property
    def component_count(self) -> int:
        """The number of values in each ciphertext, a perfect square."""
        return len(self.mixing)

    @property
    def matrix(self) -> np.ndarray:
        """(D, K), such that `(raw_features - mean) @ matrix` is the ciphertext in standard deviations."""
        return self.scale[:, None] * self.components @ self.mixing

    def project(self, raw_features: np.ndarray) -> ProjectedImages:
        """Encrypt raw features.

        Args:
            raw_features: (N, D), from `Encoder.encode` with this projection's channels, size and zones.

        Returns:
            The ciphertext, with clip counts and misfit flags.

        Raises:
            PPEError: `raw_features` has another shape, or is not finite.
        """
        _check_features(raw_features, len(self.mean))
        standardized = (raw_features - self.mean) * self.scale
        scores = standardized @ self.components
        residuals = np.square(standardized).sum(1) - np.square(scores).sum(1)
        levels = np.rint(ZERO_LEVEL + LEVELS_PER_DEVIATION * (scores @ self.mixing))
        clipped_levels = levels.clip(0, 255)
        edge = math.isqrt(self.component_count)
        return ProjectedImages(
            pixels=clipped_levels.astype(np.uint8).reshape(-1, 1, edge, edge),
            clip_counts=np.count_nonzero(levels != clipped_levels, axis=1),
            is_misfit=residuals > self.max_residual,
        )

    def load_encoder(self, name_or_file: str | Path | None = None) -> Encoder:
        """Find the weights that this projection was fitted with.

        Args:
            name_or_file: where to look. By default, at their earlier path and then on Hugging Face.

        Returns:
            The encoder.

        Raises:
            PPEError: the weights cannot be found, or have another digest.
        """
        if name_or_file is None:
            name_or_file = self.encoder.path if self.encoder.path.is_file() else self.encoder.name
        if is_file_reference(name_or_file):
            path = Path(name_or_file).expanduser().absolute()
            _, digest = read_weights(path)
            encoder = Encoder(self.encoder.name, digest, path)
        else:
            encoder = load_encoder(name_or_file)
        if (encoder.name, encoder.digest) != (self.encoder.name, self.encoder.digest):
            raise PPEError(
                f"Encoder {name_or_file} has SHA-256 {encoder.digest}, but projection {self.fingerprint} was fitted "
                f"with {self.encoder.name} of SHA-256 {self.encoder.digest}; give that weights file as the encoder."
            )
        return encoder

    def get_settings(self) -> dict[str, Any]:
        """Return the fingerprinted attributes that are not arrays, as JSON values."""
        return {
            "encoder_name": self.encoder.name,
            "encoder_digest": self.encoder.digest,
            "channels": self.channels,
            "size": self.size,
            "zones": self.zones,
            "is_public": self.is_public,
            "salt": self.salt,
            "max_residual": self.max_residual,
        }

    def compute_fingerprint(self, secret: Secret) -> str:
        """Return the keyed hash of the settings and the arrays."""
        arrays = [getattr(self, name) for name in ARRAY_NAMES]
        header = json.dumps([self.get_settings(), [array.shape for array in arrays]], sort_keys=True)
        keyed_hash = secret.compute_hash("projection", header.encode())
        for array in arrays:
            keyed_hash.update(array.astype("<f4").tobytes())
        return keyed_hash.hexdigest(8)


def fit_projection(
    raw_features: np.ndarray,
    *,
    secret: Secret,
    encoder: Encoder,
    channels: int,
    size: int,
    zones: int,
    is_public: bool = False,
    is_volume: bool = False,
    max_component_count: int | None = None,
    groups: np.ndarray | None = None,
) -> Projection:
    """Fit a new projection, with a fresh salt.

    Args:
        raw_features: (N, D), the training split's features. A memory map is read for `MAX_FIT_IMAGE_COUNT` rows only.
        secret: the key.
        encoder: the encoder that computed `raw_features`.
        channels: the channel count of the prepared images.
        size: their height and width.
        zones: 1 or 2.
        is_public: whether the images are public.
        is_volume: whether the images are slices, whose channels are windows.
        max_component_count: the limit on the ciphertext's length, which is also at most N / 2. By default, the most
            that is approved for these images.
        groups: (N,), for each row the index of its volume. The rows of one volume are held out together.

    Returns:
        The projection, not yet saved.

    Raises:
        PPEError: there are fewer than `MIN_FIT_IMAGE_COUNT` distinct images.
    """
    group_sizes = encoder.get_group_sizes(channels, size, zones)
    salt = secrets.token_hex(_SALT_BYTES)
    generator = np.random.default_rng(int(secret.compute_hash("projection sample", salt.encode()).hexdigest(), 16))
    row_order = generator.permutation(len(raw_features))[:MAX_FIT_IMAGE_COUNT]
    if groups is not None:
        group_ranks = generator.permutation(groups.max(initial=0) + 1)
        row_order = row_order[group_ranks[groups[row_order]].argsort()]
    sample = raw_features[row_order]
    _check_features(sample, sum(group_sizes))
    check_image_count(len({hash(row.tobytes()) for row in sample}))

    if max_component_count is None:
        has_color = channels == 3 and not is_volume and not _has_many_gray_images(sample)
        max_component_count = MAX_COMPONENT_COUNT if is_public else get_max_component_count(has_color)
    whitening = fit_whitening(sample, group_sizes, min(max_component_count, len(sample) // 2))
    rotation = derive_rotation(secret, salt, len(whitening.matrix))
    projection = Projection(
        fingerprint="",
        encoder=encoder,
        channels=channels,
        size=size,
        zones=zones,
        is_public=is_public,
        salt=salt,
        mean=whitening.mean,
        scale=whitening.scale,
        components=whitening.components,
        mixing=(whitening.matrix @ rotation).astype(np.float32),
        max_residual=whitening.max_residual,
    )
    return replace(projection, fingerprint=projection.compute_fingerprint(secret))


def check_image_count(training_image_count: int) -> None:
    """Raise `PPEError` if `training_image_count` is too small to fit a projection."""
    if training_image_count < MIN_FIT_IMAGE_COUNT:
        raise PPEError(
            f"The features scheme needs at least {MIN_FIT_IMAGE_COUNT} distinct training images to fit its "
            f"projection, and there are {training_image_count}; add images, or use the tiles scheme."
        )


def _has_many_gray_images(raw_features: np.ndarray) -> bool:
    from monai_ppe.owner.features.histograms import find_gray_images  # imports torch

    return bool(find_gray_images(raw_features).mean() > _MAX_GRAY_IMAGE_FRACTION)


def _check_features(raw_features: np.ndarray, feature_count: int) -> None:
    if raw_features.shape[1:] != (feature_count,):
        raise PPEError(
            f"raw_features has shape {raw_features.shape}, expected (N, {feature_count}); "
            "encode the images with the projection's encoder, channels, size and zones."
        )
    if not np.isfinite(raw_features).all():
        raise PPEError("raw_features has NaN or infinite values; check the encoder's weights.")
