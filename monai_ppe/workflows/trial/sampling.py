"""Select the samples of a trial, within limits that bound its memory and time."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_ppe.core.cipher_spec import MAX_DEPTH
from monai_ppe.owner.index.file_results import FileResult
from monai_ppe.owner.sources.base import ScannedFile

_MAX_IMAGE_COUNTS = {"training": 4000, "validation": 2000}
_MAX_SLICE_COUNTS = {"training": 8000, "validation": 4000}  # of volumes
_MAX_PIXELS_AT_FULL_COUNT = 224**2  # for larger images, the counts shrink in proportion
_MIN_REDUCED_DEPTH = 32


class Sample(NamedTuple):
    """A frame of `file`, or the volume that `file` represents. `row` has its labels, split and group."""

    file: ScannedFile
    row: FileResult

    @property
    def frame(self) -> int:
        return self.row.frame or 0

    def estimate_slice_count(self, depth: int | None) -> int:
        """Count from the headers. A volume that is resliced to the axial plane may have more slices, or fewer."""
        return min(self.file.count_frames(), depth or MAX_DEPTH) if self.file.is_volume else 1


def get_max_slice_count(split: str, size: int, *, is_volume: bool) -> int:
    """Return the most images, or slices of volumes, that a trial holds of `split`."""
    max_count = (_MAX_SLICE_COUNTS if is_volume else _MAX_IMAGE_COUNTS)[split]
    return min(max_count, max_count * _MAX_PIXELS_AT_FULL_COUNT // size**2)


def choose_reduced_depth(training_volumes: Sequence[Sample], size: int) -> int | None:
    """Return a depth at which more volumes fit, or None to keep every slice. A few deep volumes train no classifier."""
    slice_counts = [volume.estimate_slice_count(None) for volume in training_volumes]
    max_slice_count = get_max_slice_count("training", size, is_volume=True)
    if sum(slice_counts) <= max_slice_count:
        return None
    depth = max(_MIN_REDUCED_DEPTH, max_slice_count // len(slice_counts))
    return depth if depth < max(slice_counts) else None


def draw_samples(samples: Sequence[Sample], max_slice_count: int, depth: int | None) -> list[Sample]:
    """Return, in random order, as many `samples` as have at most `max_slice_count` slices together."""
    shuffled = [samples[index] for index in np.random.default_rng(0).permutation(len(samples))]
    cumulative_counts = np.cumsum([sample.estimate_slice_count(depth) for sample in shuffled])
    return shuffled[: np.count_nonzero(cumulative_counts <= max_slice_count)]
