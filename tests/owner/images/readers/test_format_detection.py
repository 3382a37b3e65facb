import struct

import numpy as np
import pytest
from helpers import save_image
from reader_helpers import (
    COLOR,
    GRAY,
    read_pixels,
)

from monai_ppe import PPEError
from monai_ppe.owner.images.readers import read_header
from monai_ppe.owner.images.readers.common import NotAnImageError


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "BMP", "WEBP"])
@pytest.mark.parametrize("pixels", [GRAY, COLOR], ids=["gray", "color"])
def test_format_is_detected_by_content(tmp_path, kind, pixels):
    assert np.array_equal(read_pixels(save_image(tmp_path / "wrong.jpg", pixels, format=kind, lossless=True)), pixels)


@pytest.mark.parametrize("name", ["IM1", "IM1.001", "CT.1.2.840.5", "a.IMA", "a.hdr"])
@pytest.mark.parametrize("content", [b"", bytes(5000), b"Viewer demo" + bytes(89), b"\x5c\x01" + bytes(200)])
def test_incomplete_signature_is_reported_as_truncated(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(PPEError, match="truncated"):
        read_header(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("notes.txt", b""),
        ("LOCKFILE", b""),
        ("DICOMDIR", bytes(100)),
        ("todo", b"Ask about patient 7.\r\n"),
        ("todo", "Ask about patient 7.".encode("utf-16")),
        ("labels.xlsx", b"PK\3\4" + bytes(50)),
        ("counts", struct.pack("<60I", *range(8, 68))),
    ],
)
def test_other_file_types_are_skipped(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NotAnImageError):
        read_header(tmp_path / name)
