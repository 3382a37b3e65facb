"""Preprocess a file's frames as separate 2-D images, in fixed windows or as displayed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.preprocessing import PreparedImage, is_constant, prepare_image
from monai_ppe.owner.images.readers import read_displayed
from monai_ppe.owner.images.readers.common import Slices, Source
from monai_ppe.owner.images.readers.display import convert_for_display
from monai_ppe.owner.images.readers.real_values import StoredPlane
from monai_ppe.owner.images.volumes.intensity import WindowRequiredError
from monai_ppe.owner.images.volumes.rendering import PlaneRenderer
from monai_ppe.owner.images.volumes.settings import VolumeSettings
from monai_ppe.owner.images.volumes.windows import Window, count_channels

_LAST_STRETCHING_VERSION = 2  # the exports and models of this preprocessing version may hold stretched CT slices


class SliceWindows(NamedTuple):
    """How the slices of CT, MR and PET become 8-bit images. By default they are displayed as in a viewer."""

    windows: tuple[Window, ...] = ()  # one for each channel
    is_required: bool = False  # without `windows`, refuse CT that has none of its own

    @classmethod
    def from_spec(cls, spec: CipherSpec, *, selects_slices: bool) -> Self:
        """Return those of an export or a model. `selects_slices` is whether the images are taken from volumes."""
        is_required = selects_slices and spec.preprocessing_version > _LAST_STRETCHING_VERSION
        return cls(VolumeSettings.from_spec(spec).windows, is_required)


def prepare_frames(
    source: Source, slice_windows: SliceWindows, *, size: int | None, redact_text: bool, slices: Slices = None
) -> Iterator[PreparedImage]:
    """Like `prepare_file`, with windows. A slice is windowed and searched for text as it is in a volume.

    Raises:
        WindowRequiredError: if a window is required, and the file is CT without one.
        PPEError: if the file cannot be read, or there are windows and it is not gray CT, MR, PET or NIfTI.
    """
    windows = slice_windows.windows
    for frame in read_displayed(source, slices):
        plane = frame.read_plane() if frame.read_plane and (windows or slice_windows.is_required) else None
        image, views = frame.pixels, None
        if windows:
            if plane is None:
                raise PPEError(
                    f"The window {windows[0]} applies to gray CT, MR, PET and NIfTI, and the file is none of these; "
                    "leave it out."
                )
            image, views = _render_plane(plane, windows, redact_text)
        elif plane and plane.needs_window:
            raise WindowRequiredError()
        prepared = prepare_image(
            image,
            size=size,
            redact_text=redact_text,
            frame=frame.stored_index,
            declares_text=frame.declares_text,
            views=views,
        )
        if windows:  # a constant image would identify every slice that the file's own window clips
            prepared = replace(prepared, displayed=image if is_constant(frame.pixels) else frame.pixels, plane=plane)
        yield prepared


def _render_plane(
    plane: StoredPlane, windows: tuple[Window, ...], redact_text: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the CHW image with a channel for each window, and the gray images to search for text."""
    renderer = PlaneRenderer(plane.values.dtype, plane.rescale, windows)
    values = np.ascontiguousarray(plane.values)
    channels = renderer.apply_windows(values)
    square_channels = [convert_for_display(channel, *plane.pixel_spacing) for channel in channels]
    black_channels = [np.zeros_like(square_channels[0])] * (count_channels(windows) - len(windows))
    views = renderer.render_views(values, channels, plane.pixel_spacing) if redact_text else []
    return np.concatenate(square_channels + black_channels), views
