"""Palette color (PS3.3 C.7.6.3.1.5 and C.7.9): plain or segmented tables, of 8 or 16 bits, in either byte order."""

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.dicom.tags import FrameTags

_COLORS = ("Red", "Green", "Blue")
_MAX_ENTRIES = 2**16
_DISCRETE, _LINEAR, _INDIRECT = range(3)  # the kinds of segment
_INVALID_PALETTE = (
    "The file's palette is missing, or does not match its descriptor; save it as RGB from a viewer that can show it."
)


def apply_palette(stored: np.ndarray, tags: FrameTags) -> np.ndarray:
    """The uint8 HWC colors of stored values."""
    descriptor = tags.get("RedPaletteColorLookupTableDescriptor")
    if descriptor is None:
        raise PPEError(_INVALID_PALETTE)
    count, first_input, bits = descriptor
    count = count % _MAX_ENTRIES or _MAX_ENTRIES
    if first_input >= 2**15 and stored.dtype.kind == "i":
        first_input -= 2**16
    indices = (stored.astype(np.int32) - first_input).clip(0, count - 1)
    tables = [_read_entries(tags, color, count, bits) for color in _COLORS]
    length = min(len(table) for table in tables)
    if indices.max() >= length:
        raise PPEError(_INVALID_PALETTE)
    return _reduce_to_8_bits(np.stack([table[:length] for table in tables], axis=1)).take(indices, axis=0)


def _read_entries(tags: FrameTags, color: str, count: int, bits: int) -> np.ndarray:
    """One color's table. Its length, more often right than the descriptor, says how wide its entries are."""
    plain = tags.get(f"{color}PaletteColorLookupTableData")
    stored = plain or tags.get(f"Segmented{color}PaletteColorLookupTableData")
    if not stored:
        raise PPEError(_INVALID_PALETTE)
    is_bytes = isinstance(stored, bytes)
    words = np.frombuffer(stored, f"{tags.byte_order}u2", len(stored) // 2) if is_bytes else np.array(stored, ndmin=1)
    halves = words.astype("<u2").view(np.uint8)  # two 8-bit entries to a word, the first in its low byte
    if not plain:
        return _expand_segments(halves if bits == 8 else words.astype(np.uint16), count)
    is_packed = len(words) < count and (bits == 8 or len(halves) in (count, count + 1))
    return (halves if is_packed else words)[:count]


def _reduce_to_8_bits(table: np.ndarray) -> np.ndarray:
    """Entries of 16 bits sometimes hold values of 8 or 12, whose top byte alone would be black."""
    used_bits = int(table.max()).bit_length()
    bits = 16 if used_bits > 12 else max(8, used_bits)
    return (table >> (bits - 8)).astype(np.uint8)


def _expand_segments(segments: np.ndarray, count: int) -> np.ndarray:
    """Each segment is its kind, a length, and then its entries, a ramp's end, or the offset of segments to repeat."""
    entries: list[int] = []
    position = 0
    while position + 2 < len(segments) and len(entries) < count:
        kind, length = segments[position : position + 2].tolist()
        if kind != _INDIRECT:
            position = _add_segment(entries, segments, position)
            continue
        offset_length = 4 // segments.itemsize
        offset = segments[position + 2 : position + 2 + offset_length]
        repeated = int.from_bytes(offset.tobytes(), "little") // segments.itemsize
        for _ in range(length):
            if len(entries) < count:
                repeated = _add_segment(entries, segments, repeated)
        position += 2 + offset_length
    return np.array(entries[:count], np.uint16)


def _add_segment(entries: list[int], segments: np.ndarray, position: int) -> int:
    """Add the entries of the segment that starts at `position`, and return where the next one starts."""
    kind, length, ramp_end = segments[position : position + 3].tolist()
    if kind == _DISCRETE and length:
        entries += segments[position + 2 : position + 2 + length].tolist()
        return position + 2 + length
    if kind == _LINEAR and length and entries:
        ramp = np.linspace(entries[-1], ramp_end, length + 1)[1:]
        entries += np.rint(ramp).astype(int).tolist()
        return position + 3
    raise PPEError(_INVALID_PALETTE)
