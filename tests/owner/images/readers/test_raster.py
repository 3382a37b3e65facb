import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import save_image
from PIL import Image
from reader_helpers import (
    COLOR,
    GRAY,
    GRAY_12_BIT,
    RAMP,
    compute_mean_error,
    read_pixels,
    stretch_contrast,
)

from monai_ppe import PPEError
from monai_ppe.owner.images.readers import read_header


@pytest.mark.parametrize("kind", ["JPEG", "TIFF", "PNG"])
def test_exif_orientation_is_applied(tmp_path, kind):
    exif = Image.Exif()
    exif[274] = 6
    options = {"quality": 95} if kind == "JPEG" else {}
    path = save_image(tmp_path / "a", np.rot90(GRAY), format=kind, exif=exif, **options)
    assert compute_mean_error(read_pixels(path), GRAY) <= 1


def test_16_bit_png_is_scaled_and_alpha_is_composited(tmp_path):
    assert np.array_equal(read_pixels(save_image(tmp_path / "a.png", GRAY.astype(np.uint16) * 257)), GRAY)
    assert read_pixels(save_image(tmp_path / "b.png", RAMP * 10)).tolist() == [[0, 64, 128, 191, 255]]
    assert read_pixels(
        save_image(tmp_path / "c.png", np.array([[[200, 200, 200, 0], [200, 200, 200, 255]]], np.uint8))
    ).tolist() == [[0, 200]]


def test_16_bit_color_is_rotated_upright(tmp_path):
    values = np.rot90(COLOR).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a", values, photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert np.array_equal(read_pixels(tmp_path / "a"), COLOR)


def test_16_bit_gray_with_alpha_is_stretched(tmp_path):
    opaque = np.full_like(GRAY_12_BIT, 65535)
    (tmp_path / "a").write_bytes(imagecodecs.png_encode(np.dstack([GRAY_12_BIT, opaque])))
    assert compute_mean_error(read_pixels(tmp_path / "a"), stretch_contrast(GRAY)) < 0.1


@pytest.mark.parametrize(
    ("preview", "subfile_type"), [(COLOR[:30, :30], 1), (GRAY[::4, ::4], 0)], ids=["marked", "just smaller"]
)
def test_tiff_preview_page_is_skipped(tmp_path, preview, subfile_type):
    with tifffile.TiffWriter(tmp_path / "a") as tiff:
        tiff.write(preview, subfiletype=subfile_type)
        tiff.write(GRAY)
    assert read_header(tmp_path / "a")[:3] == (64, 1, False)
    assert np.array_equal(read_pixels(tmp_path / "a"), GRAY)


def test_tiff_page_with_other_aspect_ratio_is_a_frame(tmp_path):
    save_image(tmp_path / "a.tif", GRAY[:30, :20], save_all=True, append_images=[Image.fromarray(GRAY)])
    assert read_header(tmp_path / "a.tif").frame_count == 2


def test_corrupt_png_is_rejected(tmp_path):
    content = bytearray(save_image(tmp_path / "a.png", GRAY).read_bytes())
    content[len(content) // 2] ^= 0xFF
    with pytest.raises(PPEError, match="cannot be read"):
        read_pixels(bytes(content))
