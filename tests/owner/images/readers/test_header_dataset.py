"""`parse_header` against pydicom's `dcmread`."""

import io

import pydicom
import pytest
from helpers import make_noise_image, write_dicom
from pydicom import Dataset, uid

from monai_ppe import PPEError
from monai_ppe.owner.images.readers import dicom, read_header
from monai_ppe.owner.images.readers.dicom.header_dataset import HeaderDataset, parse_header

KEYWORDS = ("NumberOfFrames", "ImageType", "InstitutionName", "SmallestImagePixelValue", "KVP")


def write_file(path, syntax=uid.ExplicitVRLittleEndian, **extra_tags):
    issuer = Dataset()
    issuer.LocalNamespaceEntityID = "Süd"
    tags = {
        "SpecificCharacterSet": "ISO_IR 192",
        "PatientName": "Müller^Jörg",
        "PatientID": "007",
        "AccessionNumber": "",
        "InstitutionName": "Klinikum Süd",
        "IssuerOfAccessionNumberSequence": [issuer],
        "Modality": "CT",
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "ImagePositionPatient": [0, 0, 2.5],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "KVP": 120,
    }
    dataset = pydicom.dcmread(write_dicom(path, make_noise_image(0, (4, 4)), syntax=syntax, **tags | extra_tags))
    dataset.add_new("SmallestImagePixelValue", "US", 0)
    dataset["IssuerOfAccessionNumberSequence"].is_undefined_length = True
    dataset.save_as(path)
    return path.read_bytes()


def parse_with_dcmread(file):
    return pydicom.dcmread(file, force=True, stop_before_pixels=True)


def read_header_or_error(data):
    try:
        return read_header(data, KEYWORDS)
    except PPEError as error:
        return repr(error)


def assert_equal_headers(files, monkeypatch):
    actual = list(map(read_header_or_error, files))
    monkeypatch.setattr(dicom, "parse_header", parse_with_dcmread)
    assert actual == list(map(read_header_or_error, files))


@pytest.mark.parametrize(
    ("syntax", "tags", "is_fast"),
    [
        (uid.ExplicitVRLittleEndian, {}, True),
        (uid.ImplicitVRLittleEndian, {}, True),
        (uid.RLELossless, {}, True),
        (uid.DeflatedExplicitVRLittleEndian, {}, False),
        (uid.ExplicitVRLittleEndian, {"ICCProfile": bytes(200_000)}, False),
    ],
)
def test_header_equals_that_of_dcmread(tmp_path, monkeypatch, syntax, tags, is_fast):
    data = write_file(tmp_path / "image", syntax, **tags)
    file, expected_file = io.BytesIO(data), io.BytesIO(data)
    header, expected = parse_header(file), parse_with_dcmread(expected_file)
    assert isinstance(header, HeaderDataset) == is_fast
    assert file.tell() == expected_file.tell()
    assert [header.get(element.keyword) for element in expected] == [element.value for element in expected]
    assert_equal_headers([data], monkeypatch)


def test_truncated_or_corrupt_header_equals_that_of_dcmread(tmp_path, monkeypatch):
    data = write_file(tmp_path / "image")
    positions = range(128, len(data), 5)
    truncated_files = [data[:position] for position in positions]
    corrupt_files = [data[:position] + b"\xff" + data[position + 1 :] for position in positions]
    assert_equal_headers(truncated_files + corrupt_files, monkeypatch)
