"""Export, training and prediction against a real Orthanc. `make pacs-check` runs this, and `make test` does not."""

import os
import subprocess
import sys
import time

import pydicom
import pytest
from helpers import SAMPLES, make_noise_image, read_csv, read_directory, run_bundle, run_cli, run_export, write_dicom
from orthanc import Orthanc
from owner.results.reports.report_checks import check_with_dicom_tools, get_report_texts

from monai_ppe.core.manifest import Export
from monai_ppe.owner.sources.dicomweb_credentials import PASSWORD_VARIABLE, USER_VARIABLE
from monai_ppe.owner.sources.dicomweb_paging import PAGE_SIZE

LABEL_OPTIONS = ("--labels", SAMPLES / "reports.csv", "--where", "ViewPosition=PA")
JANUARY = "?StudyDate=20260101-20260131"
FEBRUARY = "?StudyDate=20260201-20260228"


@pytest.fixture
def pacs(tmp_path_factory, monkeypatch):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        monkeypatch.setenv(USER_VARIABLE, server.user)
        monkeypatch.setenv(PASSWORD_VARIABLE, server.password)
        yield server


def test_export_train_and_predict_file_reports_in_pacs(pacs, key, tmp_path):
    pacs.upload(SAMPLES / "studies")
    output = run_export(pacs.url + JANUARY, tmp_path / "out", key, *LABEL_OPTIONS)
    run_export(SAMPLES / "studies/january", tmp_path / "from-directory", key, *LABEL_OPTIONS)
    assert read_directory(tmp_path / "out") == read_directory(tmp_path / "from-directory")
    assert len(Export(tmp_path / "out").ids) == 26

    run = run_bundle("tilenet", "train", tmp_path / "out", tmp_path / "run", epochs=1)
    options = ("--model", run / "model.pt", "--key-file", key, "--out", tmp_path / "results.csv", "--by", "study")
    command = ("predict", pacs.url + FEBRUARY, *options, "--where", "ViewPosition=PA", "--dicom", pacs.url)
    output += run_cli(*command)
    assert "Filed 0 reports" in run_cli(*command)

    # Each report lies in its own study, and the PACS has gained no study and no patient.
    rows = read_csv(tmp_path / "results.csv")
    assert len(rows) == 4
    for row in rows:
        query = {"Level": "Instance", "Query": {"AccessionNumber": row["accession"], "Modality": "SR"}}
        (instance_id,) = pacs.ask("POST", "/tools/find", json=query).json()
        path = tmp_path / "report.dcm"
        path.write_bytes(pacs.ask("GET", f"/instances/{instance_id}/file").content)
        check_with_dicom_tools(path)
        assert get_report_texts(pydicom.dcmread(path))["Finding"] == row["prediction"]
        path.unlink()
    counts = pacs.ask("GET", "/statistics").json()
    assert (counts["CountStudies"], counts["CountPatients"]) == (30, 30)

    # The reports are skipped as non-images, and no file on disk is DICOM or contains the password.
    rerun_output = run_cli("predict", pacs.url + FEBRUARY, *options, "--where", "Modality!=OT")
    assert "Classified 1 images" in rerun_output and "reused 4" in rerun_output
    assert pacs.password not in output
    for name, content in read_directory(tmp_path).items():
        assert pacs.password.encode() not in content and content[128:132] != b"DICM", name


def test_prune_removes_only_deleted_instances(pacs, key, tmp_path):
    pacs.upload(SAMPLES / "studies/january")
    run_export(pacs.url, tmp_path / "out", key, *LABEL_OPTIONS)
    (study,) = pacs.ask("POST", "/tools/find", json={"Level": "Study", "Query": {"StudyDate": "20260106"}}).json()
    pacs.ask("DELETE", f"/studies/{study}")
    run_export(pacs.url + "?StudyDate=20260120-", tmp_path / "out", key, *LABEL_OPTIONS, "--prune")
    assert len(Export(tmp_path / "out").ids) == 25


def test_export_rejects_empty_result_wrong_root_and_wrong_password(pacs, key, tmp_path, monkeypatch):
    pacs.upload(SAMPLES / "studies/february")
    assert "finds no study" in run_export(pacs.url + JANUARY, tmp_path / "out", key, status=1)
    assert "DICOMweb root" in run_export(pacs.root + "/nothing", tmp_path / "out", key, status=1)
    monkeypatch.setenv(PASSWORD_VARIABLE, "wrong")
    assert PASSWORD_VARIABLE in run_export(pacs.url, tmp_path / "out", key, status=1)
    assert not (tmp_path / "out").exists()


