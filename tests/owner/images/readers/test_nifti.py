import struct

import nibabel
import numpy as np
import pytest
from helpers import read_directory, run_export
from reader_helpers import (
    COLOR,
    GRAY,
    compute_mean_error,
    read_pixels,
    save_nifti,
    stretch_contrast,
)

from monai_ppe import PPEError
from monai_ppe.owner.images.readers import read_header
from monai_ppe.owner.images.readers.common import NotAnImageError


@pytest.mark.parametrize(
    ("stored", "axes"),
    [
        (GRAY.T[..., None], np.diag([-1, -1, 1])),
        (GRAY.T[::-1, ::-1], np.eye(3)),
        (GRAY[..., None], [[0, -1, 0], [-1, 0, 0], [0, 0, 1]]),
        (GRAY.T[:, None, :], np.diag([-1, 1, -1])),
    ],
)
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_is_rotated_by_its_affine(tmp_path, stored, axes, name):
    nibabel.Nifti1Image(stored, nibabel.affines.from_matvec(np.array(axes, float))).to_filename(tmp_path / name)
    assert np.array_equal(read_pixels((tmp_path / name).rename(tmp_path / "unnamed")), GRAY)


def test_rgb_nifti_is_decoded(tmp_path):
    stored = COLOR.transpose(1, 0, 2).copy().view([("R", "u1"), ("G", "u1"), ("B", "u1")])
    nibabel.Nifti1Image(stored, np.diag([-1, -1, 1, 1])).to_filename(tmp_path / "a.nii")
    assert np.array_equal(read_pixels(tmp_path / "a.nii"), COLOR)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Pair, nibabel.Nifti2Pair])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_nifti_pair_is_read_as_one_image(tmp_path, kind, suffix):
    header = tmp_path / f"a.hdr{suffix}"
    pixels = tmp_path / f"a.img{suffix}"
    kind(GRAY.T, np.diag([-1, -1, 1, 1])).to_filename(header)
    assert np.array_equal(read_pixels(header), GRAY)
    assert np.array_equal(read_pixels(pixels), GRAY)
    with pytest.raises(NotAnImageError):
        read_header(pixels)
    pixels.unlink()
    with pytest.raises(PPEError, match="half of a NIfTI pair"):
        read_header(header)


def test_pair_is_reexported_when_pixel_file_changes(tmp_path, key):
    out = tmp_path / "out"
    (tmp_path / "pair").mkdir()
    nibabel.Nifti1Pair(GRAY.T, np.eye(4)).to_filename(tmp_path / "pair/a.hdr")
    run_export(tmp_path / "pair", out, key)
    first = read_directory(out / "images")
    (tmp_path / "pair/a.img").write_bytes((~GRAY).tobytes())
    run_export(tmp_path / "pair", out, key)
    assert len(first) == 1
    assert read_directory(out / "images").keys() - first.keys()


@pytest.mark.parametrize("has_qform", [True, False])
def test_singular_sform_is_replaced_or_completed(tmp_path, has_qform):
    image = nibabel.Nifti1Image(GRAY.T[..., None], None)
    image.header.set_qform(np.diag([-1, -1, 1, 1]), code=int(has_qform))
    image.header.set_sform(np.diag([1, 1, 0, 1] if has_qform else [-1, -1, 0, 1]), code=1)
    image.to_filename(tmp_path / "a.nii")
    assert np.array_equal(read_pixels(tmp_path / "a.nii"), GRAY)


def test_nifti_values_are_scaled(tmp_path):
    content = bytearray(save_nifti(tmp_path / "a.nii", GRAY.astype(np.int16)).read_bytes())
    struct.pack_into("<ff", content, 112, -2, 1000)
    assert compute_mean_error(read_pixels(bytes(content)), 255 - stretch_contrast(GRAY)) < 0.1
