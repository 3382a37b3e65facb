"""The types, errors and limits that all readers share."""

import io
import json
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple, Self

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.dicom_identifiers import Identity

if TYPE_CHECKING:
    from monai_ppe.owner.images.readers.real_values import StoredPlane

MAX_PIXELS = 100_000_000
MAX_FRAMES = 50_000
MAX_VOXELS = 1_000_000_000
VOLUME_MODALITIES = ("CT", "MR", "PT")
# The DICOM attributes from which `SeriesInfo` is derived.
SERIES_KEYWORDS = (
    "ImageType",
    "SeriesDescription",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "InstanceNumber",
    "ConcatenationUID",
)

type Source = Path | bytes  # a file's path, or its content
# `all`, `middle` or a position in spatial order, as in `--slice`; or a tuple of stored frame indices.
type Slices = str | int | tuple[int, ...] | None
type FrameSelector = Callable[[Sequence[int]], Sequence[int]]  # from all indices in spatial order to the selected ones


class NotAnImageError(PPEError):
    """A file that is intact but holds no image."""


class SliceRequiredError(PPEError):
    """A file has several frames, and none was selected. The caller names its own option or parameter."""

    def __init__(self, frame_count: int) -> None:
        super().__init__(frame_count)  # pickling calls the constructor with these arguments
        self.frame_count = frame_count

    def __str__(self) -> str:
        return f"The file holds {self.frame_count} slices or frames, and none is selected."


class FileRole(StrEnum):
    """What a file contributes when one volume is one sample."""

    IMAGE = "image"  # not part of a volume
    SLICE = "slice"  # forms a volume with the other files of its series, if it has one
    VOLUME = "volume"  # a whole volume
    LOCALIZER = "localizer"
    DOSE_REPORT = "dose report"


class SeriesInfo(NamedTuple):
    """The header fields that group files into series, and order them. They identify no patient."""

    role: FileRole = FileRole.IMAGE
    normal: tuple[float, ...] = ()  # of a slice's plane, in RAS, with its largest component positive; empty if unknown
    position: float = 0  # in mm, along `normal`
    instance_number: float = 0

    @property
    def has_slices(self) -> bool:
        """Whether the file is a volume or a slice of one, even if its slices are exported separately."""
        return self.role in (FileRole.SLICE, FileRole.VOLUME)

    @classmethod
    def from_json(cls, text: str) -> Self:
        role, normal, position, instance_number = json.loads(text)
        return cls(FileRole(role), tuple(normal), position, instance_number)

    def to_json(self) -> str:
        return json.dumps(self)


class Header(NamedTuple):
    longest_edge: int
    frame_count: int = 1
    may_be_color: bool = False
    identity: Identity = Identity()
    frame_tags: Sequence[Mapping[str, Sequence[str]]] = ()  # for each frame, the requested tags that have values
    frame_order: Sequence[int] = ()  # stored indices in spatial order; empty if that is the stored order
    series_info: SeriesInfo = SeriesInfo()


class Frame(NamedTuple):
    stored_index: int
    pixels: np.ndarray  # uint8 CHW
    declares_text: bool = False  # the header declares that identifying text is burned into it
    read_plane: Callable[[], StoredPlane] | None = None  # only for a gray slice of CT, MR, PET or NIfTI


def open_source(source: Source) -> BinaryIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def check_pixel_count(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise PPEError(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels; shrink it first.")


def check_frame_count(count: int) -> None:
    if not 1 <= count <= MAX_FRAMES:
        raise PPEError(
            f"The file claims {count:,} frames, and the limit is 1 to {MAX_FRAMES:,}; split it or remove it."
        )
