"""Read DICOM, NIfTI and ordinary images, detected by content, as a viewer displays them: uint8 CHW, upright.

A reader is a module with `read_header` and `read_frames`, and is imported on first use.
"""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from types import ModuleType

import numpy as np

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.owner.common.nifti_pairs import find_header_file
from monai_ppe.owner.images.readers.common import (
    Frame,
    Header,
    NotAnImageError,
    SliceRequiredError,
    Slices,
    Source,
    check_frame_count,
)
from monai_ppe.owner.images.readers.detection import detect_format


def read_header(source: Source, keywords: Collection[str] = ()) -> Header:
    """Check a file's header and read the DICOM `keywords`. Raises `NotAnImageError` for other file types."""
    with translate_library_errors():
        if find_header_file(source):
            raise NotAnImageError("the pixels of a NIfTI pair, which is listed under its .hdr file")
        header = _import_reader(source).read_header(source, keywords)
    check_frame_count(header.frame_count)
    return header


def read_displayed(source: Source, slices: Slices = None) -> Iterator[Frame]:
    """Yield the selected frames of a file, as a viewer displays them."""
    with translate_library_errors():
        source = find_header_file(source) or source
        frames = _import_reader(source).read_frames(source, partial(select_frames, slices=slices))
    while True:
        with translate_library_errors():  # around each frame alone, or the caller's warnings would be silenced too
            frame = next(frames, None)
        if frame is None:
            return
        yield frame._replace(read_plane=frame.read_plane and translate_library_errors()(frame.read_plane))


def read_frames(source: Source, slices: Slices = None) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the stored index and the pixels of each selected frame."""
    for frame in read_displayed(source, slices):
        yield frame.stored_index, frame.pixels


def select_frames(frame_order: Sequence[int], slices: Slices) -> Sequence[int]:
    """Return the stored indices that `slices` selects from `frame_order`.

    Raises `SliceRequiredError` if there are several frames and `slices` is None.
    """
    count = len(frame_order)
    check_frame_count(count)
    if isinstance(slices, tuple):
        if not set(slices) <= set(frame_order):
            raise PPEError("The file's number of frames has changed; run the command again.")
        return slices
    if count == 1 or slices == "all":
        return frame_order
    if slices is None:
        raise SliceRequiredError(count)
    position = count // 2 if slices == "middle" else int(slices)
    if position not in range(count):
        raise PPEError(f"The file has no slice {position}; choose one from 0 to {count - 1}.")
    return [frame_order[position]]


def _import_reader(source: Source) -> ModuleType:
    return import_module(f"{__name__}.{detect_format(source)}")


@contextmanager
def translate_library_errors() -> Iterator[None]:
    """Decoders raise many kinds of error on a broken file, and their warnings can quote patient details."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except PPEError:
        raise
    except Exception as error:
        raise PPEError(f"The file cannot be read ({format_error(error)}); copy it again or remove it.") from error
