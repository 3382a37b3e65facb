import io

import gdcm
import imagecodecs
import numpy as np
import pydicom
import pytest
from helpers import write_dicom
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from reader_helpers import (
    COLOR,
    GRAY,
    GRAY_12_BIT,
    RAMP,
    WINDOW_12_BIT,
    compute_mean_error,
    read_pixels,
)

from monai_ppe import PPEError


def replace_pixel_stream(path, stream, syntax, **tags):
    dataset = pydicom.dcmread(path)
    dataset.PixelData = encapsulate([bytes(stream)])
    dataset["PixelData"].VR = "OB"
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.update(tags)
    dataset.save_as(path)
    return path


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless])
def test_syntaxes_encoded_by_pydicom_are_decoded(tmp_path, syntax):
    assert np.array_equal(read_pixels(write_dicom(tmp_path / "a", GRAY, syntax=syntax)), GRAY)


@pytest.mark.parametrize(
    "name", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "ExplicitVRBigEndian"]
)
def test_syntaxes_encoded_by_gdcm_are_decoded(tmp_path, name):
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(
        str(write_dicom(tmp_path / "a", GRAY.astype(np.uint16) * 16, bits=12, WindowCenter=2040.5, WindowWidth=4081))
    )
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, name)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(tmp_path / "b"))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(tmp_path / "b").file_meta.TransferSyntaxUID != uid.ExplicitVRLittleEndian
    assert np.array_equal(read_pixels(tmp_path / "b"), GRAY)


@pytest.mark.parametrize(("pixels", "photometric"), [(GRAY, "MONOCHROME2"), (COLOR, "YBR_FULL_422")])
def test_baseline_jpeg_is_decoded(tmp_path, pixels, photometric):
    dataset, buffer = (
        pydicom.dcmread(write_dicom(tmp_path / "a", pixels, "RGB" if pixels.ndim == 3 else photometric)),
        io.BytesIO(),
    )
    Image.fromarray(pixels).save(buffer, "JPEG", quality=95, subsampling=1)
    dataset.PixelData, dataset.PhotometricInterpretation = encapsulate([buffer.getvalue()]), photometric
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.save_as(tmp_path / "a")
    assert compute_mean_error(read_pixels(tmp_path / "a"), pixels) <= 2


def test_12_bit_jpeg_is_decoded(tmp_path):
    path = write_dicom(tmp_path / "a", GRAY_12_BIT, bits=12, **WINDOW_12_BIT)
    stream = imagecodecs.jpeg8_encode(GRAY_12_BIT, level=95, bitspersample=12)
    assert compute_mean_error(read_pixels(replace_pixel_stream(path, stream, uid.JPEGExtended12Bit)), GRAY) < 0.5


def test_7_bit_jpeg_ls_is_decoded(tmp_path):
    path = write_dicom(tmp_path / "a", GRAY // 2, bits=7, syntax=uid.JPEGLSLossless, WindowCenter=64, WindowWidth=128)
    assert compute_mean_error(read_pixels(path), GRAY) < 1


def test_high_throughput_jpeg_2000_is_decoded(tmp_path):
    path = write_dicom(tmp_path / "a", GRAY_12_BIT, **WINDOW_12_BIT)
    stream = imagecodecs.htj2k_encode(GRAY_12_BIT, reversible=True)
    assert np.array_equal(read_pixels(replace_pixel_stream(path, stream, uid.HTJ2KLossless)), GRAY)


def test_rgb_ybr_and_palette_color_are_decoded(tmp_path):
    assert np.array_equal(read_pixels(write_dicom(tmp_path / "rgb", COLOR, "RGB")), COLOR)
    ybr = np.array(Image.fromarray(COLOR).convert("YCbCr"))
    assert compute_mean_error(read_pixels(write_dicom(tmp_path / "ybr", ybr, "YBR_FULL")), COLOR) <= 1.5
    tags = {}
    for name, table in zip(("Red", "Green", "Blue"), ([65535, 0], [0, 32768], [0, 0])):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = np.array(table, "<u2").tobytes()
    path = write_dicom(tmp_path / "palette", np.array([[0, 1]], np.uint8), "PALETTE COLOR", **tags)
    assert read_pixels(path).tolist() == [[[255, 0, 0], [0, 128, 0]]]


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless])
def test_lossless_color_is_decoded_exactly(tmp_path, syntax):
    assert np.array_equal(read_pixels(write_dicom(tmp_path / "a", COLOR, "RGB", syntax=syntax)), COLOR)


def test_lossless_color_jpeg_is_decoded_exactly(tmp_path):
    stream = imagecodecs.jpeg8_encode(COLOR, lossless=True, colorspace="RGB", outcolorspace="RGB")
    path = replace_pixel_stream(write_dicom(tmp_path / "a", COLOR, "RGB"), stream, uid.JPEGLosslessSV1)
    assert np.array_equal(read_pixels(path), COLOR)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless])
def test_compressed_signed_values_are_decoded(tmp_path, syntax):
    signed = GRAY_12_BIT.astype(np.int16) - 2048
    path = write_dicom(tmp_path / "a", signed, bits=12, syntax=syntax, RescaleIntercept=2048, **WINDOW_12_BIT)
    assert np.array_equal(read_pixels(path), GRAY)


def test_packed_12_bit_values_are_decoded(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", GRAY_12_BIT, bits=12, **WINDOW_12_BIT))
    pairs = GRAY_12_BIT.reshape(-1, 2).tolist()
    dataset.PixelData = b"".join((first | second << 12).to_bytes(3, "little") for first, second in pairs)
    dataset.BitsAllocated = 12
    dataset.save_as(tmp_path / "a")
    assert np.array_equal(read_pixels(tmp_path / "a"), GRAY)


def test_bits_above_bits_stored_are_ignored(tmp_path):
    clean, marked = (
        write_dicom(tmp_path / name, RAMP | high, BitsStored=12) for name, high in (("a", 0), ("b", 0x9000))
    )
    assert read_pixels(clean).tolist() == read_pixels(marked).tolist() == [[0, 64, 128, 191, 255]]


@pytest.mark.parametrize(("syntax", "is_lossless"), [(uid.JPEGBaseline8Bit, False), (uid.JPEGLosslessSV1, True)])
def test_truncated_jpeg_stream_is_rejected(tmp_path, syntax, is_lossless):
    stream = imagecodecs.jpeg8_encode(GRAY, lossless=is_lossless)
    with pytest.raises(PPEError, match="cut off"):
        read_pixels(replace_pixel_stream(write_dicom(tmp_path / "a", GRAY), stream[: len(stream) * 3 // 4], syntax))


def test_video_is_rejected_with_remedy(tmp_path):
    with pytest.raises(PPEError, match="MPEG2.*uncompressed"):
        read_pixels(replace_pixel_stream(write_dicom(tmp_path / "a", GRAY), b"video!", uid.MPEG2MPML))
