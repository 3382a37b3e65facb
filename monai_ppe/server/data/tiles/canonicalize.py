"""The canonical layout as MONAI transforms. They need no key."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform
from torch import nn

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, get_max_visible_bits
from monai_ppe.core.cipher_spec import BYTE_BITS, CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.tiles.layout import check_cipher_has_layout, create_layout

_CIPHER_KEY = "ppe_cipher"  # where the encrypting transforms record their `CipherSpec`


class CanonicalizeTiles(Transform):
    """Arranges `tiles` ciphertext as a small image that any network can learn from, and that no key changes.

    The result does not depend on the tiles' order within a zone, on their orientation, or on the masked bits. It is
    deterministic, so a `CacheDataset` computes it once. Its values are float32, from 0 to 1.

    - Without zones it is 32 x 32. Each channel is a joint histogram of two tile statistics: 3 channels for gray, and
      4 for color.
    - With zones it is an approximate image of about 56 x 56, to which spatial augmentation applies. Its 7 channels
      are red, green and blue, three edge strengths, and the horizontal position. MONAI's readers transpose a PNG
      file, and so its layout, unless `reverse_indexing` is False.

    Args:
        zones: the cipher's zones per axis, as in the export's manifest. It may be omitted for the output of
            `LoadEncrypted` or `PerceptualEncrypt`, which records its cipher.
        visible_bits: the high bits to use. The default is the recorded number, or else `export`'s default.

    Raises:
        PPEError: `zones` or `visible_bits` is out of range.

    Example:
        Compose([LoadImage(ensure_channel_first=True, reverse_indexing=False), CanonicalizeTiles(zones=7)])
    """

    def __init__(self, zones: int | None = None, visible_bits: int | None = None) -> None:
        if zones is not None and (type(zones) is not int or zones < 1):
            raise PPEError(f"zones must be a positive integer, not {zones!r}.")
        if visible_bits is not None and (type(visible_bits) is not int or not 1 <= visible_bits <= BYTE_BITS):
            raise PPEError(f"visible_bits must be an integer from 1 to {BYTE_BITS}, not {visible_bits!r}.")
        self.zones = zones
        self.visible_bits = visible_bits

    def __call__(self, image: Any) -> Any:
        """Compute the layout of one image.

        Args:
            image: (C, size, size) ciphertext with 1 or 3 channels: whole numbers from 0 to 255, of any dtype.

        Returns:
            The layout, as an array, tensor or `MetaTensor` like `image`. It has no spatial metadata of `image`.

        Raises:
            PPEError: `image` has another shape or other values, or its recorded cipher contradicts the arguments.
        """
        pixels = _to_pixels(image)
        channels, size, _ = pixels.shape
        zones, visible_bits = self._resolve_settings(getattr(image, "meta", {}).get(_CIPHER_KEY), channels, size)
        layout = _get_layout(channels, size, zones, visible_bits, pixels.device)(pixels[None] / 255)[0]
        if isinstance(image, MetaTensor):
            return MetaTensor(layout)
        return layout if isinstance(image, torch.Tensor) else layout.numpy()

    def _resolve_settings(self, recorded_cipher: str | None, channels: int, size: int) -> tuple[int, int]:
        """Return the zones and the visible bits."""
        if not recorded_cipher:
            if self.zones is None:
                raise PPEError(
                    f"zones is None, and the image does not record its cipher; give the zones of the {DEFAULT_SCHEME} "
                    "export's manifest.json."
                )
            return self.zones, self.visible_bits or get_max_visible_bits(channels, size, self.zones)
        cipher = CipherSpec.from_json(recorded_cipher)
        check_cipher_has_layout(cipher)
        if self.zones not in (None, cipher.zones):
            raise PPEError(f"zones is {self.zones}, and the image was encrypted with {cipher.zones}; omit zones.")
        if self.visible_bits and self.visible_bits > cipher.visible_bits:
            raise PPEError(
                f"visible_bits is {self.visible_bits}, and the image has {cipher.visible_bits}; omit visible_bits."
            )
        return cipher.zones, self.visible_bits or cipher.visible_bits


class CanonicalizeTilesd(MapTransform):
    """The dictionary form of `CanonicalizeTiles`.

    Args:
        keys: the entries to transform.
        zones: as in `CanonicalizeTiles`.
        visible_bits: as in `CanonicalizeTiles`.
        allow_missing_keys: if True, skip keys that an item lacks.

    Raises:
        PPEError: `zones` or `visible_bits` is out of range.
    """

    def __init__(
        self,
        keys: KeysCollection,
        zones: int | None = None,
        visible_bits: int | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = CanonicalizeTiles(zones, visible_bits)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """Return a copy of `data` with the layout of each entry in `keys`. Raise as `CanonicalizeTiles` does."""
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = self.transform(data[key])
        return result


def _to_pixels(image: Any) -> torch.Tensor:
    """Validate `image`, and return it as a plain float32 tensor."""
    shape = tuple(np.shape(image))
    if len(shape) != 3 or shape[0] not in (1, 3) or shape[1] != shape[2] or not shape[1]:
        raise PPEError(f"image has shape {shape}, expected (1 or 3, size, size); give one image, channels first.")
    if isinstance(image, torch.Tensor):
        pixels = image.as_subclass(torch.Tensor).float()
    else:
        pixels = torch.from_numpy(np.array(image, np.float32, order="C"))
    if not pixels.equal(pixels.round().clamp(0, 255)):
        raise PPEError(
            f"image has values from {pixels.min():g} to {pixels.max():g}, expected whole numbers from 0 to 255; "
            "apply CanonicalizeTiles to 8-bit ciphertext, before any scaling or resampling."
        )
    return pixels


@lru_cache(maxsize=8)
def _get_layout(channels: int, size: int, zones: int, visible_bits: int, device: torch.device) -> nn.Module:
    return create_layout(channels, size, zones, visible_bits).to(device)
