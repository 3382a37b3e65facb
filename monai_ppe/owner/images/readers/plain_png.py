"""A fast path for the most common PNG: 8-bit gray or RGB, with no chunk that changes how it is displayed.

libpng takes about 60% of Pillow's time, and rejects corrupt data where Pillow stops before the checksum.
"""

import logging
import struct

import imagecodecs
import numpy as np

_SIGNATURE_SIZE = 8
_CHUNK_OVERHEAD = 12  # length, type and checksum
_BIT_DEPTH_OFFSET = 24
_PLAIN_COLOR_TYPES = (0, 2)  # gray and RGB
_PLAIN_CHUNKS = {b"IHDR", b"IDAT", b"pHYs", b"gAMA", b"cHRM", b"sRGB", b"iCCP", b"tIME", b"bKGD", b"sBIT"}

# libpng warns of harmless faults, such as an invalid color profile, without naming the file.
logging.getLogger("imagecodecs").addFilter(lambda record: not str(record.msg).startswith("PNG warning"))


def decode_plain_png(content: bytes) -> np.ndarray | None:
    """Return HW or HWC pixels, or None if the file is not plain. The caller has checked the size in its header."""
    bit_depth, color_type, _, _, is_interlaced = struct.unpack_from(">5B", content, _BIT_DEPTH_OFFSET)
    if bit_depth != 8 or color_type not in _PLAIN_COLOR_TYPES or is_interlaced or not _has_only_plain_chunks(content):
        return None
    return imagecodecs.png_decode(content)


def _has_only_plain_chunks(content: bytes) -> bool:
    """Pillow sees a chunk after the pixels, such as an EXIF orientation, only once it has decoded them."""
    offset = _SIGNATURE_SIZE
    while offset + _CHUNK_OVERHEAD <= len(content):
        length, chunk_type = struct.unpack_from(">I4s", content, offset)
        next_offset = offset + _CHUNK_OVERHEAD + length
        if chunk_type == b"IEND":
            return True
        if chunk_type == b"tEXt":
            text = content[offset:next_offset]
            if b"exif" in text or b"Orientation" in text:
                return False
        elif chunk_type not in _PLAIN_CHUNKS:
            return False
        offset = next_offset
    return False
