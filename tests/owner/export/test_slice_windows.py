"""`--window` with `--slice`: the slices of a volume as 2-D images in fixed windows."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import make_noise_image, run_export, write_dicom
from volume_helpers import draw_phantom, draw_text_mask, prepare_files, write_enhanced_file, write_nifti, write_series

from monai_ppe import Cipher, LoadEncrypted, PPEError
from monai_ppe.core.manifest import Export
from monai_ppe.owner.export.decrypt import Decryptor
from monai_ppe.owner.images.preprocessing import prepare_file
from monai_ppe.owner.images.volumes import SliceWindows, parse_windows, prepare_frames

pytestmark = pytest.mark.usefixtures("inline_workers")

PHANTOM = draw_phantom(shape=(3, 32, 32))


@pytest.fixture
def export(tmp_path, key):
    def run_slice_export(*options, name="out", source="source", status=0):
        return run_export(tmp_path / source, tmp_path / name, key, "--slice", "all", *options, status=status)

    return run_slice_export


def decrypt_images(directory, key):
    export = Export(directory)
    return list(map(Decryptor(export, key), export.ids))


def prepare_slices(paths, slice_windows):
    frames = (prepare_frames(path, slice_windows, size=32, redact_text=False, slices="all") for path in paths)
    return np.stack([image.pixels for images in frames for image in images])


@pytest.mark.parametrize("windows", [["soft-tissue"], ["lung", "bone"]])
def test_slices_of_every_format_equal_those_of_the_volume(tmp_path, windows):
    phantom = draw_phantom(shape=(3, 24, 32), spacing=(5, 2, 1.5))
    series = write_series(tmp_path / "series", phantom, WindowCenter=0, WindowWidth=10)
    enhanced = write_enhanced_file(tmp_path / "enhanced", phantom, frame_order=[2, 0, 1])
    reordered = phantom._replace(values=phantom.values.astype(float)).reorder_axes((0, 2, 1), (-1, 1, -1))
    nifti = write_nifti(tmp_path / "ct.nii.gz", reordered)

    expected = prepare_files(series, *windows).pixels
    for paths in (series, [enhanced], [nifti]):
        assert np.array_equal(prepare_slices(paths, SliceWindows(parse_windows(windows))), expected)


def test_export_records_the_window_for_like_and_load_encrypted(tmp_path, key, export):
    path = write_nifti(tmp_path / "source/ct.nii", PHANTOM)
    write_dicom(tmp_path / "source/xray", make_noise_image(0), Modality="DX")
    assert "to which --window applies" in export("--window", "soft-tissue", "--folders", "none")
    export("--like", tmp_path / "out", "--folders", "none", name="second")

    stored = Export(tmp_path / "out")
    assert (stored.manifest.cipher.windows, stored.manifest.cipher.is_volume) == ("40,400", False)
    expected = {pixels.tobytes() for pixels in prepare_files([path], "soft-tissue").pixels}
    assert {pixels.tobytes() for pixels in decrypt_images(tmp_path / "second", key)} == expected
    for options in ({"like": tmp_path / "out"}, {"window": "soft-tissue", "size": 32}):
        assert LoadEncrypted(key, slice="middle", **options)(path).meta["id"] in stored.ids
    with pytest.raises(PPEError, match="applies to gray CT"):
        LoadEncrypted(key, like=tmp_path / "out")(tmp_path / "source/xray")
    assert "was made with windows 40,400, not -600,1500" in export("--window", "lung", status=1)


@pytest.mark.parametrize("write", [write_series, write_enhanced_file, write_nifti])
def test_ct_slices_without_a_window_are_refused(tmp_path, key, export, write):
    (tmp_path / "source").mkdir()
    path = tmp_path / "source" / ("ct.nii" if write is write_nifti else "ct")
    write(path, PHANTOM)

    assert "add --window CENTER,WIDTH" in export("--folders", "none", status=1)
    with pytest.raises(PPEError, match="pass window="):
        LoadEncrypted(key, slice="middle")(path)


def test_calibrated_range_is_a_window_unless_it_is_the_data_range(tmp_path):
    required = SliceWindows(is_required=True)
    calibrated = write_nifti(tmp_path / "a.nii", PHANTOM, cal_min=-160, cal_max=240)
    assert np.array_equal(prepare_slices([calibrated], required), prepare_files([calibrated], "soft-tissue").pixels)
    data_range = write_nifti(tmp_path / "b.nii", PHANTOM, cal_min=PHANTOM.values.min(), cal_max=PHANTOM.values.max())
    with pytest.raises(PPEError, match="--window"):
        prepare_slices([data_range], required)


def test_earlier_preprocessing_version_keeps_stretched_ct(tmp_path, key):
    path = write_nifti(tmp_path / "ct.nii", PHANTOM)
    spec = replace(Cipher(key).describe(1, 32, 3), preprocessing_version=2)
    expected = [image.pixels for image in prepare_file(path, size=32, redact_text=False, slices="all")]
    assert np.array_equal(prepare_slices([path], SliceWindows.from_spec(spec, selects_slices=True)), expected)


@pytest.mark.parametrize(("first", "copy_name"), [([], "series"), (["--window", "lung"], "ct.nii")])
def test_copy_in_another_window_keeps_its_split(tmp_path, export, first, copy_name):
    """The copies share no path, UID or patient id with the originals."""
    for seed in range(2):
        phantom = draw_phantom(seed, shape=(2, 48, 48))
        write_series(tmp_path / f"source/test/class{seed}/original{seed}", phantom, WindowCenter=0, WindowWidth=900)
        copy_path = tmp_path / f"copy/class{seed}/{seed}{copy_name}"
        if copy_name == "series":
            write_series(copy_path, phantom, WindowCenter=0, WindowWidth=900)
        else:
            write_nifti(copy_path, phantom)
    options = ("--size", 48, "--folders", "classes", "--keep-text")
    export(*options, *first)
    assert "0 training, 0 validation, 4 test" in export(*options, "--window", "brain", source="copy", name="second")


def test_redaction_carries_over_to_another_window_and_format(tmp_path, key, export):
    phantom = draw_phantom(shape=(2, 160, 160))
    phantom.values[1][draw_text_mask((160, 160), (8, 16))] = -400  # which the window soft-tissue clips to black
    write_series(tmp_path / "source", phantom)
    write_nifti(tmp_path / "copy/ct.nii", phantom)

    assert "Text was redacted in 1 images" in export("--window", "soft-tissue")
    output = export("--window", "lung", "--keep-text", source="copy", name="second")
    assert "already sent with its text redacted" in output
    (image,) = decrypt_images(tmp_path / "second", key)
    assert np.array_equal(image, prepare_files([tmp_path / "copy/ct.nii"], "lung").pixels[0])


def test_slice_that_was_sent_with_text_is_excluded_in_another_window(tmp_path, export):
    phantom = draw_phantom(shape=(2, 160, 160))
    phantom.values[1][draw_text_mask((160, 160), (8, 16))] = -400
    write_series(tmp_path / "source", phantom)

    export("--window", "lung", "--keep-text")
    assert "already sent with text that is now found" in export("--window", "soft-tissue", name="second")
