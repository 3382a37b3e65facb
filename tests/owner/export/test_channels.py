"""The zones and the channel count of an export's cipher."""

import numpy as np
import pytest
from export_helpers import export_at_96_px
from helpers import make_noise_image, read_json, run_export, save_image, write_class_directories
from PIL import Image

from monai_ppe.core.manifest import Export

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_tiles_stay_in_their_zones_and_summary_describes_leakage(source, output_directory, key):
    image = np.kron([[0, 64, 128], [192, 0, 64], [128, 192, 0]], np.ones((32, 32))) + make_noise_image(0, (96, 96)) % 64
    save_image(source / "a.png", image.astype(np.uint8))
    assert "which of 3 x 3 zones each lies in. From that it can reconstruct" in export_at_96_px(
        source, output_directory, key, "--zones", 3
    )
    exported = Export(output_directory)
    assert exported.manifest.cipher.zones == 3
    assert np.array_equal(exported.read(exported.ids[0])[0] // 64, image // 64)


def test_minority_color_images_are_converted_to_grayscale_and_counted(source, output_directory, key):
    write_class_directories(source, {"a": 5, "b": 5})
    save_image(source / "a/capture.png", make_noise_image(0, (32, 32, 3)))
    for index in range(5):
        save_image(source / f"b/gray stored as color {index}.png", np.dstack([make_noise_image(50 + index)] * 3))
    assert "Color images that were converted to grayscale: 1." in run_export(source, output_directory, key)
    assert {Image.open(path).mode for path in output_directory.glob("images/*")} == {"L"}

    for index in range(20):
        save_image(source / f"a/later{index}.png", make_noise_image(index + 1, (32, 32, 3)))
    assert "to grayscale: 21." in run_export(source, output_directory, key)
    run_export(source, output_directory.with_name("color"), key)
    assert {Image.open(path).mode for path in output_directory.with_name("color").glob("images/*")} == {"RGB"}
    run_export(source, output_directory.with_name("forced"), key, "--channels", 1)
    assert read_json(output_directory.with_name("forced") / "manifest.json")["channels"] == 1
