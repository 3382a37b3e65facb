"""Bring each slice of a volume to the output resolution, and locate its text."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.letterbox import compute_image_region, letterbox_box, letterbox_image
from monai_ppe.owner.images.preprocessing import is_constant
from monai_ppe.owner.images.readers.display import compute_square_pixel_shape, convert_for_display
from monai_ppe.owner.images.volumes.orientation import compute_tilt_offsets
from monai_ppe.owner.images.volumes.redaction import find_cross_plane_text, find_recurring_boxes
from monai_ppe.owner.images.volumes.rendering import PlaneRenderer
from monai_ppe.owner.images.volumes.volume import Volume
from monai_ppe.owner.images.volumes.windows import Window, count_channels


class SliceStack(NamedTuple):
    pixels: np.ndarray  # uint8 (D, C, size, size), before `boxes` are applied
    boxes: list[set[Box]]  # the text of each slice, in the coordinates of `pixels`
    region: Box  # the part of the square that the slices occupy
    text_score: float
    is_constant: bool  # every windowed slice is constant


class _SliceResult(NamedTuple):
    boxes: set[Box]  # in the coordinates of the volume's slices
    text_score: float
    is_constant: bool


class _Layout:
    """Maps a slice to the output square: corrects gantry tilt, makes pixels square, and letterboxes."""

    def __init__(self, volume: Volume, size: int) -> None:
        self._size = size
        self.pixel_spacing = volume.spacing[1:].tolist()
        self._offsets = compute_tilt_offsets(volume)
        self._canvas_shape = tuple((self._offsets.max(axis=0) + volume.voxels.shape[1:]).tolist())
        self._display_shape = compute_square_pixel_shape(self._canvas_shape, *self.pixel_spacing)
        self.region = compute_image_region(*self._display_shape, size)

    def map_channel(self, channel: np.ndarray, index: int) -> np.ndarray:
        canvas = channel
        if channel.shape != self._canvas_shape:
            canvas = np.zeros(self._canvas_shape, np.uint8)
            canvas[Box(0, 0, *channel.shape).translate(*self._offsets[index]).slices] = channel
        return letterbox_image(convert_for_display(canvas, *self.pixel_spacing), self._size)[0]

    def map_box(self, box: Box, index: int) -> Box:
        display_box = box.translate(*self._offsets[index].tolist()).resize(self._canvas_shape, self._display_shape)
        return letterbox_box(display_box, *self._display_shape, self._size)


def render_stack(
    volume: Volume, windows: Sequence[Window], size: int, redact_text: bool, thread_count: int
) -> SliceStack:
    """Window and letterbox every slice, `thread_count` at a time. With `redact_text`, also search it for text."""
    renderer = PlaneRenderer(volume.voxels.dtype, volume.rescale, windows)
    layout = _Layout(volume, size)
    cross_plane_boxes = find_cross_plane_text(volume, renderer) if redact_text else {}
    pixels = np.zeros((len(volume.voxels), count_channels(windows), size, size), np.uint8)

    def render_slice(index: int) -> _SliceResult:
        plane = np.ascontiguousarray(volume.voxels[index])
        channels = renderer.apply_windows(plane)
        boxes, text_score = renderer.find_text(plane, channels, layout.pixel_spacing) if redact_text else (set(), 0.0)
        result = _SliceResult(boxes, text_score, is_constant(channels))
        for channel, output_channel in zip(channels, pixels[index]):
            for box in cross_plane_boxes.get(index, ()):
                channel[box.slices] = 0  # these have no margin, so interpolation would spread their text past them
            output_channel[:] = layout.map_channel(channel, index)
        return result

    with ThreadPoolExecutor(thread_count) as executor:
        results = list(executor.map(render_slice, range(len(pixels))))
    recurring_boxes = find_recurring_boxes([result.boxes for result in results], volume.voxels.shape[1:])
    boxes = [
        {layout.map_box(box, index) for box in (*result.boxes, *recurring_boxes, *cross_plane_boxes.get(index, ()))}
        for index, result in enumerate(results)
    ]
    text_score = max(result.text_score for result in results)
    return SliceStack(pixels, boxes, layout.region, text_score, all(result.is_constant for result in results))
