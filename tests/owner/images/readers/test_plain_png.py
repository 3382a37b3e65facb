import struct
import zlib

import imagecodecs
import numpy as np
import pytest
from helpers import make_smooth_image, save_image
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from monai_ppe.owner.images.readers.plain_png import decode_plain_png


@given(
    pixels=arrays(
        np.uint8,
        array_shapes(min_dims=2, max_dims=2, max_side=12).flatmap(lambda shape: st.sampled_from([shape, (*shape, 3)])),
    ),
    method=st.sampled_from(["NONE", "SUB", "UP", "AVG", "PAETH"]),
)
def test_decode_plain_png_is_exact_for_each_filter(pixels, method):
    content = imagecodecs.png_encode(pixels, filter=imagecodecs.PNG.FILTER[method])
    assert np.array_equal(decode_plain_png(bytes(content)), pixels)


def test_decode_plain_png_handles_mixed_row_filters(tmp_path):
    pixels = make_smooth_image(2, size=300, channels=3).transpose(1, 2, 0)
    assert np.array_equal(decode_plain_png(save_image(tmp_path / "a.png", pixels).read_bytes()), pixels)


@pytest.mark.parametrize(
    "chunk",
    [(b"gAMA", struct.pack(">I", 100_000)), (b"sBIT", b"\4"), (b"iCCP", b"name\0\0" + zlib.compress(b"invalid"))],
    ids=["gamma", "significant bits", "invalid profile"],
)
def test_decode_plain_png_silently_ignores_color_chunks_and_excess_data(chunk, capfd, caplog):
    pixels = make_smooth_image(0, size=8)[0]
    rows = np.pad(pixels, [(0, 0), (1, 0)]).tobytes()  # each row starts with its filter type
    chunks = [(b"IHDR", struct.pack(">II5B", 8, 8, 8, 0, 0, 0, 0)), chunk]
    chunks += [(b"IDAT", zlib.compress(rows + bytes(20))), (b"IEND", b"")]
    content = b"\x89PNG\r\n\x1a\n"
    for chunk_type, body in chunks:
        content += struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", zlib.crc32(chunk_type + body))
    assert np.array_equal(decode_plain_png(content), pixels)
    assert not capfd.readouterr().err and not caplog.records
