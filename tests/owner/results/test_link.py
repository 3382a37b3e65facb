import csv
import re
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pydicom
import pytest
from conftest import create_seeded_key
from helpers import (
    SAMPLES,
    make_noise_image,
    read_csv,
    read_directory,
    read_json,
    run_cli,
    run_cli_expecting_error,
    run_export,
    write_class_directories,
    write_dicom,
)
from hypothesis import given
from hypothesis import strategies as st
from owner.results.reports.report_checks import check_with_dicom_tools, get_report_texts

from monai_ppe import PPEError
from monai_ppe.core.manifest import Export, compute_class_set_id
from monai_ppe.core.predictions import Predictions
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.results.aggregation import ImageResult, ModelInfo, ResultGroup
from monai_ppe.owner.results.given_predictions import check_probability_sums
from monai_ppe.owner.results.link import link_predictions
from monai_ppe.owner.results.prediction_table import PredictionTable


def write_predictions(directory, path, training_directory=None, **fields):
    """Write a correct prediction for every labeled image, each with a different probability."""
    export = Export(directory)
    entries = [entry for entries in export.splits.values() for entry in entries]
    positive_probability = np.array(
        [abs((entry.label or 0) - 0.05 - index / 500) for index, entry in enumerate(entries)]
    )
    class_set = compute_class_set_id(Export(training_directory or directory).manifest.class_tags)
    ids = [entry.id for entry in entries]
    Predictions(
        ids, np.column_stack([1 - positive_probability, positive_probability]), ["0", "1"], class_set, False, **fields
    ).write(path)
    return path


def run_link(predictions, key, output_path, *options):
    return run_cli("link", predictions, "--key-file", key, "--out", output_path, *options)


@pytest.fixture
def predictions(tmp_path, key):
    """For an unlabelled export, from a model trained on another export with numbered classes."""
    for name, classes in (("other", {"cat": 3, "dog": 3}), ("training", {"=ill": 3, "well": 3})):
        run_export(write_class_directories(tmp_path / name, classes), tmp_path / f"{name}-export", key, "--public-data")
    for name, patient in (("a", "007"), ("copy", "=1+1")):
        write_dicom(tmp_path / "new" / name, make_noise_image(0), PatientID=patient)
    run_export(tmp_path / "new", tmp_path / "out", key, "--public-data")
    return write_predictions(tmp_path / "out", tmp_path / "p.csv", tmp_path / "training-export")


@pytest.fixture
def covid_predictions(tmp_path, key):
    """An export of class directories, and predictions for all its images."""
    source = write_class_directories(tmp_path / "source", {"covid": 20, "normal": 20})
    run_export(source, tmp_path / "out", key, "--public-data")
    return write_predictions(tmp_path / "out", tmp_path / "p.csv")


@pytest.fixture(scope="module")
def study_predictions(tmp_path_factory):
    """A key, and predictions for January's sample studies, of which some have two views."""
    directory = tmp_path_factory.mktemp("studies")
    create_seeded_key(directory / "k")
    options = ("--labels", SAMPLES / "reports.csv", "--where", "Modality=CR", "--public-data")
    run_export(SAMPLES / "studies/january", directory / "out", directory / "k", *options)
    return write_predictions(directory / "out", directory / "p.csv", model="m0123456789ab"), directory / "k"


def test_link_writes_a_row_per_source_file_and_escapes_formulas(predictions, key, tmp_path):
    for name in ("a.csv", "a.xlsx"):
        run_link(predictions, key, tmp_path / name)
    rows = read_csv(tmp_path / "a.csv")
    assert [(row["patient"], row["prediction"]) for row in rows] == [("007", "'=ill"), ("'=1+1", "'=ill")]
    cells = openpyxl.load_workbook(tmp_path / "a.xlsx").active["C"]
    assert [(cell.value, cell.data_type) for cell in cells] == [("patient", "s"), ("007", "s"), ("=1+1", "s")]


