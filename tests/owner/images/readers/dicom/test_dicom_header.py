import time

import numpy as np
import pydicom
import pytest
from helpers import write_dicom
from pydicom import Dataset, uid
from reader_helpers import (
    GRAY,
    GRAY_12_BIT,
    WINDOW_12_BIT,
    read_pixels,
)

from monai_ppe import PPEError
from monai_ppe.owner.images.readers import read_frames, read_header
from monai_ppe.owner.images.readers.common import NotAnImageError


def replace_bytes(path, old, new):
    content = path.read_bytes()
    assert old in content and len(old) == len(new)
    path.write_bytes(content.replace(old, new))
    return path


@pytest.mark.parametrize("tag", ["PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"])
def test_non_square_pixels_are_resampled(tmp_path, tag):
    assert read_pixels(write_dicom(tmp_path / "a", GRAY, **{tag: [2, 1]})).shape == (80, 64)


def test_file_without_file_meta_is_read(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", GRAY))
    dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
    dataset.save_as(tmp_path / "b", implicit_vr=True, little_endian=True)
    assert np.array_equal(read_pixels(tmp_path / "b"), GRAY)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_decimal_commas_are_parsed(tmp_path, syntax):
    tags = {"PixelSpacing": ["0.286", "0.143"], "RescaleSlope": "1.000", **WINDOW_12_BIT}
    path = write_dicom(tmp_path / "a", GRAY_12_BIT, syntax=syntax, **tags)
    expected = read_pixels(path)
    for number in (b"0.286", b"0.143", b"2040.5", b"1.000"):
        replace_bytes(path, number, number.replace(b".", b","))
    assert expected.shape == (80, 64)
    assert np.array_equal(read_pixels(path), expected)


def test_error_names_non_numeric_tag(tmp_path):
    path = replace_bytes(write_dicom(tmp_path / "a", GRAY, **WINDOW_12_BIT), b"2040.5", b"middle")
    with pytest.raises(PPEError, match="WindowCenter is not a number"):
        read_pixels(path)


def test_tags_and_pixels_are_read_from_memory(tmp_path):
    content = write_dicom(tmp_path / "a", GRAY, ImageType=["ORIGINAL", "PRIMARY"], Modality="CR", KVP=120).read_bytes()
    assert np.array_equal(read_pixels(content), GRAY)
    assert read_header(content, ["ImageType", "Modality", "KVP", "Rows", "ViewPosition"]).frame_tags[0] == {
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "Modality": ["CR"],
        "KVP": ["120.0"],
        "Rows": ["40"],
    }


@pytest.mark.parametrize("frame_count", [2_000_000_000, 40_000, -1])
@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_invalid_frame_count_is_rejected_without_decoding(tmp_path, frame_count, syntax):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", GRAY, syntax=syntax))
    dataset.NumberOfFrames = frame_count
    dataset.save_as(tmp_path / "a")
    start_time = time.process_time()
    for read in (lambda: read_header(tmp_path / "a"), lambda: next(read_frames(tmp_path / "a", "all"))):
        with pytest.raises(PPEError, match="limit|cut off"):
            read()
    assert time.process_time() - start_time < 1


@pytest.mark.parametrize("has_file_header", [True, False])
def test_truncation_at_any_header_offset_is_rejected(tmp_path, has_file_header):
    path = write_dicom(
        tmp_path / "IM1", GRAY, Modality="CR", PatientID="0042", StudyInstanceUID="1.2.3", WindowCenter=9
    )
    if not has_file_header:
        dataset = pydicom.dcmread(path)
        dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
        dataset.save_as(path, implicit_vr=True, little_endian=True)
    content = path.read_bytes()
    for size in range(len(content) - GRAY.size):
        path.write_bytes(content[:size])
        with pytest.raises(PPEError) as error:
            read_header(path)
        assert not isinstance(error.value, NotAnImageError), size


@pytest.mark.parametrize("sop_class", [uid.BasicTextSRStorage, uid.RawDataStorage, "1.3.12.2.1107.5.9.1"])
def test_dicom_objects_without_pixels_are_skipped(tmp_path, sop_class):
    dataset = Dataset()
    dataset.update({"SOPClassUID": sop_class, "SOPInstanceUID": "1.2.3", "PatientID": "0042"})
    dataset.save_as(tmp_path / "IM1", implicit_vr=True, little_endian=True, enforce_file_format=True)
    with pytest.raises(NotAnImageError):
        read_header(tmp_path / "IM1")
