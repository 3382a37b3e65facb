"""`Cipher`: encrypt and decrypt batches of images."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, TILE_SIZE, get_max_visible_bits
from monai_ppe.core.blocks import check_block_size, compute_block_grid, compute_zone_grid
from monai_ppe.core.cipher_spec import BYTE_BITS, CipherSpec, KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.engine import Engine
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.cipher.pixels import (
    check_pixel_dtype,
    convert_like,
    count_slices,
    flatten_slices,
    is_on_device,
    to_pixel_array,
    unflatten_slices,
)
from monai_ppe.owner.cipher.plan import Geometry, Plan
from monai_ppe.owner.cipher.schemes import draw_zoned_tiles, find_scheme
from monai_ppe.owner.cipher.stream import Stream

_ID_BYTES = 16
_MAX_BIT_DEPTH = 16


class EncryptedBatch(NamedTuple):
    """The ciphertext of a batch, and the id of each image."""

    pixels: Any
    ids: list[str]


class Cipher:
    """Perceptual encryption of NCHW batches of uint8 or uint16, grayscale or RGB, as arrays or tensors.

    A batch of volumes has the shape (N, C, H, W, D). A volume has one id, and under `tiles` a key for each slice.

    Does not redact text or resize; `LoadEncrypted` does both. Under `tiles` the ciphertext still reveals the visible
    bits of each zone's multiset of tiles. The other schemes are broken, and are for research on public images.

    Args:
        key_file: a file created by `generate_key` or `monai-ppe keygen`.
        scheme: `tiles`, a published scheme such as `etc-gray` or `block-scramble`, or `plain`.
        block_size: the edge length of a block in pixels. Each scheme has its own default; that of `tiles` is 2.
        zones: zones per axis; `tiles` permutes tiles only within a zone. 1 reveals least.
        visible_bits: `tiles` masks all but this many high bits of each value with a keystream. The default is the
            maximum that the privacy limits allow for the channel count and size. Tiles over 2 px, which no mask
            protects, are unmasked by default.

    Raises:
        PPEError: if the key file is unreadable or corrupt, a setting is invalid, or `zones` or `visible_bits` is set
            for a scheme other than `tiles`.

    Example:
        ```python
        cipher = Cipher(key_file="hospital.key")
        pixels, ids = cipher.encrypt(batch)
        decrypted_batch = cipher.decrypt(pixels, ids)
        ```
    """

    def __init__(
        self,
        key_file: str | Path | Secret,
        scheme: str = DEFAULT_SCHEME,
        block_size: int | None = None,
        *,
        zones: int = 1,
        visible_bits: int | None = None,
    ) -> None:
        self.scheme = find_scheme(scheme)
        self.block_size = self.scheme.block_size if block_size is None else block_size
        self.zones = zones
        self.visible_bits = visible_bits
        self._check_settings()
        self.secret = key_file if isinstance(key_file, Secret) else Secret.load(key_file)

    @classmethod
    def from_spec(cls, key_file: str | Path | Secret, spec: CipherSpec) -> Self:
        """Create the cipher that a manifest or a checkpoint describes.

        Args:
            key_file: the key file.
            spec: supplies the scheme, block size, zones and visible bits.

        Returns:
            A cipher with those settings.

        Raises:
            PPEError: if the key file is unreadable or corrupt, or the scheme is unknown.
        """
        visible_bits = spec.visible_bits if spec.scheme == DEFAULT_SCHEME else None
        return cls(key_file, spec.scheme, spec.block_size, zones=spec.zones, visible_bits=visible_bits)

    def describe(self, channels: int, size: int, preprocessing_version: int) -> CipherSpec:
        """Build the `CipherSpec` of this cipher for square images.

        Args:
            channels: 1 or 3.
            size: the height and width in pixels.
            preprocessing_version: the version of the reading, redaction and resizing that produced the plaintext.

        Returns:
            The spec, with the default `visible_bits` resolved.

        Raises:
            PPEError: if `channels` is invalid, or `size` does not divide into blocks and zones.
        """
        visible_bits = self._get_visible_bits((channels, size, size))
        return CipherSpec(
            scheme=self.scheme.name,
            block_size=int(self.block_size),
            zones=int(self.zones),
            visible_bits=int(min(visible_bits, BYTE_BITS)),
            key_scope=self.scheme.key_scope,
            size=size,
            channels=channels,
            preprocessing_version=preprocessing_version,
        )

    def encrypt(self, images: Any) -> EncryptedBatch:
        """Encrypt a batch. Equal images give equal ciphertext under one key.

        Args:
            images: an (N, 1 or 3, H, W) or (N, 1 or 3, H, W, D) array or tensor of uint8 or uint16.

        Returns:
            `(pixels, ids)`: the ciphertext, with the type, shape and device of `images`, and a keyed hash of each
                plaintext image.

        Raises:
            PPEError: if the dtype or shape is invalid, or H or W does not divide into blocks and zones.
        """
        self._check_batch(images)
        slice_count = count_slices(images)
        plaintext = to_pixel_array(flatten_slices(images))
        ids = self._compute_ids(plaintext, slice_count)
        if self.scheme.key_scope is KeyScope.IMAGE:
            ciphertext = self._encrypt_per_image(plaintext, _list_seeds(ids, slice_count))
            return EncryptedBatch(convert_like(images, unflatten_slices(ciphertext, slice_count)), ids)
        return EncryptedBatch(self._apply_shared_plan(images, inverse=False), ids)

    def scramble(self, images: Any) -> Any:
        """Encrypt a batch without returning ids. Under a shared key, a tensor never leaves its device.

        Args:
            images: as for `encrypt`.

        Returns:
            The `pixels` that `encrypt` returns.

        Raises:
            PPEError: as for `encrypt`.
        """
        if self.scheme.key_scope is KeyScope.IMAGE:
            return self.encrypt(images).pixels
        self._check_batch(images)
        return self._apply_shared_plan(images, inverse=False)

    def unscramble(self, images: Any) -> Any:
        """Invert `scramble` under a shared key. Unlike `decrypt`, this cannot detect a wrong key.

        Args:
            images: a batch of ciphertext.

        Returns:
            The plaintext, with the type, shape and device of `images`.

        Raises:
            PPEError: if the scheme has a key per image, as `tiles` does, or the dtype or shape is invalid.
        """
        if self.scheme.key_scope is KeyScope.IMAGE:
            raise PPEError(f"Under {self.scheme.name} each image has its own key; call `decrypt` with the ids.")
        self._check_batch(images)
        return self._apply_shared_plan(images, inverse=True)

    def decrypt(self, images: Any, ids: Sequence[str]) -> Any:
        """Invert `encrypt`, and verify each image against its id.

        Args:
            images: a batch of ciphertext.
            ids: the id of each image, as `encrypt` returned them.

        Returns:
            The plaintext, with the type, shape and device of `images`.

        Raises:
            PPEError: if the key or a setting is wrong, an image was altered, the number of ids differs from the
                number of images, or the dtype or shape is invalid.
        """
        self._check_batch(images)
        if isinstance(ids, str) or len(ids) != len(images):
            raise PPEError(
                f"ids must be a list with one id for each of the {len(images)} images, as `encrypt` returned."
            )
        slice_count = count_slices(images)
        if self.scheme.key_scope is KeyScope.IMAGE:
            slices = self._decrypt_per_image(to_pixel_array(flatten_slices(images)), _list_seeds(ids, slice_count))
            plaintext = convert_like(images, unflatten_slices(slices, slice_count))
        else:
            plaintext = self._apply_shared_plan(images, inverse=True)
        actual_ids = self._compute_ids(to_pixel_array(flatten_slices(plaintext)), slice_count)
        for expected_id, actual_id in zip(ids, actual_ids):
            if expected_id != actual_id:
                raise PPEError(
                    f"Image {expected_id} does not decrypt to its id: it was altered, or the key, scheme, block size, "
                    "zones or visible bits are wrong. Use the original file and settings."
                )
        return plaintext

    def plan(self, shape: Sequence[int], image_id: str, depth: int = BYTE_BITS) -> Plan:
        """Derive the permutations of one image from the key. Keep the result secret: it decrypts the visible bits.

        Args:
            shape: the image's (C, H, W).
            image_id: the image's id, or a volume's id, a space and the slice index; ignored under a shared key.
            depth: bits per value, 8 or 16.

        Returns:
            The plan that encrypts the image, apart from the low-bit mask.

        Raises:
            PPEError: if H or W is not a multiple of the block size.
        """
        channels, height, width = shape
        rows, columns = compute_block_grid(height, width, self.block_size)
        seed = image_id.encode() if self.scheme.key_scope is KeyScope.IMAGE else b""
        stream = Stream(self.secret.compute_hash(self._build_purpose("plan", shape, depth), seed))
        plane_count = 2 * channels if self.scheme.halves else channels
        geometry = Geometry(plane_count, self.block_size, rows * columns)
        if self.zones > 1:
            return draw_zoned_tiles(stream, geometry, rows, self.zones)
        return self.scheme.draw(stream, geometry)

    def __repr__(self) -> str:
        return (
            f"Cipher(scheme={self.scheme.name!r}, block_size={self.block_size}, zones={self.zones}, "
            f"visible_bits={self.visible_bits}, key={self.secret.fingerprint})"
        )

    def _check_settings(self) -> None:
        check_block_size(self.block_size)
        if not isinstance(self.zones, int | np.integer) or self.zones < 1:
            raise PPEError(f"zones must be a positive integer, not {self.zones!r}.")
        if self.visible_bits is not None and (
            not isinstance(self.visible_bits, int | np.integer) or not 1 <= self.visible_bits <= _MAX_BIT_DEPTH
        ):
            raise PPEError(f"visible_bits must be an integer from 1 to {_MAX_BIT_DEPTH}, not {self.visible_bits!r}.")
        if self.scheme.name != DEFAULT_SCHEME and (self.zones > 1 or self.visible_bits is not None):
            raise PPEError(f"Only {DEFAULT_SCHEME} has zones and visible_bits; omit them for {self.scheme.name}.")

    def _check_batch(self, images: Any) -> None:
        check_pixel_dtype(images)
        shape = tuple(np.shape(images))
        if len(shape) not in (4, 5) or shape[1] not in (1, 3) or count_slices(images) == 0:
            raise PPEError(
                f"Expected a batch of shape (N, 1 or 3, H, W) or (N, 1 or 3, H, W, D), not {shape}; put channels first."
            )
        compute_zone_grid(shape[2], shape[3], self.block_size, self.zones)

    def _get_visible_bits(self, shape: Sequence[int]) -> int:
        if self.visible_bits is not None:
            return self.visible_bits
        if self.scheme.name != DEFAULT_SCHEME or self.block_size > TILE_SIZE:
            return _MAX_BIT_DEPTH
        channels, height, width = shape
        return get_max_visible_bits(channels, min(height, width), self.zones)

    def _count_masked_bits(self, shape: Sequence[int], depth: int) -> int:
        return max(0, depth - self._get_visible_bits(shape))

    def _build_purpose(self, operation: str, shape: Sequence[int], depth: int) -> str:
        """The domain separation string: two configurations never share an id or a keystream. Part of the format."""
        channels, height, width = shape
        purpose = f"{operation} v1 {self.scheme.name} {self.block_size} {channels}x{height}x{width}"
        masked_bits = self._count_masked_bits(shape, depth)
        if self.zones > 1 or masked_bits:
            purpose += f" zones {self.zones} veiled {masked_bits}"
        return purpose

    def _compute_ids(self, plaintext: np.ndarray, slice_count: int | None) -> list[str]:
        """`plaintext` is the result of `flatten_slices`."""
        depth = plaintext.itemsize * BYTE_BITS
        purpose = f"{self._build_purpose('id', plaintext.shape[1:], depth)} {depth}"
        little_endian = plaintext.astype(plaintext.dtype.newbyteorder("<"), copy=False)
        return self.secret.hash_images(purpose, little_endian.view(np.uint8), _ID_BYTES, slice_count)

    def _encrypt_per_image(self, plaintext: np.ndarray, ids: Sequence[str]) -> np.ndarray:
        ciphertext = np.empty_like(plaintext)
        for image, output, image_id in zip(plaintext, ciphertext, ids):
            engine = self._create_engine(image.shape, image_id, image.itemsize * BYTE_BITS, inverse=False)
            engine.apply(image[None], output[None])
            self._xor_low_bit_mask(output, image_id)
        return ciphertext

    def _decrypt_per_image(self, ciphertext: np.ndarray, ids: Sequence[str]) -> np.ndarray:
        plaintext = np.empty_like(ciphertext)
        for image, output, image_id in zip(ciphertext, plaintext, ids):
            unmasked = image.copy()
            self._xor_low_bit_mask(unmasked, image_id)
            engine = self._create_engine(image.shape, image_id, image.itemsize * BYTE_BITS, inverse=True)
            engine.apply(unmasked[None], output[None])
        return plaintext

    def _xor_low_bit_mask(self, image: np.ndarray, image_id: str) -> None:
        """XOR the low bits of each value with the image's keystream, in place. This is its own inverse."""
        depth = image.itemsize * BYTE_BITS
        masked_bits = self._count_masked_bits(image.shape, depth)
        if not masked_bits:
            return
        stream = Stream(self.secret.compute_hash(self._build_purpose("veil", image.shape, depth), image_id.encode()))
        keystream = stream.read_integers(image.size, f"<u{image.itemsize}")
        image ^= keystream.reshape(image.shape) & (2**masked_bits - 1)

    def _apply_shared_plan(self, images: Any, inverse: bool) -> Any:
        slices = flatten_slices(images)
        engine = _get_shared_engine(self, tuple(np.shape(slices)[1:]), inverse)
        if is_on_device(slices):
            return unflatten_slices(engine.apply_on_device(slices), count_slices(images))
        array = to_pixel_array(slices)
        output = np.empty_like(array)
        engine.apply(array, output)
        return convert_like(images, unflatten_slices(output, count_slices(images)))

    def _create_engine(self, shape: tuple[int, ...], image_id: str, depth: int, inverse: bool) -> Engine:
        plan = self.plan(shape, image_id, depth)
        if inverse:
            plan = plan.inverse()
        return Engine(plan, shape, self.block_size, self.scheme.halves)


def _list_seeds(ids: Sequence[str], slice_count: int | None) -> Sequence[str]:
    """Return what derives each slice's keystream. With the index in it, equal slices get unrelated ciphertext."""
    if slice_count is None:
        return ids
    return [f"{volume_id} {index}" for volume_id in ids for index in range(slice_count)]


@lru_cache(maxsize=2)
def _get_shared_engine(cipher: Cipher, shape: tuple[int, ...], inverse: bool) -> Engine:
    """Cache the engine of a shared key outside the `Cipher`, so that its plan is never pickled."""
    return cipher._create_engine(shape, "", BYTE_BITS, inverse)