def test_invalid_arguments_and_rows_are_rejected(predictions, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def get_error(*options, key=key, output_path=tmp_path / "a.csv"):
        return run_cli_expecting_error("link", predictions, "--key-file", key, "--out", output_path, *options)

    create_seeded_key(tmp_path / "other.key")
    assert "is missing" in get_error(key=tmp_path / "other.key")
    assert "inside the export" in get_error(output_path=tmp_path / "out/a.csv")
    assert "inside the export" in get_error("--dicom", tmp_path / "out/reports")
    assert "like a URL" in get_error("--dicom", "s3://bucket/reports")
    assert "like a URL" in get_error("--dicom", "pacs:8042/dicom-web")
    assert "--dicom is empty" in get_error("--dicom", "")
    assert "s3:" in get_error(output_path="s3://bucket/a.csv")
    assert not Path("s3:").exists()
    assert "must be a new" in get_error("--force", output_path=predictions)
    assert "not among the classes" in get_error("--positive", "cat")
    valid_text = predictions.read_text()
    predictions.write_text(valid_text.replace(Export(tmp_path / "out").ids[0], "0" * 32))
    assert "No id" in get_error()
    predictions.write_text(valid_text.replace("0.95", "nan"))
    assert "Row 2" in get_error()
    assert not (tmp_path / "a.csv").exists()


@pytest.mark.parametrize("name", ["labels.csv", "labels.xlsx", "labels.metrics.json", "labels.metrics.html"])
def test_link_overwrites_only_its_own_output(study_predictions, tmp_path, name):
    predictions, key = study_predictions
    user_file = tmp_path / name
    user_file.write_text("file,label\nx,a\n")
    output_path = tmp_path / name.replace("metrics.json", "tsv").replace("metrics.html", "tsv")
    assert "--force" in run_cli_expecting_error("link", predictions, "--key-file", key, "--out", output_path)
    assert read_directory(tmp_path) == {name: b"file,label\nx,a\n"}

    run_link(predictions, key, output_path, "--force")
    first_contents = read_directory(tmp_path)
    run_link(predictions, key, output_path, "--by", "patient")
    assert set(first_contents.values()) < set(read_directory(tmp_path).values())


def test_a_result_table_with_an_added_column_is_not_replaced(study_predictions, tmp_path):
    run_link(*study_predictions, tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text("my notes," + (tmp_path / "a.csv").read_text())
    assert "--force" in run_cli_expecting_error(
        "link", study_predictions[0], "--key-file", study_predictions[1], "--out", tmp_path / "a.csv"
    )


def test_link_infers_the_positive_class_and_scores_only_test_images(covid_predictions, key, tmp_path):
    assert "36 images of patients who were sent for training" in run_link(covid_predictions, key, tmp_path / "a.csv")
    metrics = read_json(tmp_path / "a.metrics.json")
    assert (metrics["positive_class"], metrics["images"], metrics["accuracy"]) == ("covid", 4, 1)
    run_link(covid_predictions, key, tmp_path / "a.csv", "--positive", "Normal")
    assert read_json(tmp_path / "a.metrics.json")["positive_class"] == "normal"

    write_predictions(tmp_path / "out", covid_predictions, seen=[True] * 39 + [False])
    run_link(covid_predictions, key, tmp_path / "a.csv")
    assert read_json(tmp_path / "a.metrics.json")["images"] == 1


def test_reexported_training_images_are_excluded_from_metrics(covid_predictions, key, tmp_path):
    run_export(tmp_path / "source", tmp_path / "again", key, "--public-data", "--folders", "none", "--size", 16)
    run_link(write_predictions(tmp_path / "again", covid_predictions, tmp_path / "out"), key, tmp_path / "a.csv")
    assert read_json(tmp_path / "a.metrics.json")["images"] == 4


@pytest.mark.parametrize("directory_name", ["out", "another"])
def test_metrics_use_the_corrected_label(covid_predictions, key, tmp_path, directory_name):
    run_link(covid_predictions, key, tmp_path / "a.csv")
    mislabeled_row = next(
        row for row in read_csv(tmp_path / "a.csv") if (row["split"], row["label"]) == ("test", "covid")
    )
    shutil.move(mislabeled_row["file"], tmp_path / "source/normal")
    run_export(tmp_path / "source", tmp_path / directory_name, key, "--public-data")
    run_link(covid_predictions, key, tmp_path / "a.csv")
    assert {row["label"] for row in read_csv(tmp_path / "a.csv") if row["id"] == mislabeled_row["id"]} == {"normal"}
    assert read_json(tmp_path / "a.metrics.json")["confusion"] == [[1, 0], [1, 2]]


def test_metrics_exclude_withdrawn_labels_and_other_tasks(tmp_path, key):
    source = write_class_directories(tmp_path / "source", {"x": 6})

    def export_with_labels(directory_name, *labels):
        rows = [f"x{index}.png,{label},test\n" for index, label in enumerate(labels)]
        (tmp_path / "labels.csv").write_text("file,label,split\n" + "".join(rows))
        run_export(source, tmp_path / directory_name, key, "--public-data", "--labels", tmp_path / "labels.csv")

    export_with_labels("out", *"aaabbb")
    predictions = write_predictions(tmp_path / "out", tmp_path / "p.csv")
    export_with_labels("out", *"?aabbb")
    export_with_labels("another-task", *["fracture", "b"] * 3)
    assert "--positive" in run_link(predictions, key, tmp_path / "a.csv")
    assert [row["label"] for row in read_csv(tmp_path / "a.csv")] == ["", *"aabbb"]
    metrics = read_json(tmp_path / "a.metrics.json")
    assert (metrics["images"], metrics["positive_class"], metrics["sensitivity"]) == (5, None, None)


@pytest.mark.parametrize(
    ("header", "row", "auc"),
    [
        ("id,prediction", "{id},{label}", None),
        ("Prediction;ID", "{name};images/{id}.png", None),
        ("id,prediction", "{id},{second}", 1),
        ("id;probability_1;probability_0", "{id};0,{tenths};0,{rest}", 1),
    ],
)
def test_link_reads_a_minimal_prediction_table(covid_predictions, key, tmp_path, header, row, auc):
    lines = [header]
    for image_id, label in Export(tmp_path / "out").splits["test"]:
        tenths = 2 + 6 * label
        values = {"label": label, "name": ("Covid", "normal")[label], "tenths": tenths, "rest": 10 - tenths}
        lines.append(row.format(id=image_id, second=tenths / 10, **values))
    covid_predictions.write_text("\n".join(lines))
    run_link(covid_predictions, key, tmp_path / "a.csv")
    assert all(row["prediction"] == row["label"] for row in read_csv(tmp_path / "a.csv"))
    metrics = read_json(tmp_path / "a.metrics.json")
    assert (metrics["images"], metrics["sensitivity"], metrics["auc"]) == (4, 1, auc)

    covid_predictions.write_text(f"id,prediction\n{image_id},2")
    assert "neither one of the classes" in run_cli_expecting_error(
        "link", covid_predictions, "--key-file", key, "--out", tmp_path / "a.csv"
    )


def test_metrics_page_names_the_model_the_data_and_the_date(covid_predictions, key, tmp_path):
    run_export(
        write_class_directories(tmp_path / "other", {"cat": 3, "dog": 3}, 50), tmp_path / "b", key, "--public-data"
    )
    predictions = write_predictions(tmp_path / "out", tmp_path / "a&b.csv", model="m0123456789ab")
    start_date = datetime.now(UTC).date()
    run_link(predictions, key, tmp_path / "a.csv")
    page = (tmp_path / "a.metrics.html").read_text()
    assert "<th>Model</th><td>m0123456789ab</td>" in page
    assert "a&amp;b.csv" in page
    assert re.findall(r"Export (\d+) in the ledger of key (\w+)", page) == [("1", Secret.load(key).fingerprint)]
    assert any(f"<th>Date</th><td>{date} " in page for date in (start_date, datetime.now(UTC).date()))

    run_link(covid_predictions, key, tmp_path / "a.csv")
    assert "Not named in the predictions file" in (tmp_path / "a.metrics.html").read_text()


def test_missing_test_predictions_are_counted(covid_predictions, key, tmp_path):
    assert "missing" not in run_link(covid_predictions, key, tmp_path / "a.csv").replace(str(tmp_path), "")
    write_class_directories(tmp_path / "source", {"covid": 20, "normal": 20}, start=20)
    run_export(tmp_path / "source", tmp_path / "larger", key, "--public-data")
    rows = [f"{image_id},{label}\n" for image_id, label in Export(tmp_path / "out").splits["test"]]
    covid_predictions.write_text("id,prediction\n" + "".join(rows[:3]))
    assert "1 of the export's 4 test images are missing" in run_link(covid_predictions, key, tmp_path / "a.csv")
    assert read_json(tmp_path / "a.metrics.json")["missing_predictions"] == 1
    assert "missing for 1 of the export's 4 test images" in (tmp_path / "a.metrics.html").read_text()


@pytest.mark.parametrize("level", ["image", "study", "patient"])
def test_link_preserves_predictions_under_a_custom_threshold(study_predictions, tmp_path, level):
    predictions, key = study_predictions
    cells = ["clear,0.9,0.1", "opacity,0.65,0.35"]
    entries = [entry for entries in Export(predictions.parent / "out").splits.values() for entry in entries]
    rows = [f"{image_id},{cells[label]}\n" for image_id, label in entries]
    (tmp_path / "p.csv").write_text("id,prediction,probability_clear,probability_opacity\n" + "".join(rows))
    run_link(tmp_path / "p.csv", key, tmp_path / "a.csv", "--by", level)
    assert all(row["prediction"] == row["label"] for row in read_csv(tmp_path / "a.csv"))
    metrics = read_json(tmp_path / "a.metrics.json")
    assert (metrics["accuracy"], metrics["sensitivity"]) == (1, 1)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,0.65,0.35", "well"),
        ("Well,0.65,0.35", "well"),
        ("'=ill,0.35,0.65", "'=ill"),
        ("1,0.5,0.5", "well"),
        (",0.33,0.66", "well"),
        ("0,0.8,0.3", "'=ill"),
        ("0,0,0", "sum to 0,"),
        ("0,1,1", "sum to 2,"),
        ("0,0.9,0.9", "sum to 1.8,"),
        ("0,0.55,0.35", "sum to 0.9,"),
        ("cat,0.5,0.5", "predicts 'cat'"),
    ],
)
def test_link_validates_an_edited_prediction_row(predictions, key, tmp_path, cells, expected):
    header, row = predictions.read_text().splitlines()
    image_id, _, _, _, *last_cells = row.split(",")
    predictions.write_text(f"{header}\n{image_id},{cells},{','.join(last_cells)}")
    if " " in expected:
        assert expected in run_cli_expecting_error("link", predictions, "--key-file", key, "--out", tmp_path / "a.csv")
    else:
        run_link(predictions, key, tmp_path / "a.csv")
        assert {row["prediction"] for row in read_csv(tmp_path / "a.csv")} == {expected}


