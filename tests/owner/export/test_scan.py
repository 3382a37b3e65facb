"""Selection of files and frames by `--where` and `--slice`."""

import numpy as np
import pytest
from helpers import (
    make_noise_image,
    read_directory,
    run_export,
    save_image,
    write_dicom,
)
from mock_pacs import read_by_both_routes
from pydicom import Dataset, uid

from monai_ppe.owner.export import ExportOptions, plan_export

TAGS = {
    "frontal": {"Modality": "DX", "ViewPosition": "PA", "ImageType": ["ORIGINAL", "PRIMARY"], "KVP": "120.0"},
    "lateral": {"Modality": "CR", "ViewPosition": "LL", "ImageType": ["ORIGINAL", "PRIMARY"], "KVP": "90"},
    "scout": {"Modality": "CT", "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    "capture": {"Modality": "OT", "ImageType": ["DERIVED", "SECONDARY"]},
}


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    directory = tmp_path_factory.mktemp("archive")
    for index, (name, tags) in enumerate(TAGS.items()):
        write_dicom(directory / name, make_noise_image(index), **tags)
    save_image(directory / "png", make_noise_image(9), format="PNG")
    return directory


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        (["Modality=DX,CR"], "frontal lateral"),
        (["modality = dx, cr", "view_position!=ll"], "frontal"),
        (["ViewPosition!=LL,RL"], "capture frontal png"),
        (["ViewPosition=PA,"], "capture frontal png"),
        (["ImageType=ORIGINAL", "ImageType!=LOCALIZER"], "frontal lateral"),
        (["ImageType=localizer"], "scout"),
        (["KVP=120"], "frontal"),
    ],
)
def test_where_selects_files_by_tag(archive, key, tmp_path, where, expected):
    options = ExportOptions(source=archive, output_directory=tmp_path / "out", key_file=key, where=tuple(where))
    with plan_export(options) as plan:
        assert [file.relative_path for file in plan.list_files()] == expected.split()


def test_unselected_volume_needs_no_slice_option(tmp_path, key):
    write_dicom(tmp_path / "source/volume", make_noise_image(0, (3, 32, 32)), Modality="CT")
    write_dicom(tmp_path / "source/x-ray", make_noise_image(1), Modality="DX")
    for _ in range(2):  # the second time, the headers come from the index
        output = run_export(tmp_path / "source", tmp_path / "out", key, "--where", "Modality=DX")
        assert "skipped: volume: left out by --where Modality=DX, as its Modality is CT." in output


def make_functional_group(**macros):
    group = Dataset()
    for sequence_keyword, tags in macros.items():
        item = Dataset()
        item.update(tags)
        setattr(group, sequence_keyword, [item])
    return group


def list_selected_files(source, key, *where):
    options = ExportOptions(
        source=source, output_directory=source.with_name("planned"), key_file=key, where=where, slices="all"
    )
    with plan_export(options) as plan:
        return sorted({file.relative_path for file in plan.list_files()})


def test_where_reads_shared_and_per_frame_functional_groups(tmp_path, key):
    left, right = (make_functional_group(FrameAnatomySequence={"FrameLaterality": size}) for size in "LR")
    files = {
        "shared-left": {"SharedFunctionalGroupsSequence": [left]},
        "shared-right": {"SharedFunctionalGroupsSequence": [right]},
        "frames-left": {"PerFrameFunctionalGroupsSequence": [left, left]},
        "frames-right": {"PerFrameFunctionalGroupsSequence": [right, right]},
    }
    for index, (name, tags) in enumerate(files.items()):
        write_dicom(tmp_path / "source" / name, make_noise_image(index, (2, 32, 32)), **tags)
    for condition in ("FrameLaterality=L", "FrameLaterality!=R"):
        assert list_selected_files(tmp_path / "source", key, condition) == ["frames-left", "shared-left"]


def write_volume(path, positions):
    """The frame at position N has the pixels `make_noise_image(N)`, and is of the right breast if N is odd."""
    groups = [
        make_functional_group(
            PlanePositionSequence={"ImagePositionPatient": [0, 0, 2.5 * position - 5]},
            PlaneOrientationSequence={"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]},
            FrameAnatomySequence={"FrameLaterality": "LR"[position % 2]},
        )
        for position in positions
    ]
    return write_dicom(
        path, np.stack([make_noise_image(position) for position in positions]), PerFrameFunctionalGroupsSequence=groups
    )


@pytest.mark.parametrize(
    ("options", "expected_positions"),
    [
        (["--slice", "middle"], [2]),
        (["--slice", "0"], [0]),
        (["--slice", "all", "--where", "FrameLaterality!=R"], [0, 2, 4]),
        (["--slice", "1", "--where", "FrameLaterality=R"], [3]),
    ],
)
def test_frames_are_selected_by_position_and_per_frame_tags(tmp_path, key, options, expected_positions):
    write_volume(tmp_path / "source/volume", [3, 2, 4, 0, 1])
    for position in expected_positions:
        write_dicom(tmp_path / f"slices/{position}", make_noise_image(position))
    run_export(tmp_path / "slices", tmp_path / "expected", key, "--public-data")
    for _ in range(2):  # the second time, the index has the header
        run_export(tmp_path / "source", tmp_path / "out", key, "--public-data", *options)
        assert read_directory(tmp_path / "out/images") == read_directory(tmp_path / "expected/images")


def test_selected_frame_keeps_stored_index(tmp_path):
    path = write_volume(tmp_path / "volume", [3, 2, 4, 0, 1])
    assert [index for index, _ in read_by_both_routes(path, "all")] == [3, 4, 1, 0, 2]


def test_frames_without_positions_are_sorted_by_stack_and_position_number(tmp_path):
    keys = [("10", 1), ("2", 2), ("2", 1)]
    groups = [
        make_functional_group(FrameContentSequence={"StackID": stack, "InStackPositionNumber": n}) for stack, n in keys
    ]
    path = write_dicom(tmp_path / "volume", make_noise_image(0, (3, 32, 32)), PerFrameFunctionalGroupsSequence=groups)
    assert [index for index, _ in read_by_both_routes(path, "all")] == [2, 1, 0]


def test_raw_images_are_skipped_if_study_has_processed_images(tmp_path, key):
    raw = {
        "SOPClassUID": uid.DigitalMammographyXRayImageStorageForProcessing,
        "PresentationIntentType": "FOR PROCESSING",
    }
    processed = {"SOPClassUID": uid.DigitalMammographyXRayImageStorageForPresentation}
    write_dicom(tmp_path / "source/raw", make_noise_image(0), StudyInstanceUID="1.1", **raw)
    write_dicom(tmp_path / "source/processed", make_noise_image(1), StudyInstanceUID="1.1", **processed)
    write_dicom(tmp_path / "source/raw-only", make_noise_image(2), StudyInstanceUID="1.2", **raw)
    for _ in range(2):  # the second time, the headers come from the index
        assert "skipped: raw: a raw FOR PROCESSING image" in run_export(tmp_path / "source", tmp_path / "out", key)
    assert list_selected_files(tmp_path / "source", key) == ["processed", "raw-only"]
    assert list_selected_files(tmp_path / "source", key, "PresentationIntentType=FOR PROCESSING") == ["raw", "raw-only"]
