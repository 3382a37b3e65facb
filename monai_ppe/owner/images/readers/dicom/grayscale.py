"""DICOM's gray pipeline (PS3.3 C.11): modality LUT, then VOI LUT or window, then presentation LUT.

pydicom's own steps scale to the stored range, raise on empty tags and do not see an enhanced file's groups.
"""

from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.readers.dicom.tags import FrameTags
from monai_ppe.owner.images.readers.display import Curve, Range, compute_display_range


class _Lut(NamedTuple):
    entries: np.ndarray
    first_input: int
    white: int  # the largest entry that it could hold

    def look_up(self, values: np.ndarray) -> np.ndarray:
        indices = np.rint(values.astype(np.float64) - self.first_input)
        return self.entries[indices.clip(0, len(self.entries) - 1).astype(np.intp)]


def create_grayscale_curve(stored: np.ndarray, tags: FrameTags) -> Curve:
    """A function from stored values to brightness, 0 to 1. Padding is black."""
    is_padding = create_padding_test(tags)
    modality = create_modality_curve(tags)
    window = _create_voi_lut_curve(tags) or _create_window_curve(tags) or _create_full_range_curve(stored, tags)
    presentation = _create_presentation_curve(tags)

    def compute_brightness(values: np.ndarray) -> np.ndarray:
        windowed = window(modality(values)).clip(0, 1)
        return np.where(is_padding(values), 0, presentation(windowed))

    return compute_brightness


def is_stretched(stored: np.ndarray, tags: FrameTags) -> bool:
    """Return whether the frame is displayed from its minimum to its maximum, for lack of a window."""
    return not (_create_window_curve(tags) or _create_voi_lut_curve(tags) or _is_8_bit(stored, tags))


def create_padding_test(tags: FrameTags) -> Curve:
    """A function from stored values to whether they are padding."""
    bounds = np.array(tags.get_numbers("PixelPaddingValue") + tags.get_numbers("PixelPaddingRangeLimit"))
    if tags.get("PixelRepresentation"):
        bounds = np.where(bounds >= 2**15, bounds - 2**16, bounds)  # often written as unsigned
    low = bounds.min(initial=np.inf)
    high = bounds.max(initial=-np.inf)
    return lambda values: (values >= low) & (values <= high)


def create_modality_curve(tags: FrameTags) -> Curve:
    """A function from stored values to real units, such as HU."""
    if table := _read_lut(tags, "ModalityLUTSequence"):
        return table.look_up
    slope = tags.get_number("RescaleSlope", 1) or 1
    intercept = tags.get_number("RescaleIntercept", 0)
    return lambda values: np.nan_to_num(values.astype(np.float64)) * slope + intercept


def _create_voi_lut_curve(tags: FrameTags) -> Curve | None:
    table = _read_lut(tags, "VOILUTSequence")
    if table is None:
        return None
    return lambda values: table.look_up(values) / table.white


def _create_window_curve(tags: FrameTags) -> Curve | None:
    """The first of the file's windows (C.11.2.1.2)."""
    center = tags.get_number("WindowCenter", np.nan)
    width = tags.get_number("WindowWidth", 0)
    if not (0 < width < np.inf and np.isfinite(center)):
        return None
    function = tags.get("VOILUTFunction")
    if function == "SIGMOID":
        return lambda values: (1 + np.tanh(2 * (values - center) / width)) / 2
    if function == "LINEAR_EXACT" or width < 1:  # the standard allows so narrow a window for that function alone
        return lambda values: (values - center) / width + 0.5
    if width == 1:
        return lambda values: (values > center - 0.5).astype(np.float64)
    return lambda values: (values - center + 0.5) / (width - 1) + 0.5


def _create_full_range_curve(stored: np.ndarray, tags: FrameTags) -> Curve:
    """With no window, 8-bit values stay as they are, and others stretch from darkest to brightest."""
    if _is_8_bit(stored, tags):
        input_values = np.arange(256)
    else:
        if tags.get("PixelPaddingValue") is not None:
            stored = stored[~create_padding_test(tags)(stored)]
        used = compute_display_range(stored)
        input_values = np.array(used)
        if _read_lut(tags, "ModalityLUTSequence"):  # which need not rise or fall steadily
            input_values = np.unique(stored).clip(*used)
    outputs = create_modality_curve(tags)(input_values)
    return Range(outputs.min(), outputs.max()).compute_brightness if outputs.size else np.zeros_like


def _is_8_bit(stored: np.ndarray, tags: FrameTags) -> bool:
    return tags.get("BitsStored") == 8 and stored.dtype.kind == "u"


def _create_presentation_curve(tags: FrameTags) -> Curve:
    """Inverts once, however many tags ask for it."""
    table = _read_lut(tags, "PresentationLUTSequence")
    curve = table.entries / table.white if table else np.array([0.0, 1.0])
    is_monochrome_1 = tags.get("PhotometricInterpretation") == "MONOCHROME1"
    is_inverse = tags.get("PresentationLUTShape") == "INVERSE"
    if (is_monochrome_1 or is_inverse) and curve[0] < curve[-1]:
        curve = curve[::-1]
    return lambda values: np.interp(values, np.linspace(0, 1, len(curve)), curve)


def _read_lut(tags: FrameTags, keyword: str) -> _Lut | None:
    """The first item of a LUT sequence that is not empty."""
    items = (item for item in tags.get(keyword) or [] if item.get("LUTDescriptor") and item.get("LUTData"))
    item = next(items, None)
    if item is None:
        return None
    count, first_input, bits = item.LUTDescriptor
    count = count % 2**16 or 2**16
    entries = item.LUTData
    if isinstance(entries, bytes):
        has_words = len(entries) >= 2 * count or bits > 8
        entries = np.frombuffer(entries, f"{tags.byte_order}u2" if has_words else "u1")
    entries = np.array(entries, np.float64, ndmin=1)[:count]
    has_negative_inputs = tags.get("PixelRepresentation") or tags.get_number("RescaleIntercept", 0) < 0
    if first_input >= 2**15 and has_negative_inputs:
        first_input -= 2**16
    bits = max(bits, int(entries.max()).bit_length())
    return _Lut(entries, first_input, white=2**bits - 1)
