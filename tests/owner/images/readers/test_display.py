import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import save_image, write_dicom
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from reader_helpers import (
    COLOR,
    GRAY_12_BIT,
    compute_mean_error,
    read_pixels,
    save_nifti,
    stretch_contrast,
)

from monai_ppe.owner.images.readers.display import compute_display_range, to_8_bit


@pytest.mark.parametrize(
    ("write", "name"), [(save_image, "a.png"), (save_image, "a.tif"), (write_dicom, "a"), (save_nifti, "a.nii")]
)
@pytest.mark.parametrize("saturated_region", [np.s_[:1, :1], np.s_[:4, :20]], ids=["pixel", "label"])
def test_display_range_excludes_saturated_outliers(tmp_path, write, name, saturated_region):
    values = GRAY_12_BIT.copy()
    values[saturated_region] = 65535
    expected = stretch_contrast(GRAY_12_BIT)
    expected[saturated_region] = 255
    assert compute_mean_error(read_pixels(write(tmp_path / name, values)), expected) < 1


def test_display_range_includes_continuous_bright_tail():
    peak = 100 + 60000 * np.exp(-np.square(np.mgrid[-50:50, -50:50]).sum(axis=0) / 20)
    values = np.random.default_rng(0).normal(peak, 10).astype(np.uint16)
    assert compute_display_range(values) == (values.min(), values.max())


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "planar TIFF", "DICOM"])
@pytest.mark.parametrize(
    ("factor", "expected"), [(16, stretch_contrast(COLOR)), (257, COLOR)], ids=["12 bits", "16 bits"]
)
def test_16_bit_color_is_scaled_to_used_range(tmp_path, kind, factor, expected):
    path = tmp_path / "a"
    values = COLOR.astype(np.uint16) * factor
    if kind == "PNG":
        path.write_bytes(imagecodecs.png_encode(values))
    elif kind == "TIFF":
        tifffile.imwrite(path, values, photometric="rgb")
    elif kind == "planar TIFF":
        tifffile.imwrite(path, values.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    else:
        write_dicom(path, values, "RGB")
    assert compute_mean_error(read_pixels(path), expected) < 0.1


@given(arrays(st.sampled_from(["u1", "i1", "<u2", ">u2", "<i2", ">i2"]), array_shapes(min_dims=2, max_dims=3)))
def test_lookup_table_matches_direct_curve(stored):
    def compute_brightness(values):
        return (1 + np.sin(values.astype(np.float64))) / 2

    assert np.array_equal(to_8_bit(stored, compute_brightness), np.rint(255 * compute_brightness(stored)))
