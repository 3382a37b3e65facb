"""The interface of an image source. A new source implements `ImageSource`, and is added to `factory.open_source`."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.images.readers.common import Header, SeriesInfo


class EmptySourceError(PPEError):
    """A source lists nothing."""


class ScannedFile(NamedTuple):
    """A file of a source. `frame_count` is 0 until its header has been read.

    A file with `volume_files` represents that whole volume, as its only frame.
    """

    source_uri: str  # its absolute path, or its URL
    relative_path: str  # its path under the source, with `/` between directories
    file_signature: str  # changes whenever the file does
    problem: Problem | None = None
    identity: Identity = Identity()
    frame_count: int = 0
    longest_edge: int = 0
    may_be_color: bool = False
    frame_indices: tuple[int, ...] = ()  # the stored indices that --where and --slice select
    series_info: SeriesInfo = SeriesInfo()
    volume_files: tuple[ScannedFile, ...] = ()  # in spatial order

    @property
    def is_volume(self) -> bool:
        return bool(self.volume_files)

    def list_files(self) -> tuple[ScannedFile, ...]:
        """Return the files of the volume, or this file alone."""
        return self.volume_files or (self,)

    def count_frames(self) -> int:
        """Count the selected frames in all those files."""
        return sum(len(file.frame_indices) for file in self.list_files())


class ImageSource(Protocol):
    """An implementation must be picklable, because it is sent to worker processes."""

    name: str  # paths in a label table may start with it

    def list_files(self) -> Iterator[ScannedFile]: ...

    def read_header(self, source_uri: str, keywords: Collection[str]) -> Header:
        """Read a file's header, including the values of the DICOM `keywords`."""

    def open(self, source_uri: str) -> Path | bytes:
        """Return the file's path or content, as the readers accept it."""

    def is_deleted(self, source_uri: str) -> bool:
        """Whether a file that `list_files` omitted was deleted, rather than being unreachable or in another source."""
