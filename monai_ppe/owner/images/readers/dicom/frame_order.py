"""The spatial order of an enhanced file's frames, which may be stored in any order (PS3.3 C.7.6.16.2.2)."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset

from monai_ppe.owner.images.readers.dicom.functional_groups import Tags, read_frame_tags

_KEYWORDS = (
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "StackID",
    "InStackPositionNumber",
    "TemporalPositionIndex",
    "DimensionIndexValues",
)
PARALLEL_TOLERANCE = 0.01  # in each direction cosine


def compute_frame_order(dataset: Dataset) -> list[int]:
    """Stored indices, sorted by stack, position, time and dimension indices. Ties keep the stored order."""
    indices = list(range(int(dataset.NumberOfFrames)))
    if len(indices) == 1 or "PerFrameFunctionalGroupsSequence" not in dataset:
        return indices
    frames = read_frame_tags(dataset, _KEYWORDS)
    stacks: dict[str, list[int]] = {}
    for index in indices:
        stacks.setdefault("".join(frames[index].get("StackID", [])), []).append(index)

    order = []
    for stack_id in sorted(stacks, key=lambda text: (len(text), text)):  # so that 2 precedes 10
        stack = [frames[index] for index in stacks[stack_id]]
        sort_keys = zip(_compute_positions(stack), map(_get_tiebreakers, stack), stacks[stack_id])
        order += [index for _, _, index in sorted(sort_keys)]
    return order


def _compute_positions(stack: Sequence[Tags]) -> list[float]:
    """Distances along the normal if the frames are parallel; otherwise InStackPositionNumber; otherwise all zero."""
    origins = _get_matrix(stack, "ImagePositionPatient", 3)
    orientations = _get_matrix(stack, "ImageOrientationPatient", 6)
    if origins is not None and orientations is not None and np.ptp(orientations, axis=0).max() < PARALLEL_TOLERANCE:
        normal = np.cross(orientations[0, :3], orientations[0, 3:])
        distances = (origins @ normal).round(3)
        if np.ptp(distances):
            return distances.tolist()
    position_numbers = _get_matrix(stack, "InStackPositionNumber", 1)
    return [0.0] * len(stack) if position_numbers is None else position_numbers[:, 0].tolist()


def _get_tiebreakers(frame: Tags) -> list[float]:
    return parse_numbers(frame, "TemporalPositionIndex") + parse_numbers(frame, "DimensionIndexValues")


def _get_matrix(stack: Sequence[Tags], keyword: str, value_count: int) -> np.ndarray | None:
    """One row for each frame, or None unless every frame has its values."""
    rows = [parse_numbers(frame, keyword)[:value_count] for frame in stack]
    if any(len(row) < value_count for row in rows) or not np.isfinite(rows).all():
        return None
    return np.array(rows)


def parse_numbers(frame: Tags, keyword: str) -> list[float]:
    """The values of `keyword`; empty if it is absent or malformed."""
    try:
        return [float(text.replace(",", ".")) for text in frame.get(keyword, [])]
    except ValueError:
        return []
