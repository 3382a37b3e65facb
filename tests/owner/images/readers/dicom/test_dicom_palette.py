import numpy as np
import pydicom
import pytest
from helpers import write_dicom
from pydicom import uid
from reader_helpers import (
    read_pixels,
)

from monai_ppe import PPEError

RED = np.array([0, 50, 100, 150, 200, 250])
INDICES = np.arange(6, dtype=np.uint8)[None]


def write_palette_dicom(path, words, bits, order="<", prefix="", count=6):
    """An image of each index. Red and green follow `words`, and so does blue."""
    dataset = pydicom.dcmread(write_dicom(path, INDICES, "PALETTE COLOR"))
    for color in ("Red", "Green", "Blue"):
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [count, 0, bits])
        dataset.add_new(f"{prefix}{color}PaletteColorLookupTableData", "OW", np.array(words, f"{order}u2").tobytes())
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if order == "<" else uid.ExplicitVRBigEndian
    pydicom.dcmwrite(path, dataset, implicit_vr=False, little_endian=order == "<", force_encoding=True)
    return path


def pack_bytes_into_words(values):
    return np.array(values, np.uint8).view("<u2")


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("words", "bits", "prefix"),
    [
        pytest.param(RED * 256, 16, "", id="16 bits"),
        pytest.param(pack_bytes_into_words(RED), 8, "", id="8 bits"),
        pytest.param([0, 1, 0, 1, 5, 250 * 256], 16, "Segmented", id="segments of 16 bits"),
        pytest.param(pack_bytes_into_words([0, 3, 0, 50, 100, 1, 3, 250]), 8, "Segmented", id="segments of 8 bits"),
        pytest.param(RED, 16, "", id="says 16, holds 8 in words"),
        pytest.param(RED * 16, 16, "", id="says 16, holds 12"),
        pytest.param(pack_bytes_into_words(RED), 16, "", id="says 16, holds bytes"),
        pytest.param(RED, 8, "", id="says 8, holds words"),
        pytest.param(RED * 256, 8, "", id="says 8, holds 16"),
    ],
)
def test_palette_encodings_give_equal_colors(tmp_path, words, bits, prefix, order):
    assert read_pixels(write_palette_dicom(tmp_path / "a", words, bits, order, prefix)).tolist() == [RED.tolist()]


def test_indirect_segment_repeats_earlier_segment(tmp_path):
    segments = [0, 2, 0, 256, 0, 2, 512, 65280, 2, 1, 8, 0]  # the second segment, which starts at byte 8, again
    assert read_pixels(write_palette_dicom(tmp_path / "a", segments, 16, prefix="Segmented")).tolist() == [
        [0, 1, 2, 255, 2, 255]
    ]


@pytest.mark.parametrize(("words", "prefix"), [([0, 65535], ""), ([2, 1, 0, 0], "Segmented"), ([], "")])
def test_incomplete_palette_is_rejected(tmp_path, words, prefix):
    with pytest.raises(PPEError, match="palette"):
        read_pixels(write_palette_dicom(tmp_path / "a", words, 16, prefix=prefix))
