"""MONAI transforms that redact burned-in text, ahead of the steps that could hide it from the detector."""

from collections.abc import Hashable, Mapping
from typing import Any

import cv2
import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, Transform

from monai_ppe.core.blocks import apply_orientation
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.boxes import create_box_mask
from monai_ppe.owner.images.preprocessing import ExclusionReason, PreparedImage, prepare_image
from monai_ppe.owner.images.readers.display import compute_display_range, to_8_bit
from monai_ppe.owner.images.volumes import PreparedVolume
from monai_ppe.owner.transforms.loaded_image import (
    LoadedImage,
    find_channel_axis,
    inspect_loaded_image,
    is_volume,
    undo_orientation,
)
from monai_ppe.owner.transforms.provenance import (
    IS_AS_DISPLAYED_KEY,
    ORIENTATION_KEY,
    REDACTED_DIGEST_KEY,
    Provenance,
)
from monai_ppe.owner.transforms.quantization import check_is_finite, is_8_bit
from monai_ppe.owner.transforms.reader import compute_pixel_digest
from monai_ppe.owner.transforms.steps import LocatableTransform, StepKind
from monai_ppe.owner.transforms.volume_array import VolumeGeometry


class RedactText(Transform, LocatableTransform):
    """Cover burned-in text with black boxes, at the source's resolution. Put it straight after loading.

    A resize, a crop or a window can hide text from the detector, so `PerceptualEncrypt` requires this transform ahead
    of them. The detector searches the image upright, over its full range of values and under its file's own window.

    Example:
        ```python
        steps = [LoadImage(ensure_channel_first=True), RedactText(), ScaleIntensity(), Resize((224, 224))]
        ciphertext = Compose([*steps, PerceptualEncrypt("hospital.key", input_range=(0, 1))])("chest.png")
        ```
    """

    step_kind = StepKind.REDACTION

    def __call__(self, image: Any, key: Hashable | None = None) -> MetaTensor:
        """Redact one image.

        Args:
            image: a 2-D image from `LoadImage`, with any reader, or a (1 or 3, H, W) array or tensor. Any real dtype.
                A volume is (1 or 3, H, W, D).
            key: the image's dictionary entry, which `RedactTextd` passes.

        Returns:
            A copy with the same dtype, device, metadata and axis order. Text is 0 in an image of 8-bit values, and
                otherwise has the image's minimum. A 2-D image with four axes, an alpha channel or a palette becomes
                (1 or 3, H, W), and any other keeps its shape.

        Raises:
            PPEError: if the image was changed after loading or is not finite, or if its text cannot be
                redacted safely.
        """
        provenance = Provenance(image, self, key)
        provenance.check_is_not_random()
        if not provenance.is_unchanged:
            raise PPEError(
                f"The image was changed before RedactText by {provenance.describe_changes()}, which can hide text from "
                "the detector; put RedactText straight after the loader, in the same Compose."
            )
        if provenance.is_redacted:
            return image
        if is_volume(image):
            redacted = VolumeGeometry(image).redact_text(provenance.values)
            meta: dict[str, Any] = {}
        else:
            loaded = inspect_loaded_image(image)
            redacted = redact_loaded_image(loaded)
            meta = {ORIENTATION_KEY: loaded.orientation, IS_AS_DISPLAYED_KEY: loaded.displayed is None}
        output = _replace_values(image, redacted, provenance.values)
        output.meta.update(meta | {REDACTED_DIGEST_KEY: compute_pixel_digest(redacted)})
        return output


class RedactTextd(MapTransform):
    """Dictionary form of `RedactText`. A call returns a copy of the dictionary with each image redacted.

    Args:
        keys: the dictionary entries that hold images.
        allow_missing_keys: if True, skip entries of `keys` that are absent.

    Raises:
        PPEError: on a call, as `RedactText` does.

    Example:
        ```python
        item = Compose([LoadImaged("image"), RedactTextd("image")])({"image": "chest.png"})
        ```
    """

    def __init__(self, keys: KeysCollection, allow_missing_keys: bool = False) -> None:
        super().__init__(keys, allow_missing_keys)
        self.transform = RedactText()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        output = dict(data)
        for key in self.key_iterator(data):
            output[key] = self.transform(data[key], key)
        return output


def redact_loaded_image(loaded: LoadedImage) -> np.ndarray:
    """Return `loaded.values` without the text that either their full range or their file's window shows."""
    check_is_finite(loaded.values)
    upright = apply_orientation(loaded.values, loaded.orientation)
    has_8_bit_values = is_8_bit(upright)
    if has_8_bit_values:
        views = [upright.astype(np.uint8)]
    else:
        views = [to_8_bit(upright, compute_display_range(upright).compute_brightness)]
    if loaded.displayed is not None:
        views.append(loaded.displayed)

    _, height, width = upright.shape
    is_text = np.zeros((height, width), bool)
    for view in views:
        prepared = prepare_image(np.ascontiguousarray(view), size=None, redact_text=True)
        check_is_safe(prepared)
        mask = create_box_mask(prepared.boxes, view.shape[1:]).astype(np.float32)
        is_text |= cv2.resize(mask, (width, height), interpolation=cv2.INTER_AREA) > 0  # for non-square pixels
    if loaded.declares_text and not is_text.any():
        raise _create_unsafe_image_error(ExclusionReason.TEXT_NOT_FOUND)

    redacted = upright.copy()
    redacted[:, is_text] = 0 if has_8_bit_values else upright[:, ~is_text].min()
    return undo_orientation(redacted, loaded.orientation)


def check_is_safe(prepared: PreparedImage | PreparedVolume) -> None:
    if prepared.exclusion_reason in (ExclusionReason.CONTENT_LOST, ExclusionReason.TEXT_NOT_FOUND):
        raise _create_unsafe_image_error(prepared.exclusion_reason)


def _create_unsafe_image_error(exclusion_reason: ExclusionReason) -> PPEError:
    return PPEError(f"The image cannot be encrypted safely. {exclusion_reason.reason}")


def _replace_values(image: Any, redacted: np.ndarray, original: np.ndarray) -> MetaTensor:
    """Return a copy of `image` that holds `redacted`. `original` is `image` as CHW."""
    shape = tuple(np.shape(image))
    keeps_shape = len(shape) <= 3 and redacted.shape == original.shape and redacted.size == np.prod(shape)
    if is_volume(image):
        keeps_shape = True
    elif keeps_shape:
        redacted = np.moveaxis(redacted, 0, find_channel_axis(shape)).reshape(shape)
    tensor = torch.from_numpy(redacted.copy())
    if isinstance(image, torch.Tensor):
        tensor = tensor.to(image.device, image.dtype)
    output = MetaTensor(tensor)
    if isinstance(image, MetaTensor):
        output.copy_meta_from(image)
    if not keeps_shape:
        output.meta["original_channel_dim"] = 0
        output.spatial_ndim = 2
    return output
