import numpy as np
import pydicom
import pytest
from helpers import write_dicom
from pydicom import Dataset
from reader_helpers import (
    read_pixels,
)

WHITE = np.full((9, 12), 255, np.uint8)
RECTANGLE = {
    "ShutterLeftVerticalEdge": 2,
    "ShutterRightVerticalEdge": 10,
    "ShutterUpperHorizontalEdge": 3,
    "ShutterLowerHorizontalEdge": 8,
}
CIRCLE = {"CenterOfCircularShutter": [4, 7], "RadiusOfCircularShutter": 3}
ROWS, COLUMNS = np.mgrid[1:10, 1:13]
IN_RECTANGLE = (ROWS >= 3) & (ROWS <= 8) & (COLUMNS >= 2) & (COLUMNS <= 10)
IN_CIRCLE = np.hypot(ROWS - 4, COLUMNS - 7) <= 3


@pytest.mark.parametrize(
    ("shape", "tags", "visible"),
    [
        ("RECTANGULAR", RECTANGLE, IN_RECTANGLE),
        ("CIRCULAR", CIRCLE, IN_CIRCLE),
        (["RECTANGULAR", "CIRCULAR"], RECTANGLE | CIRCLE, IN_RECTANGLE & IN_CIRCLE),
        (
            "POLYGONAL",
            {"VerticesOfThePolygonalShutter": [1, 2, 1, 9, 8, 9]},
            (COLUMNS > ROWS) & (COLUMNS <= 9),
        ),
        ("RECTANGULAR", dict.fromkeys(RECTANGLE, 0), WHITE > 0),
        ("CIRCULAR", {}, WHITE > 0),
    ],
)
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1", "RGB"])
def test_geometric_shutter_masks_pixels(tmp_path, shape, tags, visible, photometric):
    pixels = {"MONOCHROME2": WHITE, "MONOCHROME1": ~WHITE, "RGB": np.dstack([WHITE] * 3)}[photometric]
    pixels_read = read_pixels(write_dicom(tmp_path / "a", pixels, photometric, ShutterShape=shape, **tags))
    assert np.array_equal(pixels_read, WHITE * visible)


def test_bitmap_shutter_masks_pixels(tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a", WHITE, ShutterShape="BITMAP", ShutterOverlayGroup=0x6002))
    dataset.add_new(0x60020010, "US", 9)
    dataset.add_new(0x60020011, "US", 12)
    dataset.add_new(0x60020050, "SS", [1, 1])
    dataset.add_new(0x60023000, "OW", np.packbits(~IN_CIRCLE, bitorder="little").tobytes())
    dataset.save_as(tmp_path / "a")
    assert np.array_equal(read_pixels(tmp_path / "a"), WHITE * IN_CIRCLE)


def test_functional_group_shutter_masks_pixels(tmp_path):
    group = Dataset()
    group.FrameDisplayShutterSequence = [Dataset()]
    group.FrameDisplayShutterSequence[0].update({"ShutterShape": "CIRCULAR", **CIRCLE})
    assert np.array_equal(
        read_pixels(write_dicom(tmp_path / "a", WHITE, SharedFunctionalGroupsSequence=[group])), WHITE * IN_CIRCLE
    )
