"""A (C, H, W, D) array from a MONAI pipeline, as the volumes that `export` would read."""

from typing import Any

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.preprocessing import MAX_CONTENT_LOSS, ExclusionReason
from monai_ppe.owner.images.readers.real_values import Rescale
from monai_ppe.owner.images.volumes import Volume, WindowRequiredError
from monai_ppe.owner.images.volumes.intensity import select_windows
from monai_ppe.owner.images.volumes.orientation import ORIENTATIONS, find_orientation
from monai_ppe.owner.images.volumes.redaction import find_volume_text
from monai_ppe.owner.images.volumes.windows import NAMED_WINDOWS
from monai_ppe.owner.transforms.loaded_image import FILENAME_KEY, get_meta
from monai_ppe.owner.transforms.quantization import check_is_finite, is_8_bit

# The steps along D, W and H, in RAS, that make an array without a file upright as it is.
_UPRIGHT_STEPS = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])


class VolumeGeometry:
    """The canonical orientation of `image`: by its affine if it comes from a file, and otherwise its own."""

    def __init__(self, image: Any) -> None:
        has_affine = FILENAME_KEY in get_meta(image)
        self._steps = np.asarray(image.affine)[:3, 2::-1].T if has_affine else _UPRIGHT_STEPS
        self._orientation = find_orientation(tuple(np.shape(image))[:0:-1], self._steps)

    @property
    def orientation_index(self) -> int:
        return ORIENTATIONS.index(self._orientation)

    def orient_channel(self, channel: np.ndarray) -> np.ndarray:
        """Return a (D, H, W) view of one channel of the image."""
        return self._orientation.orient_voxels(channel.T)

    def create_volume(self, channel: np.ndarray) -> Volume:
        check_is_finite(channel)
        values = channel.astype(np.uint8 if is_8_bit(channel) else np.float32, copy=False)
        return Volume(
            voxels=self.orient_channel(values),
            rescale=Rescale(),
            steps=self._orientation.orient_steps(self._steps),
            stored_axis=self._orientation.stored_axis,
            sources=(),
        )

    def redact_text(self, values: np.ndarray) -> np.ndarray:
        """Return a copy of (C, H, W, D) `values` in which text has their minimum, or 0 if they are 8-bit."""
        is_text = np.zeros(values.shape[1:], bool)
        for channel in values:
            volume = self.create_volume(channel)
            try:
                windows = select_windows(volume, ())
            except WindowRequiredError:
                windows = (NAMED_WINDOWS["soft-tissue"],)
            for mask, boxes in zip(self.orient_channel(is_text), find_volume_text(volume, windows)):
                for box in boxes:
                    mask[box.slices] = True
        if is_text.mean() > MAX_CONTENT_LOSS:
            raise PPEError(f"The volume cannot be encrypted safely. {ExclusionReason.CONTENT_LOST.reason}")
        return np.where(is_text, values.dtype.type(0) if is_8_bit(values) else values.min(), values)


def restore_volume_orientation(upright: np.ndarray, orientation_index: int) -> np.ndarray:
    """Return an upright (C, H, W, D) volume with the axes that its `VolumeGeometry` was created from."""
    orientation = ORIENTATIONS[orientation_index]
    return np.stack([orientation.restore_voxels(np.moveaxis(channel, -1, 0)).T for channel in upright])
