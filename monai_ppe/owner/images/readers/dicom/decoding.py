"""From a DICOM file's pixel data to the stored values of one frame."""

from functools import cache

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, pixel_array
from pydicom.pixels.decoders.base import Decoder

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.owner.images.readers.dicom import codecs

TRUNCATED_PIXELS = "The file's pixels are missing or cut off; copy it again or remove it."
_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_LITTLE_ENDIAN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)


def decode_frame(dataset: Dataset, index: int) -> np.ndarray:
    """HW values, or HWC in RGB."""
    if not any(dataset.get(keyword) for keyword in _PIXEL_TAGS):
        raise PPEError(TRUNCATED_PIXELS)
    syntax = dataset.file_meta.TransferSyntaxUID
    if codecs.is_available(syntax):
        return _decompress_frame(dataset, index)
    if not syntax.is_transfer_syntax or syntax.is_compressed:
        raise PPEError(f"The file's pixels are stored as {syntax.name}, which cannot be read; export it uncompressed.")
    if dataset.BitsAllocated == 12:
        return _unpack_12_bits(dataset, index)
    view = _view_frame(dataset)
    return pixel_array(dataset, index=index) if view is None else view


def _decompress_frame(dataset: Dataset, index: int) -> np.ndarray:
    """imagecodecs is the fastest and reads the most. GDCM, pydicom's default, tolerates some broken encoders."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        stored, _ = _get_decoder(syntax).as_array(dataset, index=index, **as_pixel_options(dataset))
    except RuntimeError as error:
        try:
            stored = pixel_array(dataset, index=index)
        except RuntimeError, ValueError:
            raise PPEError(
                f"The file's {syntax.name} pixels cannot be decoded; copy it again. ({format_error(error)})"
            ) from error
    return stored


@cache
def _get_decoder(syntax: uid.UID) -> Decoder:
    """Return a private decoder, so that pydicom's global plugins are unchanged."""
    decoder = Decoder(syntax)
    decoder.add_plugin("imagecodecs", (codecs.__name__, codecs.decode.__name__))
    return decoder


def _unpack_12_bits(dataset: Dataset, index: int) -> np.ndarray:
    """ACR-NEMA packs two 12-bit values into three bytes, lowest bits first."""
    count = dataset.Rows * dataset.Columns
    first = index * count
    packed = np.frombuffer(dataset.PixelData, np.uint8)
    if 2 * len(packed) < 3 * (first + count):
        raise PPEError(TRUNCATED_PIXELS)
    if dataset.file_meta.TransferSyntaxUID == uid.ExplicitVRBigEndian:
        packed = packed.view(np.uint16).byteswap().view(np.uint8)
    indices = np.arange(first, first + count)
    starts = indices * 3 // 2
    words = packed[starts] | packed[starts + 1].astype(np.uint16) << 8
    values = np.where(indices % 2, words >> 4, words)
    unused_bits = 16 - dataset.BitsStored
    left_aligned = (values << unused_bits).view(np.int16 if dataset.PixelRepresentation else np.uint16)
    return (left_aligned >> unused_bits).reshape(dataset.Rows, dataset.Columns)


def _view_frame(dataset: Dataset) -> np.ndarray | None:
    """The pixels without a copy, which is possible for most radiographs and slices; otherwise None.

    pydicom copies pixels to clear unused bits, which is slower than checking them.
    """
    is_little_endian_16_bit = (
        dataset.file_meta.TransferSyntaxUID in _LITTLE_ENDIAN_SYNTAXES and dataset.BitsAllocated == 16
    )
    is_single_gray_frame = dataset.NumberOfFrames == 1 and dataset.SamplesPerPixel == 1
    is_signed = bool(dataset.PixelRepresentation)
    if not (is_little_endian_16_bit and is_single_gray_frame) or "PixelData" not in dataset:
        return None
    count = dataset.Rows * dataset.Columns
    if len(dataset.PixelData) < 2 * count:
        raise PPEError(TRUNCATED_PIXELS)
    values = np.frombuffer(dataset.PixelData, "<i2" if is_signed else "<u2", count)
    limit = 2 ** (dataset.BitsStored - is_signed)
    has_clear_unused_bits = values.max() < limit and (not is_signed or values.min() >= -limit)
    return values.reshape(dataset.Rows, dataset.Columns) if has_clear_unused_bits else None
