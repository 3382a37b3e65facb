"""A volume in canonical orientation, and the files that it comes from."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.readers.common import Source
from monai_ppe.owner.images.readers.real_values import Rescale
from monai_ppe.owner.images.volumes.windows import Window


class VolumeFile(NamedTuple):
    """One input of `read_volume`."""

    source: Source
    name: str = ""  # for error messages; by default a path's name
    frame_indices: Collection[int] = ()  # the stored DICOM frames to read; by default all


class SliceSource(NamedTuple):
    """The origin of an acquired slice."""

    file_index: int  # among the inputs of `read_volume`
    frame: int  # the stored frame of a DICOM file; for NIfTI, the index that `--slice` takes


type FrameCallback = Callable[[SliceSource, np.ndarray], None]  # takes a frame as a viewer displays it


@dataclass(frozen=True, kw_only=True, eq=False)
class Volume:
    """Slices in the radiological view, ordered toward the head, the front or the patient's right.

    Attributes:
        voxels: stored values of shape (D, H, W); integers of up to 16 bits, or float32.
        rescale: maps `voxels` to real units, such as HU.
        steps: row n is the displacement of one step along axis n, in mm in RAS. Gantry tilt makes them non-orthogonal.
        stored_axis: the axis that is normal to the planes in the files.
        sources: for DICOM, the origin of each plane along `stored_axis`; for NIfTI, that of each slice.
        modality: the DICOM Modality; empty for NIfTI.
        own_window: the window that the files declare.
        declares_text: whether a file declares burned-in text.
        is_reoriented: whether a slice is flipped, transposed or resliced, relative to its frame as a 2-D image.
    """

    voxels: np.ndarray
    rescale: Rescale
    steps: np.ndarray
    stored_axis: int
    sources: tuple[SliceSource, ...]
    modality: str = ""
    own_window: Window | None = None
    declares_text: bool = False
    is_reoriented: bool = False

    @property
    def spacing(self) -> np.ndarray:
        """The length of a step along each axis."""
        return compute_spacing(self.steps)

    @property
    def is_resliced(self) -> bool:
        """Whether the slices cut across the frames of the DICOM files."""
        return bool(self.modality) and self.stored_axis != 0

    def get_sources(self, slab: range) -> tuple[SliceSource, ...]:
        """Return the frames that the slices in `slab` come from: one each, or all if the series was resliced."""
        return self.sources if self.is_resliced and slab else self.sources[slab.start : slab.stop]


def compute_spacing(steps: np.ndarray) -> np.ndarray:
    """Return the length of each row to 4 significant digits, which hides the rounding errors of either format."""
    return np.array([float(f"{length * (1 + 1e-5):.4g}") for length in np.linalg.norm(steps, axis=1)])
