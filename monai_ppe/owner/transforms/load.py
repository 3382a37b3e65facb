"""MONAI transforms that read and encrypt a file in one step, as `monai-ppe export` does."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.config import KeysCollection, PathLike
from monai.data import MetaTensor

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, DEFAULT_SIZE
from monai_ppe.core.cipher_spec import Depth
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.volumes import prepare_frames, read_volume
from monai_ppe.owner.transforms.base import EncryptMapTransformBase, EncryptTransformBase
from monai_ppe.owner.transforms.caches import install_disk_cache_guard
from monai_ppe.owner.transforms.encryption import Encryption
from monai_ppe.owner.transforms.reader import add_path_to_errors, check_slice
from monai_ppe.owner.transforms.series_input import find_sample_files


class LoadEncrypted(EncryptTransformBase):
    """Read a file as a viewer displays it, redact burned-in text, letterbox it to a square, and encrypt it.

    The output equals what `monai-ppe export` writes. Unlike `export`, a transform has no index, so it cannot exclude
    two files that are shifted copies of each other.

    Args:
        key_file: a file created by `generate_key` or `monai-ppe keygen`.
        like: a model from `load_model`, an export's directory or a `CipherSpec`, to copy the cipher settings from.
            Under `features` it is required, and names the projection. A model or an export is untrusted, so it never
            disables redaction, and each of its settings that reveals more than the default must be passed too, such
            as `zones=7`, unless this key has exported private images with it.
        size: the output's height and width in pixels; 224 by default.
        zones: zones per axis; `tiles` permutes tiles only within a zone. 1 reveals least.
        channels: 1 or 3, to convert every image to grayscale or RGB. By default the channel count is preserved.
        slice: `"middle"` or a zero-based frame index, to take a 2-D image from a volume or a multi-frame file.
        keep_text: if True, do not redact burned-in text.
        scheme: `tiles`, or `features` with `like`. The others are broken, are for public images, and emit a warning.
        block_size: the edge length of a block in pixels. Each scheme has its own default; that of `tiles` is 2.
        visible_bits: the number of high bits of each value that `tiles` leaves unmasked; see `Cipher`.
        redact_text: if True, redact burned-in text under `public_data` and the papers' ciphers too.
        public_data: declare the images public, which turns redaction off and allows any preceding transform. Under
            `features` it must be as it was for the export that fitted the projection.
        encoder: under `features`, the timm name or the file of the projection's encoder, if its weights have moved.
        window: for volumes and `slice`, a name such as `"lung"`, or `"CENTER,WIDTH"`; or up to three, as channels.
        depth: for volumes, the number of slices. By default all are kept.

    Raises:
        PPEError: if the key file or a setting is invalid, or a setting conflicts with `like`.

    Example:
        ```python
        ciphertext = LoadEncrypted("hospital.key", zones=7)("study/IM0001")
        ```
    """

    takes_pixels = False

    def __init__(
        self,
        key_file: str | Path,
        *,
        like: Any = None,
        size: int | None = None,
        zones: int = 1,
        channels: int | None = None,
        slice: str | int | None = None,
        keep_text: bool = False,
        scheme: str = DEFAULT_SCHEME,
        block_size: int | None = None,
        visible_bits: int | None = None,
        redact_text: bool = False,
        public_data: bool = False,
        encoder: str | Path | None = None,
        window: str | Sequence[str] = (),
        depth: Depth | None = None,
    ) -> None:
        check_slice(slice)
        self.slice = slice
        self.encryption = Encryption(
            key_file,
            like=like,
            size=DEFAULT_SIZE if size is None and like is None else size,
            zones=zones,
            channels=channels,
            keep_text=keep_text,
            redact_text=redact_text,
            public_data=public_data,
            encoder=encoder,
            scheme=scheme,
            block_size=block_size,
            visible_bits=visible_bits,
            windows=[window] if isinstance(window, str) else window,
            depth=depth,
            selects_slices=slice is not None,
        )
        if self.encryption.is_volume and slice is not None:
            raise PPEError(f"slice={slice!r} takes a 2-D image, and `like` or `depth` is for volumes; omit it.")
        install_disk_cache_guard()

    @property
    def cache_key(self) -> str:
        return f"{super().cache_key} {self.slice}"

    def __call__(self, path: PathLike, key: Hashable | None = None) -> MetaTensor:
        """Read and encrypt one image or volume.

        Args:
            path: a DICOM, NIfTI or raster image file, or the directory of one DICOM series.
            key: the path's dictionary entry, which `LoadEncryptedd` passes. It does not affect the result.

        Returns:
            A (1 or 3, size, size) uint8 `MetaTensor`, or under `features` a (1, s, s) one with s * s components. A
                volume has a last axis of slices. The metadata holds `id`, and nothing of the source's.

        Raises:
            PPEError: if the file cannot be read, is a video while `slice` is None, is CT without a window, or has
                content for which `export` would exclude it, such as a constant image.
        """
        if not isinstance(path, str | Path):
            raise PPEError(f"LoadEncrypted takes a file's path, not a {type(path).__name__}; put it first.")
        with add_path_to_errors(path):
            paths, is_volume = find_sample_files(Path(path), self.slice)
            if is_volume and self.encryption.is_volume is False:
                raise PPEError("The sample is a volume, and `like` is for 2-D images; pass slice='middle' or slice=N.")
            plaintext = self._prepare_volume(paths) if is_volume else self._prepare_image(paths[0])
        return self.encryption.encrypt(plaintext)

    def _prepare_image(self, path: Path) -> np.ndarray:
        (prepared,) = prepare_frames(
            path,
            self.encryption.slice_windows,
            size=self.encryption.size,
            redact_text=self.encryption.redact_text,
            slices=self.slice,
        )
        if prepared.exclusion_reason:
            raise PPEError(prepared.exclusion_reason.reason)
        self.check_is_not_mask(prepared.original)
        self.encryption.check_is_not_known_pair(prepared.displayed, prepared.plane)
        return prepared.pixels

    def _prepare_volume(self, paths: list[Path]) -> np.ndarray:
        volume = read_volume(paths)
        prepared = self.encryption.prepare_volume(volume)
        if prepared.exclusion_reason:
            raise PPEError(prepared.exclusion_reason.reason)
        self.check_is_not_mask(volume.voxels)
        return prepared.get_plaintext(prepared.pixels.shape[1])


class LoadEncryptedd(EncryptMapTransformBase):
    """Dictionary form of `LoadEncrypted`.

    A call returns a copy of the dictionary in which each path is replaced by its ciphertext, and `<key>_id` is added.

    Args:
        keys: the dictionary entries that hold paths.
        key_file: a file created by `generate_key` or `monai-ppe keygen`.
        like: a model, an export's directory or a `CipherSpec` to copy the cipher settings from; see `LoadEncrypted`.
        size: the output's height and width in pixels; 224 by default.
        zones: zones per axis; `tiles` permutes tiles only within a zone. 1 reveals least.
        channels: 1 or 3, to convert every image to grayscale or RGB. By default the channel count is preserved.
        slice: `"middle"` or a zero-based frame index, to take a 2-D image from a volume or a multi-frame file.
        keep_text: if True, do not redact burned-in text.
        scheme: `tiles`, or `features` with `like`. The others are broken, are for public images, and emit a warning.
        block_size: the edge length of a block in pixels. Each scheme has its own default; that of `tiles` is 2.
        visible_bits: the number of high bits of each value that `tiles` leaves unmasked; see `Cipher`.
        redact_text: if True, redact burned-in text under `public_data` and the papers' ciphers too.
        public_data: declare the images public, which turns redaction off and allows any preceding transform. Under
            `features` it must be as it was for the export that fitted the projection.
        encoder: under `features`, the timm name or the file of the projection's encoder, if its weights have moved.
        window: for volumes and `slice`, a name such as `"lung"`, or `"CENTER,WIDTH"`; or up to three, as channels.
        depth: for volumes, the number of slices. By default all are kept.
        allow_missing_keys: if True, skip entries of `keys` that are absent.

    Raises:
        PPEError: as `LoadEncrypted` does; and under a private scheme, if one of several `keys` is a mask.

    Example:
        ```python
        item = LoadEncryptedd("image", "hospital.key")({"image": "study/IM0001", "label": 1})
        ciphertext, image_id = item["image"], item["image_id"]
        ```
    """

    def __init__(
        self,
        keys: KeysCollection,
        key_file: str | Path,
        *,
        like: Any = None,
        size: int | None = None,
        zones: int = 1,
        channels: int | None = None,
        slice: str | int | None = None,
        keep_text: bool = False,
        scheme: str = DEFAULT_SCHEME,
        block_size: int | None = None,
        visible_bits: int | None = None,
        redact_text: bool = False,
        public_data: bool = False,
        encoder: str | Path | None = None,
        window: str | Sequence[str] = (),
        depth: Depth | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        transform = LoadEncrypted(
            key_file,
            like=like,
            size=size,
            zones=zones,
            channels=channels,
            slice=slice,
            keep_text=keep_text,
            redact_text=redact_text,
            public_data=public_data,
            encoder=encoder,
            scheme=scheme,
            block_size=block_size,
            visible_bits=visible_bits,
            window=window,
            depth=depth,
        )
        super().__init__(keys, transform, allow_missing_keys)