@given(st.lists(st.floats(0.001, 1), min_size=2, max_size=9), st.sampled_from([".1f", ".2f", ".3f", ".2g", ".7g"]))
def test_sum_check_accepts_rounded_and_rejects_scaled_probabilities(weights, number_format):
    def check_row(total, number_format):
        row = [float(format(total * weight / sum(weights), number_format)) for weight in weights]
        check_probability_sums(PredictionTable(Path("p.csv"), [], False, row_numbers=[2], probabilities=[row]))

    check_row(1, number_format)
    with pytest.raises(PPEError, match="Row 2"):
        check_row(0.5371, ".3f")


def test_majority_vote_applies_only_under_a_custom_threshold():
    images = [
        ImageResult(
            file="a",
            identity=Identity(),
            patient="",
            image_id=str(probability),
            probability=np.array([1 - probability, probability]),
            given_prediction=np.array([probability < 0.5, probability > 0.5]),
        )
        for probability in (0.55, 0.6, 0.1)
    ]
    model = ModelInfo(classes=["clear", "opacity"], multi_label=False)
    assert ResultGroup(images, "").get_predicted_names(model) == ["clear"]
    model = replace(model, has_custom_threshold=True)
    assert ResultGroup(images, "").get_predicted_names(model) == ["opacity"]
    assert ResultGroup(images[1:], "").get_predicted_names(model) == ["clear"]


