"""Class tags tell apart two tasks with the same class names, and labels that are no classes are rejected."""

import pytest
from helpers import make_noise_image, read_directory, read_json, run_export, save_image

from monai_ppe.core.manifest import STAGING, Export

pytestmark = pytest.mark.usefixtures("inline_workers")

EFFUSION = "yyyyyynnnnnn"
CORRECTED = "nyyyyynnnnnn"
FRACTURE = "ynynynynynyn"


@pytest.fixture
def export_labels(tmp_path, key):
    def export_to_directory(directory, heading, labels, *options, start=0, status=0):
        rows = [f"file,{heading}"]
        for index, label in enumerate(labels, start):
            save_image(tmp_path / f"source/{index}.png", make_noise_image(index))
            rows.append(f'{index}.png,"{label}"')
        (tmp_path / "labels.csv").write_text("\n".join(rows))
        options = ("--labels", tmp_path / "labels.csv", *options)
        return run_export(tmp_path / "source", tmp_path / directory, key, *options, status=status)

    return export_to_directory


@pytest.mark.parametrize(
    ("first_heading", "second_heading", "labels", "start", "options", "is_same_task"),
    [
        ("effusion", "fracture", FRACTURE, 0, [], False),
        ("effusion", "fracture", CORRECTED, 0, [], False),
        ("effusion", "fracture", FRACTURE, 12, [], False),
        ("label", "label", FRACTURE, 0, [], False),
        ("label", "label", CORRECTED, 0, ["--task", "opacity"], False),
        ("label", "label", CORRECTED, 0, [], True),
        ("label", "effusion", FRACTURE, 12, [], True),
        ("effusion", "Effusion", FRACTURE, 0, [], True),
        ("effusion", "fluid", FRACTURE, 0, ["--task", "effusion"], True),
    ],
)
def test_class_tags_are_equal_only_for_same_task(
    export_labels, tmp_path, first_heading, second_heading, labels, start, options, is_same_task
):
    export_labels("first", first_heading, EFFUSION)
    output = export_labels("second", second_heading, labels, *options, start=start)
    first, second = (set(Export(tmp_path / name).manifest.class_tags) for name in ("first", "second"))
    assert first & second == (first if is_same_task else set())
    assert ("separate task" in output) != is_same_task


@pytest.mark.parametrize("first_heading", ["effusion", "label"])
def test_existing_export_rejects_column_of_another_task(export_labels, tmp_path, first_heading):
    export_labels("out", first_heading, EFFUSION)
    before = read_directory(tmp_path / "out")
    assert "Export another task to a new directory" in export_labels("out", "fracture", FRACTURE, status=1)
    assert read_directory(tmp_path / "out") == before
    export_labels("out", "fluid", CORRECTED, "--task", "effusion")
    assert (tmp_path / "out/manifest.json").read_bytes() == before["manifest.json"]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([f"{20 + index * 1.7:.1f}" for index in range(12)], "regression is not supported"),
        ([f"{20 + index},5" for index in range(12)], "regression is not supported"),
        ([f"{20 + index:03}Y" for index in range(21)], "regression is not supported"),
        ([f"labelsTr/{index}.nii.gz" for index in range(3)], "segmentation is not supported"),
    ],
)
def test_regression_and_segmentation_labels_are_rejected(export_labels, tmp_path, labels, expected):
    assert expected in export_labels("out", "label", labels, status=1)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("labels", [[0, 0.5, 1, 2, 3], range(22)], ids=["half grades", "class indices"])
def test_numbered_classes_are_accepted(export_labels, tmp_path, labels):
    export_labels("out", "label", labels)
    assert len(read_json(tmp_path / "out/manifest.json")["classes"]) == len(labels)


@pytest.mark.parametrize("names", [("imagesTr", "labelsTr"), ("train/images", "train/labels"), ("img", "seg")])
def test_mask_directory_is_rejected_as_class(tmp_path, key, names):
    for index, name in enumerate(names):
        save_image(tmp_path / "source" / name / "case.png", make_noise_image(index))
    assert "segmentation is not supported" in run_export(tmp_path / "source", tmp_path / "out", key, status=1)


def test_export_skips_file_with_mask_suffix(tmp_path, key):
    for index, name in enumerate(["case.png", "case_mask.png", "case_mask_1.png", "surgical_mask.png"]):
        save_image(tmp_path / "source" / name, make_noise_image(index))
    assert "2 exported, 2 skipped" in run_export(tmp_path / "source", tmp_path / "out", key)


@pytest.mark.parametrize("start", [0, 12], ids=["same images", "new images"])
def test_task_option_does_not_replace_task_of_existing_export(export_labels, tmp_path, start):
    export_labels("out", "effusion", EFFUSION)
    before = read_directory(tmp_path / "out")
    output = export_labels("out", "fracture", FRACTURE, "--task", "fracture", start=start, status=1)
    assert "Export another task to a new directory" in output
    published = {name: data for name, data in read_directory(tmp_path / "out").items() if not name.startswith(STAGING)}
    assert published == before


def test_task_option_renames_task_with_unchanged_labels(export_labels, tmp_path):
    export_labels("first", "effusion", EFFUSION)
    export_labels("first", "effusion", EFFUSION, "--task", "fluid")
    export_labels("second", "label", FRACTURE, "--task", "fluid")
    assert Export(tmp_path / "first").manifest.class_tags == Export(tmp_path / "second").manifest.class_tags
