import hashlib
import os
import shutil
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from conftest import create_seeded_key
from helpers import (
    SAMPLES,
    STORED,
    make_noise_image,
    read_csv,
    read_directory,
    run_bundle,
    run_cli,
    run_cli_expecting_error,
    run_export,
    save_image,
    write_dicom,
)
from owner.results.reports.report_checks import get_report_texts

from monai_ppe.core.manifest import Export

JANUARY = SAMPLES / "studies/january"
FEBRUARY = SAMPLES / "studies/february"


@pytest.fixture(scope="module")
def training_directory(tmp_path_factory):
    """A directory with a key, an export of January's radiographs, and a run that trained and inferred on it."""
    directory = tmp_path_factory.mktemp("trained")
    create_seeded_key(directory / "k")
    options = ("--labels", SAMPLES / "reports.csv", "--where", "Modality=CR", "--zones", 2, "--size", 64)
    run_export(JANUARY, directory / "out", directory / "k", *options)
    run_bundle("tilenet", "train", directory / "out", directory / "run", epochs=2)
    run_bundle("tilenet", "inference", directory / "out", directory / "run")
    return directory


@pytest.fixture
def run_predict(training_directory, tmp_path):
    def run_command(
        source, *options, key=training_directory / "k", model=training_directory / "run/model.pt", status=0
    ):
        arguments = ("predict", source, "--model", model, "--key-file", key, "--out", tmp_path / "a.csv", *options)
        if status == 1:
            return run_cli_expecting_error(*arguments)
        run_command.output = run_cli(*arguments, status=status)
        return read_csv(tmp_path / "a.csv")

    return run_command


def test_predict_matches_the_servers_inference(training_directory, run_predict, tmp_path):
    run_cli(
        "link",
        training_directory / "run/predictions.csv",
        "--key-file",
        training_directory / "k",
        "--out",
        tmp_path / "linked.csv",
    )
    linked = read_csv(tmp_path / "linked.csv")
    rows = {row["file"]: row for row in run_predict(JANUARY, "--where", "Modality=CR")}
    assert linked and len(rows) == 32
    digest = hashlib.sha256((training_directory / "run/model.pt").read_bytes()).hexdigest()
    for linked_row in linked:
        predicted_row = rows[linked_row["file"]]
        for column in ("id", "patient", "accession", "study_uid", "prediction", "model"):
            assert predicted_row[column] == linked_row[column]
        assert predicted_row["model"] == f"m{digest[:12]}"
        assert float(predicted_row["probability_opacity"]) == pytest.approx(
            float(linked_row["probability_opacity"]), abs=1e-4
        )


def test_predict_writes_a_row_and_a_report_per_study(run_predict, tmp_path):
    images = run_predict(FEBRUARY, "--where", "Modality=CR")
    studies = run_predict(FEBRUARY, "--where", "Modality=CR", "--by", "study", "--dicom", tmp_path / "reports")
    assert [(row["accession"], row["images"]) for row in studies] == [
        ("00052027", "1"),
        ("00052028", "2"),
        ("00052029", "1"),
        ("00052030", "1"),
    ]
    views = [float(row["probability_clear"]) for row in images if row["accession"] == "00052028"]
    assert float(studies[1]["probability_clear"]) == pytest.approx(np.mean(views))
    reports = [pydicom.dcmread(path) for path in (tmp_path / "reports").iterdir()]
    assert {report.AccessionNumber: get_report_texts(report)["Finding"] for report in reports} == {
        row["accession"]: row["prediction"] for row in studies
    }


def test_saliency_map_is_named_by_accession_and_is_private(run_predict, tmp_path):
    (row,) = run_predict(FEBRUARY / "00052027/IM1", "--explain", tmp_path / "why")
    (saliency_map,) = (tmp_path / "why").iterdir()
    assert saliency_map.name == f"00052027-{row['id']}-{row['model']}-{row['prediction']}.png"
    assert not saliency_map.stat().st_mode & 0o077

    expected = saliency_map.read_bytes()
    saliency_map.write_bytes(b"annotated by hand")
    run_predict(FEBRUARY / "00052027/IM1", "--explain", tmp_path / "why")
    assert saliency_map.read_bytes() == expected
    assert set(read_directory(tmp_path / "why").values()) == {expected, b"annotated by hand"}


