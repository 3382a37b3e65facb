import numpy as np
import pydicom
import pytest
from helpers import write_dicom
from mock_pacs import read_by_both_routes
from pydicom import Dataset
from reader_helpers import (
    GRAY,
    RAMP,
    read_pixels,
)


def make_lut(values, first=0, bits=16, as_bytes=False):
    item = Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", *(("OW", np.array(values, "<u2").tobytes()) if as_bytes else ("US", list(values))))
    return [item]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, [0, 64, 128, 191, 255]),
        ({"photometric": "MONOCHROME1"}, [255, 191, 128, 64, 0]),
        ({"PresentationLUTShape": "INVERSE"}, [255, 191, 128, 64, 0]),
        ({"photometric": "MONOCHROME1", "PresentationLUTShape": "INVERSE"}, [255, 191, 128, 64, 0]),
        ({"PresentationLUTSequence": make_lut([0, 0, 255], bits=8)}, [0, 0, 0, 128, 255]),
        ({"WindowCenter": [200.5, 0], "WindowWidth": [201, 5]}, [0, 0, 128, 255, 255]),
        ({"WindowCenter": 200, "WindowWidth": 400, "VOILUTFunction": "SIGMOID"}, [30, 69, 128, 186, 225]),
        ({"WindowCenter": 200, "WindowWidth": 0}, [0, 64, 128, 191, 255]),
        (
            {"WindowCenter": None, "WindowWidth": None, "RescaleSlope": None, "PixelSpacing": None},
            [0, 64, 128, 191, 255],
        ),
        ({"RescaleSlope": 2, "RescaleIntercept": -400, "WindowCenter": 0.5, "WindowWidth": 401}, [0, 0, 128, 255, 255]),
        ({"ModalityLUTSequence": make_lut(range(200, -1, -1), 100)}, [255, 255, 128, 0, 0]),
        ({"VOILUTSequence": make_lut(range(256), 100, 8), "WindowCenter": 0, "WindowWidth": 9}, [0, 0, 100, 200, 255]),
        ({"VOILUTSequence": make_lut(range(256), 100, 8, as_bytes=True)}, [0, 0, 100, 200, 255]),
    ],
)
@pytest.mark.parametrize("rows", [1, 14000], ids=["direct", "by-table"])
def test_modality_voi_and_presentation_luts_are_applied(tmp_path, tags, expected, rows):
    assert read_pixels(write_dicom(tmp_path / "a", RAMP.repeat(rows, 0), **tags))[-1].tolist() == expected


def test_signed_padding_value_is_black(tmp_path):
    path = write_dicom(tmp_path / "a", np.array([[-2000, -100, 0, 100]], np.int16), "MONOCHROME1")
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "SS", -2000)
    dataset.save_as(path)
    assert read_pixels(path).tolist() == [[0, 255, 128, 0]]


def test_per_frame_window_is_applied(tmp_path):
    groups = [Dataset(), Dataset()]
    for group, center in zip(groups, (100.5, 300.5)):
        group.FrameVOILUTSequence = [Dataset()]
        group.FrameVOILUTSequence[0].WindowCenter, group.FrameVOILUTSequence[0].WindowWidth = center, 201
    path = write_dicom(tmp_path / "a", np.stack([RAMP, RAMP]), PerFrameFunctionalGroupsSequence=groups)
    assert [image[0, 0].tolist() for _, image in read_by_both_routes(path, "all")] == [
        [0, 128, 255, 255, 255],
        [0, 0, 0, 128, 255],
    ]


@pytest.mark.parametrize("keyword", ["ModalityLUTSequence", "VOILUTSequence", "PresentationLUTSequence"])
def test_empty_lut_item_is_ignored(tmp_path, keyword):
    without_values = Dataset()
    without_values.add_new("LUTDescriptor", "US", None)
    without_values.add_new("LUTData", "US", None)
    assert np.array_equal(
        read_pixels(write_dicom(tmp_path / "a", GRAY, **{keyword: [without_values, Dataset()]})), GRAY
    )


def test_window_of_width_1_is_a_threshold(tmp_path):
    values = np.array([[198, 199, 200, 201]], np.uint16)
    assert read_pixels(write_dicom(tmp_path / "a", values, WindowCenter=200, WindowWidth=1)).tolist() == [
        [0, 0, 255, 255]
    ]
    assert read_pixels(write_dicom(tmp_path / "b", values, WindowCenter=200.5, WindowWidth=1)).tolist() == [
        [0, 0, 0, 255]
    ]
