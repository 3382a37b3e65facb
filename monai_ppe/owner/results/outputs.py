"""Write results without data loss: only the command's own earlier output is replaced, and a dated copy of it stays."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import atomic_write, keep_dated_copy
from monai_ppe.owner.common.path_checks import check_outside_exports

_MARKER_SEARCH_BYTES = 4096
_URL_START = re.compile(r"[\w+.-]{2,}:\d*")  # `s3:` or `pacs:8042`, as the first part of a path


def check_output_file(
    path: Path, is_own_output: Callable[[Path], bool], *, force: bool, inputs: Iterable[Path] = ()
) -> None:
    """Call this before the work starts, so that an error wastes no time."""
    _check_is_local(path, "--out")
    check_outside_exports(path)
    if not path.exists():
        return
    if not path.is_file():
        raise PPEError(f"{path} is not a file; give --out a file name.")
    if any(input_path.exists() and path.samefile(input_path) for input_path in inputs):
        raise PPEError(f"{path} is read by this command, so --out must be a new file.")
    if not force and not is_own_output(path):
        raise PPEError(f"{path} exists, and is not this command's own output; choose another name, or add --force.")


def check_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if path.suffix.lower() not in suffixes:
        raise PPEError(f"--out must end in {' or '.join(suffixes)}, and {path} does not.")


def check_output_directory(directory: Path, option: str) -> None:
    _check_is_local(directory, option)
    check_outside_exports(directory)
    if directory.exists() and not directory.is_dir():
        raise PPEError(f"{option} {directory} is a file; give a directory.")


def prepare_output_file(path: Path) -> Path | None:
    """Return the dated copy of the file that will be replaced, if there is one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return keep_dated_copy(path)


def write_private_file(path: Path, content: bytes) -> None:
    """Write a file whose name the command chose. A different file of that name stays as a dated copy."""
    if path.is_file() and path.read_bytes() == content:
        return
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    keep_dated_copy(path)
    with atomic_write(path, "wb", private=True) as file:
        file.write(content)


def make_marker_check(marker: str) -> Callable[[Path], bool]:
    """A predicate for whether a file has `marker` near its start."""

    def has_marker(path: Path) -> bool:
        with path.open("rb") as file:
            return marker.encode() in file.read(_MARKER_SEARCH_BYTES)

    return has_marker


def _check_is_local(path: Path, option: str) -> None:
    """The message quotes only the start of the URL, because the rest may hold a password."""
    if path.parts and _URL_START.fullmatch(path.parts[0]):
        alternative = ", or a DICOMweb URL that starts with https://" if option == "--dicom" else ""
        raise PPEError(f"{option} starts with {path.parts[0]!r}, like a URL; give a local path{alternative}.")
