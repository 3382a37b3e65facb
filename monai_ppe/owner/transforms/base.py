"""Base classes of the encrypting transforms, in array and dictionary form."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import InvertibleTransform, MapTransform

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.transforms.encryption import Encryption
from monai_ppe.owner.transforms.steps import LocatableTransform

_MASK_KEY_PATTERN = re.compile(r"label|mask|(?<![a-z])(seg|segmentation|gt|annotation)s?(?![a-z])", re.IGNORECASE)
_MAX_MASK_VALUES = 32
_MASK_ERROR = (
    "Under tiles and features an image and its mask cannot stay aligned, so segmentation is not supported. "
    "Encrypt only the image. For entries that are independent images, use one transform for each."
)


class EncryptTransformBase(InvertibleTransform, LocatableTransform):
    """A transform whose output is ciphertext. Its inverse returns the redacted and resized plaintext."""

    encryption: Encryption
    takes_pixels: bool  # False if the input is a path
    rejects_masks = False  # set when one dictionary transform encrypts several entries

    @property
    def cache_key(self) -> str:
        """Identifies every setting that affects the output."""
        return self.encryption.cache_key

    def inverse(self, image: Any) -> MetaTensor:
        """Decrypt this transform's output. Raises `PPEError` if `image` was altered or has a float dtype."""
        return self.encryption.invert(image)

    def check_is_not_mask(self, pixels: np.ndarray) -> None:
        if self.rejects_masks and len(np.unique_values(pixels)) <= _MAX_MASK_VALUES:
            raise PPEError(f"An entry has at most {_MAX_MASK_VALUES} different values, like a mask. {_MASK_ERROR}")


class EncryptMapTransformBase(MapTransform, InvertibleTransform):
    """Adds `<key>_id`, and drops `<key>_meta_dict` and `<key>_transforms`, which describe the source."""

    def __init__(self, keys: KeysCollection, transform: EncryptTransformBase, allow_missing_keys: bool) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.transform = transform
        if len(self.keys) > 1 and transform.encryption.has_private_scheme:
            transform.rejects_masks = True
            if mask_keys := [key for key in self.keys if _MASK_KEY_PATTERN.search(str(key))]:
                raise PPEError(f"keys includes {mask_keys[0]!r}, which names a mask. {_MASK_ERROR}")

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        output = dict(data)
        for key in self.key_iterator(data):
            output[key] = self.transform(data[key], key)
            output[f"{key}_id"] = output[key].meta["id"]
            output.pop(f"{key}_meta_dict", None)
            output.pop(f"{key}_transforms", None)
        return output

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        output = dict(data)
        for key in self.key_iterator(data):
            output[key] = self.transform.inverse(data[key])
        return output