def test_paged_export_resumes_after_server_crash(pacs, key, tmp_path):
    count = PAGE_SIZE + 30
    for index in range(count):
        uids = {"StudyInstanceUID": f"1.2.{index}", "SeriesInstanceUID": f"1.3.{index}"}
        write_dicom(tmp_path / f"source/{index}", make_noise_image(index, (64, 64)), PatientID=f"P{index}", **uids)
    pacs.upload(tmp_path / "source")

    output_directory = tmp_path / "out"
    options = ["--key-file", key, "--size", "32", "--public-data"]
    command = [sys.executable, "-m", "monai_ppe", "export", pacs.url, output_directory, *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and sum(len(files) for _, _, files in os.walk(output_directory)) < count // 2:
            time.sleep(0.01)
        pacs.stop()
        errors = process.communicate()[1]
    assert process.returncode == 1 and errors.count("\n") == 1 and "does not answer" in errors, errors
    assert not (output_directory / "manifest.json").exists()

    pacs.start()
    run_export(pacs.url, output_directory, key, "--public-data")
    run_export(tmp_path / "source", tmp_path / "from-directory", key, "--public-data")
    assert len(Export(output_directory).ids) == count
    assert read_directory(output_directory) == read_directory(tmp_path / "from-directory")


def write_images(directory, get_tags):
    for index in range(12):
        uids = {"StudyInstanceUID": f"1.2.{index}", "SeriesInstanceUID": f"1.3.{index}"}
        write_dicom(
            directory / str(index), make_noise_image(index), **{"PatientID": f"P{index}", **uids, **get_tags(index)}
        )
    return directory


def get_one_study_tags(series_index):
    return {"PatientID": "P", "StudyInstanceUID": "1.2", "SeriesInstanceUID": f"1.3.{series_index}"}


@pytest.mark.parametrize(
    ("limit_name", "get_tags"),
    [
        pytest.param("LimitFindResults", lambda index: {"StudyDate": f"202601{index + 1:02}"}, id="by date"),
        pytest.param(
            "LimitFindResults", lambda index: {"StudyDate": "20260105", "StudyTime": f"{index:02}30"}, id="by time"
        ),
        pytest.param("LimitFindInstances", lambda index: get_one_study_tags(index % 3), id="by series"),
        pytest.param("LimitFindInstances", lambda index: get_one_study_tags(0), id="by metadata"),
    ],
)
def test_capped_search_exports_all_images(key, tmp_path, limit_name, get_tags):
    with Orthanc(tmp_path / "orthanc", protected=False, **{limit_name: 5}) as pacs:
        pacs.upload(write_images(tmp_path / "source", get_tags))
        run_export(pacs.url, tmp_path / "out", key, "--public-data")
    assert len(Export(tmp_path / "out").ids) == 12


def test_export_fails_if_ranges_cannot_avoid_result_cap(key, tmp_path):
    with Orthanc(tmp_path / "orthanc", protected=False, LimitFindResults=5) as pacs:
        pacs.upload(write_images(tmp_path / "source", lambda index: {"StudyDate": "20260105"}))
        assert "raise its result limit" in run_export(pacs.url, tmp_path / "out", key, "--public-data", status=1)
    assert not (tmp_path / "out").exists()


def test_prune_keeps_instances_that_a_capped_search_omits(key, tmp_path):
    with Orthanc(tmp_path / "orthanc", protected=False, LimitFindInstances=5) as pacs:
        pacs.upload(write_images(tmp_path / "source", lambda index: get_one_study_tags(0) if index else {}))
        run_export(pacs.url, tmp_path / "out", key, "--public-data")
        run_export(f"{pacs.url}?PatientID=P0", tmp_path / "out", key, "--public-data", "--prune")
    assert len(Export(tmp_path / "out").ids) == 12


def test_export_without_file_meta_matches_directory_export(pacs, key, tmp_path):
    uids = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3"}
    path = write_dicom(tmp_path / "source/IM1", make_noise_image(0), PatientID="P0", **uids)
    dataset = pydicom.dcmread(path)
    dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
    dataset.save_as(path, implicit_vr=True, little_endian=True)
    pacs.upload(path.parent)
    run_export(pacs.url, tmp_path / "out", key, "--public-data")
    run_export(path.parent, tmp_path / "from-directory", key, "--public-data")
    assert read_directory(tmp_path / "out") == read_directory(tmp_path / "from-directory")