def test_link_reads_multi_label_predictions(tmp_path, key):
    cells = ["No Finding", "mass", "effusion", "effusion|mass"]
    rows = [f"x{index}.png,{cell},test\n" for index, cell in enumerate(cells)]
    (tmp_path / "labels.csv").write_text("file,findings,split\n" + "".join(rows))
    source = write_class_directories(tmp_path / "source", {"x": 4})
    run_export(source, tmp_path / "out", key, "--public-data", "--multi-label", "--labels", tmp_path / "labels.csv")
    export = Export(tmp_path / "out")
    ids, labels = zip(*export.splits["test"])
    class_set = compute_class_set_id(export.manifest.class_tags)
    Predictions(list(ids), 0.1 + 0.8 * np.array(labels), ["0", "1"], class_set, True).write(tmp_path / "p.csv")
    minimal_rows = [f"{row['id']},{row['findings']}\n" for row in read_csv(tmp_path / "p.csv")]
    (tmp_path / "minimal.csv").write_text("id,prediction\n" + "".join(minimal_rows))
    for name in ("p.csv", "minimal.csv"):
        run_link(tmp_path / name, key, tmp_path / "a.csv")
        assert [row["findings"] for row in read_csv(tmp_path / "a.csv")] == ["", *cells[1:]]
        metrics = read_json(tmp_path / "a.metrics.json")
        assert (metrics["images"], metrics["accuracy"], metrics["positive_class"]) == (4, 1, None)

    rows = [f"{row['id']},{row['findings']},0.3,0.9\n" for row in read_csv(tmp_path / "p.csv")]
    (tmp_path / "minimal.csv").write_text("id,findings,probability_0,probability_1\n" + "".join(rows))
    run_link(tmp_path / "minimal.csv", key, tmp_path / "a.csv")
    assert [row["findings"] for row in read_csv(tmp_path / "a.csv")] == ["", *cells[1:]]


