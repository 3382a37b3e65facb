"""Bring a volume to its canonical orientation. Only geometry decides, so the storage order and format do not matter."""

from itertools import permutations, product
from typing import NamedTuple

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.common import check_pixel_count
from monai_ppe.owner.images.volumes.volume import Volume, compute_spacing

_THICK_SLICE_RATIO = 1.5  # to the median spacing
_MAX_TILT_DEGREES = 45
_MIN_TILT_DEGREES = 0.1


class Orientation(NamedTuple):
    """Canonical axis n is stored axis `axes[n]`, reversed if `signs[n]` is -1."""

    axes: tuple[int, ...]
    signs: tuple[int, ...]

    @property
    def stored_axis(self) -> int:
        """The canonical axis that the first stored axis becomes."""
        return self.axes.index(0)

    def orient_voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Return a view."""
        return voxels.transpose(self.axes)[tuple(slice(None, None, sign) for sign in self.signs)]

    def restore_voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Invert `orient_voxels`."""
        return voxels[tuple(slice(None, None, sign) for sign in self.signs)].transpose(np.argsort(self.axes))

    def orient_steps(self, steps: np.ndarray) -> np.ndarray:
        return steps[list(self.axes)] * np.array(self.signs)[:, None]


ORIENTATIONS = tuple(
    Orientation(axes, signs) for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)
)


def find_orientation(shape: tuple[int, ...], steps: np.ndarray) -> Orientation:
    """Slices are axial, unless another axis is flat or much thicker. An oblique volume takes the nearest axes.

    Args:
        shape: of the stored array.
        steps: row n is the displacement of one step along stored axis n, in RAS.
    """
    to_ras = _find_nearest_axes(steps)
    sizes = np.array(shape)[list(to_ras.axes)]
    spacing = compute_spacing(steps)[list(to_ras.axes)]
    is_thick = spacing > _THICK_SLICE_RATIO * np.median(spacing) * (1 + 1e-6)
    slice_axis = max(range(3), key=lambda axis: (sizes[axis] == 1, is_thick[axis], axis))
    column_axis, row_axis = (axis for axis in range(3) if axis != slice_axis)
    return Orientation(
        axes=(to_ras.axes[slice_axis], to_ras.axes[row_axis], to_ras.axes[column_axis]),
        signs=(to_ras.signs[slice_axis], -to_ras.signs[row_axis], -to_ras.signs[column_axis]),
    )


def compute_tilt_offsets(volume: Volume) -> np.ndarray:
    """Return the (row, column) shift of each slice that removes gantry tilt, in whole pixels from 0.

    Raises:
        PPEError: if the tilt is over 45 degrees, or the corrected slices are past the pixel limit.
    """
    slice_count, height, width = volume.voxels.shape
    slice_step, plane_steps = volume.steps[0], volume.steps[1:]
    shift = np.linalg.lstsq(plane_steps.T, slice_step)[0]
    sine = np.linalg.norm(shift @ plane_steps) / np.linalg.norm(slice_step)
    tilt_degrees = np.degrees(np.arcsin(min(1, sine)))
    if tilt_degrees < _MIN_TILT_DEGREES:
        return np.zeros((slice_count, 2), int)
    if tilt_degrees > _MAX_TILT_DEGREES:
        raise PPEError(
            f"The slices have a gantry tilt of {tilt_degrees:.0f} degrees, and the limit is {_MAX_TILT_DEGREES}; "
            "check their positions, or resample the volume to an orthogonal grid."
        )
    offsets = np.floor(np.outer(np.arange(slice_count), shift) + 0.501).astype(int)  # so that noise breaks no tie
    offsets -= offsets.min(axis=0)
    check_pixel_count(height + offsets[:, 0].max(), width + offsets[:, 1].max())
    return offsets


def _find_nearest_axes(steps: np.ndarray) -> Orientation:
    """Return the orientation that is nearest to right, anterior, superior. The directions themselves break a tie."""
    directions = (steps / np.linalg.norm(steps, axis=1, keepdims=True)).round(4)

    def compute_alignment(orientation: Orientation) -> list[float]:
        oriented = orientation.orient_steps(directions)
        return [round(oriented.trace(), 3), *oriented.ravel()]

    return max(ORIENTATIONS, key=compute_alignment)
