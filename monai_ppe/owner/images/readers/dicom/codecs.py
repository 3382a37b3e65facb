"""A pydicom decoding plugin on imagecodecs, which reads 12-bit JPEG and 7-bit JPEG-LS and is free of the GPL."""

from typing import Any

import imagecodecs
import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner

_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
_END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in (*_LOSSY_JPEG, *_LOSSLESS_JPEG, *_JPEG_LS, *_JPEG_2000, uid.RLELossless)


def decode(stream: bytes, runner: DecodeRunner) -> bytes:
    """One frame's values. Differences from the header are set as options of `runner`."""
    count = runner.rows * runner.columns * runner.samples_per_pixel
    # A stream that claims more than its header overflows this buffer, and is rejected.
    output_buffer: Any = memoryview(np.empty(4 * count, np.uint8))
    syntax = runner.transfer_syntax
    if syntax in _JPEG_2000:
        values = imagecodecs.jpeg2k_decode(stream, numthreads=1, out=output_buffer)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif syntax in _JPEG_LS:
        values = imagecodecs.jpegls_decode(stream, out=output_buffer)
    elif syntax == uid.RLELossless:
        sample = np.dtype(f"<u{runner.bits_allocated // 8}")
        values = np.frombuffer(imagecodecs.dicomrle_decode(stream, sample, out=output_buffer), sample, count)
    else:
        values = _decode_jpeg(stream, runner, output_buffer)
    if values.size != count:
        raise ValueError(f"the image has {values.size} values, and its header says {count}")
    runner.set_option("planar_configuration", int(syntax == uid.RLELossless))
    runner.set_option("bits_allocated", 8 * values.itemsize)
    return values.tobytes()


def _decode_jpeg(stream: bytes, runner: DecodeRunner, output_buffer: memoryview) -> np.ndarray:
    """The header, as pydicom has corrected it, names the color space; libjpeg would guess."""
    if stream.rfind(_END_OF_IMAGE) < 0:
        raise ValueError("the stream is cut off")  # libjpeg would fill in gray
    if runner.samples_per_pixel == 1:
        return imagecodecs.jpeg8_decode(stream, out=output_buffer)
    if runner.transfer_syntax in _LOSSY_JPEG and runner.photometric_interpretation.startswith("YBR"):
        runner.set_option("photometric_interpretation", "RGB")
        return imagecodecs.jpeg8_decode(stream, colorspace="YCbCr", outcolorspace="RGB", out=output_buffer)
    return imagecodecs.jpeg8_decode(stream, colorspace="RGB", outcolorspace="RGB", out=output_buffer)
