"""Images are excluded if they would leak together with one that was sent before."""

import shutil

import numpy as np
import pytest
from export_helpers import (
    export_at_96_px,
    read_exclusion_reasons,
)
from helpers import (
    make_noise_image,
    make_smooth_image,
    read_directory,
    read_file_report,
    run_export,
    save_image,
    write_dicom,
)

from monai_ppe.core.manifest import Export

pytestmark = pytest.mark.usefixtures("inline_workers")

NOISE_IMAGE = make_noise_image(0, (128, 128))


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def crop_noise_image(top, left, size=96):
    return NOISE_IMAGE[top : top + size, left : left + size]


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("zones", [1, 3])
def test_shifted_copies_are_excluded(source, output_directory, key, zones):
    save_image(source / "m.png", crop_noise_image(0, 0))
    export_at_96_px(source, output_directory, key, "--zones", zones)
    save_image(source / "by one pixel.png", crop_noise_image(5, 2))
    save_image(source / "flipped by one pixel.png", crop_noise_image(3, 3)[:, ::-1])
    save_image(source / "by whole tiles.png", crop_noise_image(4, 8))
    save_image(source / "rotated.png", np.rot90(crop_noise_image(0, 0)))
    expected = {"by one pixel.png", "flipped by one pixel.png"} | ({"by whole tiles.png"} if zones > 1 else set())
    for _ in range(2):
        export_at_96_px(source, output_directory, key, "--zones", zones)
        assert read_exclusion_reasons(key, output_directory).keys() == expected
        assert all("copy of" in reason for reason in read_exclusion_reasons(key, output_directory).values())
        assert len(read_directory(output_directory)) - 2 == len(Export(output_directory).ids) == 5 - len(expected)
    assert "holds 5" in export_at_96_px(
        source, output_directory.with_name("public"), key, "--zones", zones, "--public-data"
    )


@pytest.mark.parametrize("scenario", ["overwritten", "pruned", "another export", "another export, in color"])
def test_shifted_copy_of_any_sent_image_is_excluded(source, output_directory, key, scenario):
    save_image(source / "a.png", crop_noise_image(0, 0))
    save_image(source / "other.png", make_noise_image(1, (96, 96)))
    export_at_96_px(source, output_directory, key)
    first_ids = Export(output_directory).ids
    options = ["--channels", 3] if "color" in scenario else []
    if scenario == "pruned":
        (source / "a.png").unlink()
        export_at_96_px(source, output_directory, key, "--prune")
    elif scenario != "overwritten":
        shutil.rmtree(output_directory)
    save_image(source / "a.png", crop_noise_image(0, 1))
    export_at_96_px(source, output_directory, key, *options)
    assert list(read_exclusion_reasons(key, output_directory)) == ["a.png"]
    assert options or set(Export(output_directory).ids) <= set(first_ids)
    assert (Export(output_directory).ids == first_ids) == (scenario == "overwritten")


def test_image_is_not_sent_with_non_nested_zone_grids(source, tmp_path, key):
    save_image(source / "a.png", make_smooth_image(0, 200)[0])
    export_at_96_px(source, tmp_path / "2", key, "--zones", 2)
    (source / "a.png").rename(source / "moved.png")
    assert "with 2 zones" in run_export(source, tmp_path / "3", key, "--size", 192, "--zones", 3, status=1)
    assert not (tmp_path / "3").exists()
    export_at_96_px(source, tmp_path / "1", key)
    export_at_96_px(source, tmp_path / "6", key, "--zones", 6)
    assert "with 6 zones" in export_at_96_px(source, tmp_path / "4", key, "--zones", 4, status=1)


@pytest.mark.parametrize("directory_name", ["out", "second"])
def test_local_edit_in_copy_of_source_is_excluded(source, key, tmp_path, directory_name):
    save_image(source / "edited.png", crop_noise_image(0, 0))
    save_image(source / "other.png", make_noise_image(1, (96, 96)))
    export_at_96_px(source, tmp_path / "out", key)
    other_id = read_file_report(key, tmp_path / "out")["other.png"]["id"]

    copy = shutil.copytree(source, tmp_path / "copy")
    pixels = crop_noise_image(0, 0).copy()
    pixels[4:16, 4:60] = 0
    save_image(copy / "edited.png", pixels)
    assert "held back: edited.png: part of the image was edited" in export_at_96_px(
        copy, tmp_path / directory_name, key
    )
    assert Export(tmp_path / directory_name).ids == [other_id]


@pytest.mark.parametrize("name", ["moved.png", "replaced.png"])
def test_local_edit_is_excluded_after_file_was_moved(source, output_directory, key, name):
    save_image(source / "replaced.png", make_noise_image(2, (96, 96)))
    save_image(source / "a.png", crop_noise_image(0, 0))
    save_image(source / "other.png", make_noise_image(1, (96, 96)))
    export_at_96_px(source, output_directory, key)
    moved_file = (source / "a.png").replace(source / name)
    export_at_96_px(source, output_directory, key)

    pixels = crop_noise_image(0, 0).copy()
    pixels[4:16, 4:60] = 0
    save_image(moved_file, pixels)
    assert f"held back: {name}: part of the image was edited" in export_at_96_px(source, output_directory, key)


def write_edited_instance(path, uid, erased_row=None):
    pixels = crop_noise_image(0, 0).copy()
    if erased_row is not None:
        pixels[erased_row : erased_row + 4, 4:60] = 0
    return write_dicom(path, pixels, SOPInstanceUID=uid)


@pytest.mark.parametrize("original", ["renamed", "kept", "new"])
def test_local_edit_under_another_name_is_matched_by_its_uid(source, output_directory, key, original):
    save_image(source / "other.png", make_noise_image(1, (96, 96)))
    original_file = write_edited_instance(source / "a.dcm", "1.2.3")
    if original != "new":
        export_at_96_px(source, output_directory, key)
    if original == "renamed":
        original_file.unlink()
    write_edited_instance(source / "b.dcm", "1.2.3", erased_row=4)
    assert "held back: b.dcm: part of the image was edited" in export_at_96_px(source, output_directory, key)
    assert len(Export(output_directory).ids) == (1 if original == "renamed" else 2)


@pytest.mark.parametrize("uid_format", ["1.2.{}", "1.2.3"])
def test_similar_frames_with_own_uids_or_a_placeholder_are_exported(source, output_directory, key, uid_format):
    for index in range(17):
        write_edited_instance(source / f"{index}.dcm", uid_format.format(index), erased_row=4 * index)
    export_at_96_px(source, output_directory, key)
    assert len(Export(output_directory).ids) == 17
