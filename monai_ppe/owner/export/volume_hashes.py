"""The content hashes of a volume and its slices, which are the same in every file format, window and depth."""

import math
from collections.abc import Iterable

import numpy as np

from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.images.readers.real_values import Rescale
from monai_ppe.owner.images.volumes import Volume

_MAX_HASHED_SIZE = 256  # voxels per axis of a slice
_DISTINCTIVENESS_GRID_SIZE = 64
_MIN_DISTINCT_VALUE_COUNT = 9


def compute_slice_hashes(secret: Secret, volume: Volume) -> list[str | None]:
    return [compute_slice_hash(secret, plane, volume.rescale) for plane in volume.voxels]


def compute_slice_hash(secret: Secret, plane: np.ndarray, rescale: Rescale) -> str | None:
    """Hash a fine grid of a slice's real values. Return None if they are constant."""
    values = rescale.apply(_subsample(plane, _MAX_HASHED_SIZE)) + 0  # -0.0 becomes 0.0
    digest = secret.compute_hash(f"slice {plane.shape}", values.tobytes()).hexdigest(16)
    return None if (values == values[0, 0]).all() else f"slice {digest}"


def compute_volume_hash(secret: Secret, slice_hashes: Iterable[str | None]) -> str:
    digest = secret.compute_hash("volume", " ".join(filter(None, slice_hashes)).encode()).hexdigest(16)
    return f"volume {digest}"


def is_distinctive(plane: np.ndarray) -> bool:
    """Return False if a slice has so few values, as in a mask, that two patients may have an equal one."""
    return len(np.unique(_subsample(plane, _DISTINCTIVENESS_GRID_SIZE))) >= _MIN_DISTINCT_VALUE_COUNT


def _subsample(plane: np.ndarray, max_size: int) -> np.ndarray:
    step = math.ceil(max(plane.shape) / max_size)
    return plane[::step, ::step]
