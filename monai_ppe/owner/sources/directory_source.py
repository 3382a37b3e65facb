"""A directory tree as a source of images."""

import os
import re
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import DATALIST, MANIFEST
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.common.nifti_pairs import find_pixel_file
from monai_ppe.owner.images.readers import read_header
from monai_ppe.owner.images.readers.common import Header
from monai_ppe.owner.sources.base import ScannedFile

_SYSTEM_NAMES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_MASK_FILE_NAME = re.compile(
    r"(?P<stem>.+)[-_](?:mask|seg|segmentation|gt)(?:_\d+)?(?P<suffix>\.[\w.]+)", re.IGNORECASE
)


class DirectorySource:
    """A directory tree, or a single file."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise PPEError(f"{path} does not exist; give the directory that contains the images.")
        self.path = path.resolve()
        self.name = self.path.name

    def list_files(self) -> Iterator[ScannedFile]:
        return walk_directory(self.path)

    def read_header(self, source_uri: str, keywords: Collection[str]) -> Header:
        return read_header(Path(source_uri), keywords)

    def open(self, source_uri: str) -> Path:
        return Path(source_uri)

    def is_deleted(self, source_uri: str) -> bool:
        if not os.path.isabs(source_uri):
            return False
        try:
            os.stat(source_uri)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)
        return os.path.isdir(source_uri)


class FileState(NamedTuple):
    size: int  # bytes
    modified_at: int  # ns


class _Entry(NamedTuple):
    path: str
    ancestors: frozenset[tuple[int, int]] = frozenset()  # by device and inode
    skip_reason: str | None = None


def walk_directory(source: Path) -> Iterator[ScannedFile]:
    """Yield every file under an absolute path, recursively and in arbitrary order. Symlinks are followed."""
    directories = [_Entry(str(source))]
    while directories:
        directory = directories.pop()
        try:
            for entry in _list_directory(directory):
                if file := _scan_file(entry, source):
                    yield file
                else:
                    directories.append(entry)
        except OSError as error:
            yield _describe_unreadable(directory, source, error)


def _list_directory(directory: _Entry) -> Iterator[_Entry]:
    info = os.stat(directory.path)
    if not stat.S_ISDIR(info.st_mode):  # the source is a single file
        yield directory
        return
    inode = (info.st_dev, info.st_ino)
    if inode in directory.ancestors:  # a symlink cycle
        return
    ancestors = directory.ancestors | {inode}
    skip_reason = "part of an export" if _is_export(directory.path) else directory.skip_reason
    with os.scandir(directory.path) as entries:
        for entry in entries:
            yield _Entry(entry.path, ancestors, skip_reason or _get_skip_reason(entry))


def _scan_file(entry: _Entry, source: Path) -> ScannedFile | None:
    """Return None for a directory."""
    try:
        info = os.stat(entry.path)
        if stat.S_ISDIR(info.st_mode):
            return None
        file_signature = _format_signature(info)
        if pixel_file := find_pixel_file(entry.path):
            file_signature += f" {_format_signature(pixel_file.stat())}"
    except OSError as error:
        return _describe_unreadable(entry, source, error)
    problem = None
    if entry.skip_reason:
        problem = Problem.from_skip_reason(entry.skip_reason)
    elif not stat.S_ISREG(info.st_mode):
        problem = Problem.from_skip_reason("not a regular file")
    return ScannedFile(entry.path, _get_relative_path(entry.path, source), file_signature, problem)


def _format_signature(info: os.stat_result) -> str:
    """Renaming a directory or retargeting a symlink puts another file at a path, and changes none of its times."""
    return f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns} {info.st_ino}"


def parse_signature(file_signature: str) -> FileState | None:
    """Return the state in a local file's signature, or None for any other signature."""
    fields = file_signature.split()
    return FileState(int(fields[0]), int(fields[1])) if len(fields) > 1 else None


def _describe_unreadable(entry: _Entry, source: Path, error: OSError) -> ScannedFile:
    if entry.skip_reason:
        problem = Problem.from_skip_reason(entry.skip_reason)
    else:
        problem = Problem.from_failure(
            f"The path cannot be opened: {error.strerror}. Fix that, or move it out of the source."
        )
    return ScannedFile(entry.path, _get_relative_path(entry.path, source), "", problem)


def _get_relative_path(path: str, source: Path) -> str:
    suffix = path.removeprefix(str(source)).lstrip(os.sep) or source.name
    as_text = suffix if suffix.isascii() else os.fsencode(suffix).decode(errors="replace")
    return as_text.replace(os.sep, "/")


def _is_export(directory: str) -> bool:
    return all(os.path.exists(os.path.join(directory, name)) for name in (MANIFEST, DATALIST))


def _get_skip_reason(entry: os.DirEntry[str]) -> str | None:
    if entry.name.startswith(".") or entry.name in _SYSTEM_NAMES:
        return "a hidden or system file"
    if entry.name.lower() == "masks" and any(Path(entry).with_name(name).is_dir() for name in ("images", "Images")):
        return "a mask, in a directory beside `images`"
    mask_name = _MASK_FILE_NAME.fullmatch(entry.name)
    if mask_name and Path(entry).with_name(mask_name["stem"] + mask_name["suffix"]).is_file():
        return "a mask, named after the image beside it"
    return None