def test_failed_and_out_of_distribution_images_are_marked(run_predict, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(JANUARY / "00052001", source)
    (source / "broken.png").write_bytes(b"\x89PNG and no more")
    (source / "notes.txt").write_text("not an image")
    save_image(source / "blank.png", np.zeros((64, 64), np.uint8))
    save_image(source / "noise.png", make_noise_image(0, (64, 64), spread=60))
    write_dicom(source / "slice", pydicom.dcmread(source / "IM1").pixel_array, Modality="CT")
    rows = {row["file"].removeprefix(f"{source}/"): row for row in run_predict(source, status=3)}
    assert {name for name, row in rows.items() if not row["prediction"]} == {"broken.png", "blank.png"}
    assert {name for name, row in rows.items() if not row["warning"]} == {"IM1"}
    assert "unlike" in rows["noise.png"]["warning"]
    assert rows["slice"]["warning"] == "The modality is CT, and the model was trained on CR."
    assert "broken.png" in run_predict.output and "results of 2 images" in run_predict.output


def test_patient_ids_are_read_from_headers_or_directory_names(run_predict, tmp_path):
    for index in range(4):
        save_image(tmp_path / f"images/patient{index // 2}/{index}.png", make_noise_image(index))
        issuer = "North" if index else "South"
        write_dicom(tmp_path / f"dicom/{index}", make_noise_image(index), PatientID="1001", IssuerOfPatientID=issuer)
    rows = run_predict(tmp_path / "images", "--by", "patient")
    assert [(row["patient"], row["images"]) for row in rows] == [("patient0", "2"), ("patient1", "2")]
    rows = run_predict(tmp_path / "dicom", "--by", "patient")
    assert [(row["issuer"], row["images"]) for row in rows] == [("South", "1"), ("North", "3")]


def write_placeholder_ids(source):
    for index in range(8):
        write_dicom(source / str(index), make_noise_image(index), PatientID="ANON0001", StudyInstanceUID=f"1.2.{index}")
    return [("ANON0001", "1")] * 8


def write_placeholder_ids_in_patient_directories(source):
    for index in range(8):
        write_dicom(
            source / f"patient{index // 4}/{index}",
            make_noise_image(index),
            PatientID="ANON0001",
            StudyInstanceUID=f"1.2.{index}",
        )
    return [("patient0", "4"), ("patient1", "4")]


def write_date_directories(source):
    for index, date in enumerate(["20260105", "20260105", "20260106", "20260106"]):
        save_image(source / f"{date}/patient{index % 2}/x.png", make_noise_image(index))
    return [("patient0", "2"), ("patient1", "2")]


def write_surname_directories(source):
    for index in range(4):
        save_image(source / f"{('adams', 'baker')[index % 2]}/{index}.png", make_noise_image(index))
    return [("adams", "2"), ("baker", "2")]


def write_patient_table(source):
    for index in range(3):
        save_image(source / f"{index}.png", make_noise_image(index))
    (source.parent / "table.csv").write_text("file,label,mrn\n0.png,a,007\n1.png,b,008\n2.png,a,007\n")
    return [("007", "2"), ("008", "1")]


def write_study_with_one_issuer(source):
    for index, tags in enumerate([{"PatientID": "7"}, {"PatientID": "7", "IssuerOfPatientID": "North"}, {}]):
        write_dicom(
            source / str(index), make_noise_image(index), StudyInstanceUID="1.2", SeriesInstanceUID="1.3", **tags
        )
    return [("7", "3")]


@pytest.mark.parametrize(
    ("write_source", "options", "level"),
    [
        (write_placeholder_ids, (), "patient"),
        (write_placeholder_ids_in_patient_directories, (), "patient"),
        (write_date_directories, (), "patient"),
        (write_surname_directories, ("--folders", "patients"), "patient"),
        (write_patient_table, ("--labels", "table.csv", "--patient-column", "mrn"), "patient"),
        (write_study_with_one_issuer, (), "study"),
    ],
)
def test_predict_and_link_group_as_export_does(run_predict, key, tmp_path, monkeypatch, write_source, options, level):
    monkeypatch.chdir(tmp_path)
    expected = write_source(tmp_path / "source")
    assert [(row["patient"], row["images"]) for row in run_predict("source", "--by", level, *options)] == expected

    run_export("source", "out", key, "--public-data", *options)
    rows = [f"{image_id},0\n" for image_id in Export(tmp_path / "out").ids]
    (tmp_path / "p.csv").write_text("id,prediction\n" + "".join(rows))
    run_cli("link", "p.csv", "--key-file", key, "--out", "linked.csv", "--by", level)
    assert [(row["patient"], row["images"]) for row in read_csv(tmp_path / "linked.csv")] == expected


def test_a_study_with_one_issuer_has_one_report_until_its_patient_is_corrected(run_predict, tmp_path):
    source, reports = tmp_path / "source", tmp_path / "reports"
    write_study_with_one_issuer(source)
    run_predict(source, "--dicom", reports)
    (first,) = map(pydicom.dcmread, reports.iterdir())
    assert (first.PatientID, first.IssuerOfPatientID) == ("7", "North")

    for index in range(3):
        write_dicom(
            source / str(index), make_noise_image(index), StudyInstanceUID="1.2", SeriesInstanceUID="1.3", PatientID="8"
        )
    run_predict(source, "--dicom", reports)
    assert "1 replace earlier ones" in run_predict.output
    assert sorted(pydicom.dcmread(path).PatientID for path in reports.iterdir()) == ["7", "8"]


def test_truncated_files_fail_and_have_no_patient_id(run_predict, tmp_path):
    source = shutil.copytree(FEBRUARY, tmp_path / "source", ignore=shutil.ignore_patterns("IM2"))
    shutil.copytree(JANUARY / "00052001", source / "00052001")
    byte_counts = {"00052027": 0, "00052028": 100, "00052029": 200, "00052030": 500}
    for directory, byte_count in byte_counts.items():
        os.truncate(source / directory / "IM1", byte_count)
    intact, *truncated = run_predict(source, "--by", "study", status=3)
    assert intact["patient"] == pydicom.dcmread(intact["first_file"]).PatientID and intact["prediction"]
    assert [(row["patient"], row["prediction"]) for row in truncated] == [("", "")] * 4
    assert all(f"failed: {source / directory}/IM1" in run_predict.output for directory in byte_counts)


def test_different_key_gives_equal_probabilities_with_class_indices(run_predict, key, tmp_path):
    file = FEBRUARY / "00052027/IM1"
    key_files = read_directory(key.parent)
    (named,) = run_predict(file)
    (numbered,) = run_predict(file, key=key)
    assert float(numbered["probability_1"]) == pytest.approx(float(named["probability_opacity"]), abs=1e-4)
    assert "needs the names" in run_predict(file, "--dicom", tmp_path / "reports", key=key, status=1)
    assert read_directory(key.parent) == key_files


def test_predict_rejects_invalid_arguments(run_predict, training_directory, tmp_path):
    assert "did you mean Modality?" in run_predict(FEBRUARY, "--where", "Modalty=CR", status=1)
    assert "left out by --where Modality=MR" in run_predict(FEBRUARY, "--where", "Modality=MR", status=1)
    assert "inside the source" in run_predict(FEBRUARY, "--explain", FEBRUARY / "why", status=1)
    assert "inside the export" in run_predict(FEBRUARY, "--explain", training_directory / "out/why", status=1)
    assert "s3:" in run_predict(FEBRUARY, "--explain", "s3://bucket/why", status=1)
    assert "damaged" in run_predict(FEBRUARY, model=SAMPLES / "reports.csv", status=1)
    shutil.copy(SAMPLES / "reports.csv", tmp_path / "a.csv")
    assert "--force" in run_predict(FEBRUARY, status=1)
    assert read_directory(tmp_path) == {"a.csv": (SAMPLES / "reports.csv").read_bytes()}


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_predict_loads_checkpoints_of_earlier_releases(run_predict, tmp_path, version):
    key = shutil.copy(STORED / "v1/public-test-secret.json", tmp_path)
    shutil.copy(STORED / version / "public-test-secret.json.index", tmp_path)
    rows = run_predict(FEBRUARY, "--where", "ViewPosition=PA", key=key, model=STORED / version / "model.pt")
    assert len(rows) == 4 and all(row["prediction"] for row in rows)
    assert "preprocessing version 1" in run_predict.output and "not for private data" in run_predict.output


@pytest.mark.parametrize("module", ["predict.pipeline", "trial.readers"])
def test_worker_module_imports_without_torch(module):
    script = f"import sys, monai_ppe.workflows.{module}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
