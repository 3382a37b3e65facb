"""Detect a file's format from its signature, and distinguish a truncated image from a file of another type."""

import re
import zlib
from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.common import NotAnImageError, Source, open_source

_IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp"),
    *(".dcm", ".dicom", ".ima", ".nii", ".nii.gz"),
)
_AMBIGUOUS_SUFFIXES = (".img", ".hdr", ".dic", ".dc3")  # used for images, and for other files too
_NON_IMAGE_NAMES = ("dicomdir", "dirfile", "lockfile", "version", "readme", "license", "notes", "_success", "icon\r")
_RASTER_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DICOM_FIRST_GROUPS = (b"\x02\0", b"\x08\0", b"\0\x08")  # of a data set that has no preamble
_ANALYZE_SIGNATURES = (b"\x5c\x01\0\0", b"\0\0\x01\x5c")  # the header's length, 348, in either byte order
_DICOM_SIGNATURE_END = 132
_NIFTI_SIGNATURE_END = 348
_TEXT_BOMS = (b"\xff\xfe", b"\xfe\xff")  # UTF-16 text contains null bytes
_BINARY_BYTE = re.compile(rb"[\0-\x08]")


def detect_format(source: Source) -> str:
    """The name of the reader module for `source`. Raises `NotAnImageError` for an intact file of another type."""
    with open_source(source) as file:
        prefix = file.read(1024)
    name = source.name.lower() if isinstance(source, Path) else ""

    if prefix[128:_DICOM_SIGNATURE_END] == b"DICM":
        return "dicom"
    is_webp = prefix[8:12] == b"WEBP"
    is_bmp = prefix[:2] == b"BM" and prefix[6:10] == bytes(4)
    if prefix.startswith(_RASTER_SIGNATURES) or is_webp or is_bmp:
        return "raster"
    is_gzip = prefix.startswith(b"\x1f\x8b")
    inflated = zlib.decompressobj(wbits=31).decompress(prefix, _NIFTI_SIGNATURE_END) if is_gzip else prefix
    if inflated[344:_NIFTI_SIGNATURE_END] in (b"n+1\0", b"ni1\0") or inflated[4:8] in (b"n+2\0", b"ni2\0"):
        return "nifti"
    if _is_possible_image_name(name) and _is_truncated_before_signature(prefix):
        raise PPEError("The file is empty, zero-filled or truncated in its header; copy it again or remove it.")
    if prefix.startswith(_DICOM_FIRST_GROUPS) and 0 in prefix[2:4]:
        return "dicom"
    if prefix.startswith(_ANALYZE_SIGNATURES) and name.endswith(".hdr"):
        raise PPEError("The file is in the Analyze format, which does not tell left from right; convert it to NIfTI.")
    if name.endswith(_IMAGE_SUFFIXES):
        raise PPEError("The file is named like an image, but is not one; copy it again or remove it.")
    raise NotAnImageError("not an image")


def _is_possible_image_name(name: str) -> bool:
    """DICOM files often have no suffix, or a numeric one: `IM1`, `IM1.001`, `CT.1.2.840.5`."""
    if name.endswith(_IMAGE_SUFFIXES + _AMBIGUOUS_SUFFIXES):
        return True
    has_type_suffix = re.search(r"\.\d?[a-z]+\d?$", name) is not None
    return not has_type_suffix and name not in _NON_IMAGE_NAMES


def _is_truncated_before_signature(prefix: bytes) -> bool:
    if not any(prefix):
        return True
    if prefix.startswith(_ANALYZE_SIGNATURES):
        return len(prefix) < _NIFTI_SIGNATURE_END
    is_binary = _BINARY_BYTE.search(prefix) is not None and not prefix.startswith(_TEXT_BOMS)
    return is_binary and len(prefix) < _DICOM_SIGNATURE_END