def test_link_reads_predictions_resaved_as_a_workbook(study_predictions, tmp_path):
    predictions, key = study_predictions
    workbook = openpyxl.Workbook()
    workbook.active.append(["Results of the cloud"])
    with predictions.open(newline="") as file:
        for row in csv.reader(file):
            workbook.active.append([*row[:2], row[3], row[2], *row[4:]])
    workbook.save(tmp_path / "p.xlsx")
    run_link(predictions, key, tmp_path / "a.csv")
    run_link(tmp_path / "p.xlsx", key, tmp_path / "b.csv")
    assert read_csv(tmp_path / "a.csv") == read_csv(tmp_path / "b.csv")


def test_study_probability_is_the_mean_of_its_images(study_predictions, tmp_path):
    run_link(*study_predictions, tmp_path / "images.csv")
    run_link(*study_predictions, tmp_path / "studies.csv", "--by", "study")
    rows = read_csv(tmp_path / "studies.csv")
    findings = {row["Accession No."]: row["Finding"] for row in read_csv(SAMPLES / "reports.csv")}
    assert {row["accession"]: row["label"] for row in rows} == findings
    assert {row["images"] for row in rows} == {"1", "2"}
    for row in rows:
        images = [image for image in read_csv(tmp_path / "images.csv") if image["study_uid"] == row["study_uid"]]
        mean = np.mean([float(image["probability_opacity"]) for image in images])
        assert float(row["probability_opacity"]) == pytest.approx(mean)
    assert read_json(tmp_path / "studies.metrics.json")["images"] == sum(row["split"] == "test" for row in rows)


