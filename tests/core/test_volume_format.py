"""Volumes in `CipherSpec` and in PNG files."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from monai_ppe.core.cipher_spec import CipherSpec, KeyScope, find_spec_mismatch
from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import encode_png, read_png

IMAGE_SPEC = CipherSpec(
    scheme="tiles", block_size=2, key_scope=KeyScope.IMAGE, size=8, channels=1, preprocessing_version=3
)
VOLUME_SPEC = replace(IMAGE_SPEC, depth="all", windows="-600,1500 40,400")


def test_volume_fields_round_trip_and_are_omitted_for_images():
    assert CipherSpec.from_json(VOLUME_SPEC.to_json()) == VOLUME_SPEC
    assert VOLUME_SPEC.is_volume and not IMAGE_SPEC.is_volume
    assert not {"depth", "windows"} & set(IMAGE_SPEC.to_dict())


@pytest.mark.parametrize("fields", [{"depth": 0}, {"depth": 1025}, {"depth": True}, {"depth": "8"}, {"windows": "<b>"}])
def test_invalid_volume_fields_are_rejected(fields):
    with pytest.raises(PPEError, match="depth|windows"):
        replace(VOLUME_SPEC, **fields)


def test_mismatch_names_the_volume_field():
    assert find_spec_mismatch(VOLUME_SPEC, IMAGE_SPEC) == "2-D images, not volumes"
    assert find_spec_mismatch(VOLUME_SPEC, replace(VOLUME_SPEC, depth=8)) == "depth 8, not all"
    assert find_spec_mismatch(VOLUME_SPEC, replace(VOLUME_SPEC, windows="40,80")).startswith("windows 40,80")


@pytest.mark.parametrize("channels", [1, 3])
def test_png_stacks_slices_top_to_bottom(tmp_path, channels):
    volume = np.random.default_rng(0).integers(0, 256, (channels, 8, 8, 5), np.uint8)
    path = tmp_path / "volume.png"
    path.write_bytes(encode_png(volume, compress=False))

    assert np.array_equal(np.atleast_3d(Image.open(path))[8:16, :, 0], volume[0, :, :, 1])
    assert np.array_equal(read_png(path, 8, "all"), volume)
    assert np.array_equal(read_png(path, 8, 5), volume)
    for depth in (None, 4):
        with pytest.raises(PPEError, match="damaged or altered"):
            read_png(path, 8, depth)
