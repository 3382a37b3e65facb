"""Under one key, each patient stays in one split."""

from functools import partial

import pytest
from export_helpers import export_with_table, read_datalist, read_splits_by_patient, write_monthly_images
from helpers import make_noise_image, read_file_report, run_export, save_image, write_class_directories, write_dicom

from monai_ppe.core.manifest import Export

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def export_table(tmp_path, key):
    return partial(export_with_table, tmp_path, key)


def test_splits_are_stable_across_exports(tmp_path, output_directory, key):
    source = write_class_directories(tmp_path / "source", {"ill": 30, "well": 30})
    run_export(source, output_directory, key)
    before = {file.split("/")[-1]: row["split"] for file, row in read_file_report(key, output_directory).items()}
    for path in sorted(source.glob("*/*"))[::3]:
        path.unlink()
    for path in source.glob("*/*"):
        path.rename(path.with_name(f"moved {path.name}"))
    run_export(source, tmp_path / "second", key, "--size", 64, "--zones", 2)
    after = {file.split("moved ")[-1]: row["split"] for file, row in read_file_report(key, tmp_path / "second").items()}
    assert len(after) == 40 and after.items() <= before.items()


def test_unlabeled_export_stores_no_splits(export_table, tmp_path, key):
    rows = write_monthly_images(tmp_path, 1, range(20))
    for name in ("before", "after"):
        assert "0 training, 0 validation, 20 test" in run_export(tmp_path / "archive", tmp_path / name, key)
        assert "16 training, 2 validation, 2 test" in export_table(rows)


def test_predefined_split_conflicting_with_stored_split_is_excluded(export_table, tmp_path, key):
    export_table([[*row, "train"] for row in write_monthly_images(tmp_path, 1, range(6))])
    output = export_table(
        [[*row, "test"] for row in write_monthly_images(tmp_path, 2, range(4, 8))], directory_name="second"
    )
    assert "held back: 2 files, such as 2-4: the image is given as test, but it or its patient is in " in output
    assert read_splits_by_patient(key, tmp_path / "second") == {"P6": {"test"}, "P7": {"test"}}


def test_patient_with_several_predefined_splits_gets_majority_split(export_table, tmp_path, output_directory, key):
    rows = [[*row, "test"] for month in (1, 2) for row in write_monthly_images(tmp_path, month, range(2))]
    export_table(rows + [[*row, "train"] for row in write_monthly_images(tmp_path, 3, range(4))])
    excluded_files = [
        file for file, row in read_file_report(key, output_directory).items() if row["outcome"] == "held back"
    ]
    assert excluded_files == ["3-0", "3-1"]


def test_equal_ids_with_different_issuers_are_different_patients(export_table, tmp_path, output_directory, key):
    rows = [[*row, "train"] for row in write_monthly_images(tmp_path, 1, range(1001, 1005), IssuerOfPatientID="North")]
    rows += [[*row, "test"] for row in write_monthly_images(tmp_path, 2, range(1001, 1005), IssuerOfPatientID="South")]
    assert "8 exported, 0 skipped, 0 held back" in export_table(rows)
    assert [row["split"] == "test" for row in read_file_report(key, output_directory).values()] == [False] * 4 + [
        True
    ] * 4


def test_patient_keeps_split_when_issuer_is_added(export_table, tmp_path, output_directory, key):
    export_table(write_monthly_images(tmp_path, 1, range(30)))
    export_table(write_monthly_images(tmp_path, 2, range(30), IssuerOfPatientID="North"))
    assert [len(splits) for splits in read_splits_by_patient(key, output_directory).values()] == [1] * 30


def test_image_shared_by_all_patients_does_not_merge_splits(export_table, tmp_path):
    rows = write_monthly_images(tmp_path, 1, range(20))
    for patient in range(20):
        write_dicom(tmp_path / f"archive/logo-{patient}", make_noise_image(999), PatientID=f"P{patient}")
    export_table(rows + [[f"logo-{patient}", "well"] for patient in range(20)])
    assert all(len(entries) >= 2 for entries in Export(tmp_path / "out").splits.values())


def test_placeholder_id_persists_when_real_ids_are_added(tmp_path, output_directory, key):
    for index in range(20):
        write_dicom(tmp_path / f"source/{'ab'[index % 2]}/{index}", make_noise_image(index), PatientID="Case")
    run_export(tmp_path / "source", output_directory, key, "--classes", "a,b")
    before = read_datalist(output_directory)
    write_dicom(tmp_path / "source/a/real", make_noise_image(99), PatientID="1001")
    assert "21 exported" in run_export(tmp_path / "source", output_directory, key)
    assert before.items() <= read_datalist(output_directory).items()


def test_summary_warns_of_class_without_test_images(tmp_path, output_directory, key):
    source = write_class_directories(tmp_path / "source", {"train/ill": 9, "train/well": 9, "test/ill": 2})
    assert "The class well has no test image: the predefined split has none." in run_export(
        source, output_directory, key
    )


def test_merged_patient_keeps_training_split(tmp_path, output_directory, key):
    for name in "abc":
        save_image(tmp_path / f"source/{name}.png", make_noise_image(ord(name)))
    table = tmp_path / "labels.csv"
    table.write_text("file,label,patient,split\na,ill,1,train\nb,ill,2,test\nc,well,3,val")
    run_export(tmp_path / "source", output_directory, key, "--labels", table)
    table.write_text("file,label,patient\na,ill,4\nb,ill,4\nc,well,3")
    assert "held back: b.png: the patient belongs in training" in run_export(
        tmp_path / "source", output_directory, key, "--labels", table
    )
    assert sorted(split for split, _ in read_datalist(output_directory).values()) == ["training", "validation"]