def test_link_stores_one_report_per_study_with_its_patient_header(study_predictions, tmp_path):
    run_link(*study_predictions, tmp_path / "a.csv", "--by", "study", "--dicom", tmp_path / "reports")
    rows = {row["study_uid"]: row for row in read_csv(tmp_path / "a.csv")}
    paths = sorted((tmp_path / "reports").iterdir())
    for path in paths:
        report = pydicom.dcmread(path)
        row = rows.pop(report.StudyInstanceUID)
        image = pydicom.dcmread(row["first_file"])
        for keyword in ("PatientID", "PatientName", "AccessionNumber", "StudyDate", "StudyID"):
            assert report[keyword] == image[keyword]
        assert (report.VerificationFlag, report.ContentQualification) == ("UNVERIFIED", "RESEARCH")
        assert get_report_texts(report)["Finding"] == row["prediction"]
        assert len(report.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence) == int(row["images"])
    assert not rows

    assert f"{len(paths)} were there already" in run_link(
        *study_predictions, tmp_path / "a.csv", "--dicom", tmp_path / "reports"
    )
    run_link(*study_predictions, tmp_path / "a.csv", "--dicom", tmp_path / "again")
    assert sorted(path.name for path in (tmp_path / "again").iterdir()) == [path.name for path in paths]


@pytest.mark.filterwarnings("ignore:Invalid value")
@pytest.mark.skipif(not shutil.which("dciodvfy") or not shutil.which("dsrdump"), reason="needs dicom3tools and dcmtk")
def test_reports_pass_independent_validators(tmp_path, key):
    tags = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë", "IssuerOfPatientID": "North"}
    tags |= {"StudyDescription": "Chest", "ReferringPhysicianName": "PHANTOM^DOCTOR"}
    tags |= {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyDate": "2026.01.05", "StudyTime": "09:30:00"}
    for index, name in enumerate(("Épanchement", "normal")):
        uids = {"StudyInstanceUID": f"1.2.{index}", "SeriesInstanceUID": f"1.3.{index}"}
        write_dicom(tmp_path / "source" / name / "a", make_noise_image(index), PatientID=f"P{index}", **uids, **tags)
    run_export(tmp_path / "source", tmp_path / "out", key, "--public-data", "--folders", "classes")
    predictions = write_predictions(tmp_path / "out", tmp_path / "p.csv")
    assert "Filed 2 reports" in run_link(predictions, key, tmp_path / "a.csv", "--dicom", tmp_path / "reports")
    for path in (tmp_path / "reports").iterdir():
        assert "Müller" in check_with_dicom_tools(path)
        for keyword in ("IssuerOfPatientID", "StudyDescription", "ReferringPhysicianName"):
            assert pydicom.dcmread(path).get(keyword) == tags[keyword]


def test_result_has_the_rows_metrics_and_warnings_of_its_files(covid_predictions, key, tmp_path):
    with covid_predictions.open("a") as file:
        file.write("0" * 32 + covid_predictions.read_text().splitlines()[1][32:])
    result = link_predictions(covid_predictions, key, tmp_path / "a.csv")
    assert [{name: str(cell) for name, cell in row.items()} for row in result.rows] == read_csv(result.output_path)
    assert isinstance(result.rows[0]["probability_covid"], float)
    assert (result.row_count, result.linked_count, result.unknown_count, result.missing_count) == (40, 40, 1, 0)
    assert result.metrics == read_json(result.metrics_json_path) and result.metrics_html_path.is_file()
    assert result.warnings == ["1 predictions are for images that this key did not export, and were ignored."]
    assert result.reports is None and not any("ignored" in line for line in result.lines)
