"""Atomic writes and metadata-free PNG."""

import os
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import cv2
import numpy as np

from monai_ppe.core.cipher_spec import ALL_SLICES, MAX_DEPTH, Depth
from monai_ppe.core.errors import PPEError, format_error

PARTIAL_SUFFIX = ".partial"
_PNG_HEADER_OFFSET = 16
_PNG_HEADER = struct.Struct(">IIBB")  # width, height, bit depth and color type
_CHANNELS_BY_COLOR_TYPE = {0: 1, 2: 3}
_UNCOMPRESSED_PNG = [cv2.IMWRITE_PNG_COMPRESSION, 0, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]


@contextmanager
def atomic_write(path: Path, mode: str = "w", *, private: bool = False, encoding: str = "utf-8") -> Iterator[IO[Any]]:
    """Open a temporary file that replaces `path` on success. If `private`, only its owner can read it."""
    partial_path = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    permissions = 0o600 if private else 0o666
    text_options: dict[str, Any] = (
        {} if "b" in mode else {"encoding": encoding, "newline": "", "errors": "backslashreplace"}
    )

    def open_with_permissions(name: str, flags: int) -> int:
        return os.open(name, flags, permissions)

    try:
        with open(partial_path, mode, opener=open_with_permissions, **text_options) as file:
            yield file
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def keep_dated_copy(path: Path) -> Path | None:
    """Copy `path` to a name with its modification time in UTC, such as `report-20270105-184100.html`.

    Call this before replacing the file. Returns the copy's path, or None if `path` does not exist.
    """
    if not path.is_file():
        return None
    modified_time = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    dated_stem = f"{path.stem}-{modified_time:%Y%m%d-%H%M%S}"
    copy = path.with_stem(dated_stem)
    attempt = 1
    while copy.exists():
        attempt += 1
        copy = path.with_stem(f"{dated_stem}-{attempt}")
    with path.open("rb") as original, atomic_write(copy, "wb", private=True) as file:
        shutil.copyfileobj(original, file)
    shutil.copystat(path, copy)
    return copy


def encode_png(image: np.ndarray, compress: bool = True) -> bytes:
    """Encode a CHW image, grayscale or RGB. The slices of a (C, H, W, D) volume are stacked top to bottom."""
    if image.ndim == 4:
        image = image.transpose(0, 3, 1, 2).reshape(len(image), -1, image.shape[2])
    options = [] if compress else _UNCOMPRESSED_PNG
    bgr_image = image[0] if len(image) == 1 else cv2.merge(list(image[::-1]))
    _, encoded = cv2.imencode(".png", bgr_image, options)
    return encoded.tobytes()


def read_png(path: Path, size: int, depth: Depth | None = None) -> np.ndarray:
    """Read a sample of an export. libspng takes a third of Pillow's time, and releases the GIL.

    Args:
        path: the PNG file.
        size: the height and width of the image, or of a slice.
        depth: `CipherSpec.depth`.

    Returns:
        uint8 (C, H, W), or (C, H, W, D) if `depth` is not None. The array is a view, in which D has the longest stride.

    Raises:
        PPEError: if the file is missing or damaged, or has another shape.
    """
    from imagecodecs import SpngError, spng_decode

    with _report_damaged_png(path, SpngError):
        content = path.read_bytes()
        channels, slice_count = _parse_png_header(content, size, depth)
        pixels = np.atleast_3d(spng_decode(content))
    image = pixels.transpose(2, 0, 1)[:channels]
    if depth is None:
        return image
    return image.reshape(len(image), slice_count, size, size).transpose(0, 2, 3, 1)


def read_slice_count(path: Path, size: int, depth: Depth | None) -> int:
    """Return the number of slices that `read_png` would return, from the header alone. It raises the same errors."""
    with _report_damaged_png(path), path.open("rb") as file:
        _, slice_count = _parse_png_header(file.read(_PNG_HEADER_OFFSET + _PNG_HEADER.size), size, depth)
    return slice_count


def _parse_png_header(content: bytes, size: int, depth: Depth | None) -> tuple[int, int]:
    """Return the numbers of channels and slices."""
    width, height, bits, color_type = _PNG_HEADER.unpack_from(content, _PNG_HEADER_OFFSET)
    slice_count = min(max(height // size, 1), MAX_DEPTH) if depth == ALL_SLICES else int(depth or 1)
    if (width, height, bits) != (size, size * slice_count, 8) or color_type not in _CHANNELS_BY_COLOR_TYPE:
        raise OSError(f"expected an 8-bit grayscale or RGB image of {size} x {size * slice_count}")
    return _CHANNELS_BY_COLOR_TYPE[color_type], slice_count


@contextmanager
def _report_damaged_png(path: Path, *decoder_errors: type[Exception]) -> Iterator[None]:
    error_types: tuple[type[Exception], ...] = (OSError, ValueError, struct.error, *decoder_errors)
    try:
        yield
    except FileNotFoundError:
        raise PPEError(f"{path} is missing; copy the export again.") from None
    except error_types as error:
        raise PPEError(f"{path} is damaged or altered ({format_error(error)}); copy the export again.") from None
