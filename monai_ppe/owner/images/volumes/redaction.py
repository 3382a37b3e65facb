"""Redaction that involves several slices: text in another plane, and text that recurs through the volume."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.volumes.rendering import PlaneRenderer
from monai_ppe.owner.images.volumes.volume import Volume
from monai_ppe.owner.images.volumes.windows import Window

# Text recurs at a pixel if it is detected there in this fraction of the slices, and in at least this many.
_MIN_RECURRING_FRACTION = 0.25
_MIN_RECURRING_COUNT = 3


def find_volume_text(volume: Volume, windows: Sequence[Window]) -> list[list[Box]]:
    """Return the boxes to redact in each slice, in the coordinates of `volume.voxels`."""
    renderer = PlaneRenderer(volume.voxels.dtype, volume.rescale, windows)
    pixel_spacing = volume.spacing[1:].tolist()
    planes = map(np.ascontiguousarray, volume.voxels)
    own_boxes = [renderer.find_text(plane, renderer.apply_windows(plane), pixel_spacing)[0] for plane in planes]
    recurring_boxes = find_recurring_boxes(own_boxes, volume.voxels.shape[1:])
    cross_plane_boxes = find_cross_plane_text(volume, renderer)
    return [[*boxes, *recurring_boxes, *cross_plane_boxes.get(index, ())] for index, boxes in enumerate(own_boxes)]


def find_cross_plane_text(volume: Volume, renderer: PlaneRenderer) -> dict[int, list[Box]]:
    """Search the acquired planes of a resliced volume, whose text is edge-on in its slices.

    Returns:
        By slice index, the boxes, one voxel thick, in which that text intersects the slice.
    """
    boxes_by_slice = defaultdict(list)
    for axis in _list_acquisition_axes(volume) - {0}:
        pixel_spacing = np.delete(volume.spacing, axis).tolist()
        for index, stored_plane in enumerate(np.moveaxis(volume.voxels, axis, 0)):
            plane = np.ascontiguousarray(stored_plane[::-1])  # upright: the last slice is on top
            boxes, _ = renderer.find_text(plane, renderer.apply_windows(plane), pixel_spacing)
            for box in boxes:
                row_box = Box(index, box.left, index + 1, box.right)
                column_box = Box(box.left, index, box.right, index + 1)
                for row in range(box.top, box.bottom):
                    boxes_by_slice[len(plane) - 1 - row].append(row_box if axis == 1 else column_box)
    return dict(boxes_by_slice)


def find_recurring_boxes(boxes_by_slice: Sequence[Collection[Box]], shape: tuple[int, ...]) -> list[Box]:
    """Return the boxes to redact in every slice: an overlay is on all of them, even where the detector misses it."""
    detection_counts = np.zeros(shape, np.int32)
    for boxes in filter(None, boxes_by_slice):
        detection_counts += create_box_mask(boxes, shape)
    is_recurring = detection_counts >= max(_MIN_RECURRING_COUNT, _MIN_RECURRING_FRACTION * len(boxes_by_slice))
    is_uncovered = is_recurring.copy()
    recurring_boxes = []
    for box, _ in Counter(box for boxes in boxes_by_slice for box in sorted(boxes)).most_common():
        if is_uncovered[box.slices].any() and is_recurring[box.slices].mean() >= 0.5:
            recurring_boxes.append(box)
            is_uncovered[box.slices] = False
    return recurring_boxes


def _list_acquisition_axes(volume: Volume) -> set[int]:
    """A converter may reorder the axes. The acquired plane is then the only one with square pixels."""
    square_axes = {axis for axis in range(3) if np.ptp(np.delete(volume.spacing, axis)) == 0}
    return {volume.stored_axis} | (square_axes if len(square_axes) == 1 else set())
