"""The content, the patient and the versions of DICOM reports. `link` drives them, because it needs no network."""

import io
import shutil

import highdicom
import numpy as np
import pydicom
import pytest
from helpers import STORED, make_noise_image, read_csv, run_cli, run_export, write_dicom
from mock_pacs import MockPacs
from owner.results.reports.report_checks import check_with_dicom_tools, get_report_texts
from pydicom import Dataset, uid
from pydicom.misc import is_dicom

from monai_ppe.core.manifest import Export

HAS_DICOM_TOOLS = shutil.which("dciodvfy") and shutil.which("dsrdump")


class ReportWorkspace:
    """One study, its export, and a directory of reports."""

    def __init__(self, directory, key):
        self.directory = directory
        self.key = key
        self.report_directory = directory / "reports"
        self.target = self.report_directory
        self.known_paths = set()

    def write_image(self, path="source/a", pixels=None, **tags):
        defaults = {"PatientID": "P1", "PatientName": "Phantom^One", "AccessionNumber": "A1"}
        defaults |= {"StudyInstanceUID": "1.2.1", "SeriesInstanceUID": "1.3.1", "SOPInstanceUID": "1.4.1"}
        return write_dicom(self.directory / path, make_noise_image(0) if pixels is None else pixels, **defaults | tags)

    def export_images(self, *options, source="source", export_name="out"):
        run_export(
            self.directory / source,
            self.directory / export_name,
            self.key,
            "--public-data",
            "--folders",
            "none",
            *options,
        )
        self.ids = Export(self.directory / export_name).ids

    def link_predictions(self, cells="clear,0.8,0.2", model="net", classes=("clear", "opacity"), status=0):
        """Return the reports that this run stored."""
        header = f"id,prediction,probability_{classes[0]},probability_{classes[1]},model\n"
        rows = [f"{image_id},{cells},{model}\n" for image_id in self.ids]
        (self.directory / "p.csv").write_text(header + "".join(rows))
        options = ("--key-file", self.key, "--out", self.directory / "a.csv", "--dicom", self.target)
        self.output = run_cli("link", self.directory / "p.csv", *options, status=status)
        new_paths = set(self.report_directory.glob("*.dcm")) - self.known_paths
        self.known_paths |= new_paths
        return [pydicom.dcmread(path) for path in new_paths if is_dicom(path)]

    def add_reports_of_release_0_4_3(self):
        shutil.copytree(STORED / "reports-0.4.3", self.report_directory)
        self.known_paths = set(self.report_directory.iterdir())
        return {
            get_report_texts(report)["Algorithm Version"]: report for report in map(pydicom.dcmread, self.known_paths)
        }


@pytest.fixture
def workspace(tmp_path, key):
    return ReportWorkspace(tmp_path, key)


@pytest.fixture
def exported_workspace(workspace):
    workspace.write_image()
    workspace.export_images()
    return workspace


def get_predecessor_uids(report):
    return [
        instance.ReferencedSOPInstanceUID
        for study in report.get("PredecessorDocumentsSequence", [])
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    ]


def test_highdicom_reads_the_result_as_coded_content(exported_workspace):
    (report,) = exported_workspace.link_predictions("opacity,0.65,0.35")
    content = highdicom.sr.srread(report.filename).content
    assert isinstance(content, highdicom.sr.MeasurementReport)
    (group,) = content.get_image_measurement_groups()
    assert [evaluation.value.meaning for evaluation in group.get_qualitative_evaluations()] == ["opacity"]
    percentages = {item[0].ContentSequence[0].value.value: item.value for item in group.get_measurements()}
    assert percentages == {"clear": 65, "opacity": 35}
    assert [image.referenced_sop_instance_uid for image in group.source_images] == ["1.4.1"]
    assert get_report_texts(report)["Finding"] == "opacity"


def test_changed_or_reverted_result_supersedes_the_previous_report(exported_workspace):
    reports = []
    for cells in ("clear,0.8,0.2", "opacity,0.1,0.9", "clear,0.8,0.2", "clear,0.7,0.3"):
        (report,) = exported_workspace.link_predictions(cells)
        assert get_report_texts(report)["Finding"] == cells.partition(",")[0]
        assert get_predecessor_uids(report) == [earlier.SOPInstanceUID for earlier in reports[-1:]]
        assert exported_workspace.link_predictions(cells) == []
        reports.append(report)
    assert [report.InstanceNumber for report in reports] == [1, 2, 3, 4]


@pytest.mark.parametrize("model_options", [{"model": "other"}, {"classes": ("clear", "fracture")}])
def test_report_of_a_different_model_has_no_predecessor(exported_workspace, model_options):
    exported_workspace.link_predictions()
    (report,) = exported_workspace.link_predictions(**model_options)
    assert get_predecessor_uids(report) == []
    assert exported_workspace.link_predictions() == []


@pytest.mark.parametrize(
    ("source", "export_name", "new_uids"),
    [
        ("source", "out", {}),
        ("source", "out", {"SOPInstanceUID": "1.4.2"}),
        ("corrected", "out", {}),
        ("corrected", "another", {}),
        ("corrected", "another", {"StudyInstanceUID": "1.2.2", "SOPInstanceUID": "1.4.2"}),
    ],
)
def test_corrected_patient_id_supersedes_the_report(exported_workspace, source, export_name, new_uids):
    (first_report,) = exported_workspace.link_predictions()
    exported_workspace.write_image(f"{source}/a", PatientID="P2", **new_uids)
    exported_workspace.export_images(source=source, export_name=export_name)
    (corrected,) = exported_workspace.link_predictions()
    assert (corrected.PatientID, get_predecessor_uids(corrected)) == ("P2", [first_report.SOPInstanceUID])
    assert [row["patient"] for row in read_csv(exported_workspace.directory / "a.csv")] == ["P2"]
    assert exported_workspace.link_predictions() == []


def test_anonymized_copy_does_not_supersede_the_original(exported_workspace):
    exported_workspace.write_image("copy/a", PatientID="anonymous", StudyInstanceUID="1.2.2", SOPInstanceUID="1.4.2")
    exported_workspace.export_images(source="copy", export_name="another")
    assert {report.PatientID for report in exported_workspace.link_predictions()} == {"P1", "anonymous"}
    assert exported_workspace.link_predictions() == []


def test_report_fails_for_an_image_with_two_patient_ids(workspace):
    workspace.write_image()
    workspace.write_image("source/b", PatientID="P2")
    workspace.export_images()
    assert workspace.link_predictions(status=3) == []
    assert "under another patient" in workspace.output


def test_patients_with_one_study_uid_have_separate_reports(workspace):
    workspace.write_image()
    workspace.write_image("source/b", make_noise_image(1), PatientID="P2", SOPInstanceUID="1.4.2")
    workspace.export_images()
    assert {report.PatientID for report in workspace.link_predictions()} == {"P1", "P2"}
    assert workspace.link_predictions() == []


@pytest.mark.parametrize("model", ["net", ""])
@pytest.mark.parametrize(("patient_id", "cells"), [("P1", "opacity,0.1,0.9"), ("P2", "clear,0.8,0.2")])
def test_a_report_of_release_0_4_3_is_kept_until_its_content_changes(exported_workspace, model, patient_id, cells):
    legacy_report = exported_workspace.add_reports_of_release_0_4_3()[model or "unknown"]
    assert exported_workspace.link_predictions(model=model) == []
    exported_workspace.write_image(PatientID=patient_id)
    exported_workspace.export_images()
    (report,) = exported_workspace.link_predictions(cells, model)
    assert (report.PatientID, get_predecessor_uids(report)) == (patient_id, [legacy_report.SOPInstanceUID])
    assert exported_workspace.link_predictions(cells, model) == []


def test_reports_stored_in_a_pacs_reference_their_predecessors(exported_workspace):
    legacy_report = exported_workspace.add_reports_of_release_0_4_3()["net"]
    with MockPacs() as pacs:
        exported_workspace.target = pacs.url
        for path in exported_workspace.known_paths:
            pacs.add(path.read_bytes())
        for cells in ("clear,0.8,0.2", "opacity,0.1,0.9", "clear,0.8,0.2", "clear,0.8,0.2"):
            exported_workspace.link_predictions(cells)
    assert pacs.count_requests("store") == 2
    first, second = [pydicom.dcmread(io.BytesIO(content)) for content in pacs.files.values()][-2:]
    assert get_predecessor_uids(first) == [legacy_report.SOPInstanceUID]
    assert (get_predecessor_uids(second), get_report_texts(second)["Finding"]) == ([first.SOPInstanceUID], "clear")


def test_unrelated_file_at_a_report_path_is_backed_up(exported_workspace):
    (report,) = exported_workspace.link_predictions()
    (path,) = exported_workspace.known_paths
    path.write_text("notes")
    exported_workspace.link_predictions()
    assert pydicom.dcmread(path).SOPInstanceUID == report.SOPInstanceUID
    assert [copy.read_text() for copy in exported_workspace.report_directory.glob(f"{path.stem}-*")] == ["notes"]


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": " 0042", "AccessionNumber": " 7"},
        {"PatientID": "12\\34"},
        {"PatientID": b"Zo\xeb", "PatientName": b"M\xfcller"},
        {"SpecificCharacterSet": "ISO_IR 144", "PatientID": "Ж1", "PatientName": "Фантом^Один"},
        {"SpecificCharacterSet": ["", "ISO 2022 IR 87"], "PatientName": "Yamada^Tarou=山田^太郎"},
        {"SpecificCharacterSet": "GB18030", "PatientName": "王^乗"},  # the last byte is that of a backslash
    ],
)
def test_patient_header_is_copied_byte_for_byte_from_the_index(workspace, tags):
    image = pydicom.dcmread(workspace.write_image(**tags))
    workspace.export_images()
    shutil.rmtree(workspace.directory / "source")
    (report,) = workspace.link_predictions()
    assert report.get("SpecificCharacterSet") == image.get("SpecificCharacterSet")
    for keyword in ("PatientID", "PatientName", "AccessionNumber"):
        assert report.get_item(keyword).value == image.get_item(keyword).value


@pytest.mark.parametrize(("class_name", "character_set"), [("Épanchement", "ISO_IR 100"), ("肺炎" * 40, "ISO_IR 192")])
def test_utf_8_is_used_only_if_the_source_charset_cannot_encode_a_class(workspace, class_name, character_set):
    issuer = Dataset()
    issuer.LocalNamespaceEntityID = "Hôpital"
    tags = {"PatientID": " Zoë", "IssuerOfAccessionNumberSequence": [issuer]}
    workspace.write_image(SpecificCharacterSet="ISO_IR 100", **tags)
    workspace.export_images()
    (report,) = workspace.link_predictions(",0.2,0.8", classes=("clear", class_name))
    assert (report.SpecificCharacterSet, report.PatientID) == (character_set, " Zoë")
    assert report.IssuerOfAccessionNumberSequence[0].LocalNamespaceEntityID == "Hôpital"
    assert get_report_texts(report)["Finding"] == class_name
    if HAS_DICOM_TOOLS:
        check_with_dicom_tools(report.filename)


@pytest.mark.parametrize(("slices", "frame_numbers"), [("middle", [3]), ("0", [1]), ("all", None)])
def test_report_references_the_selected_frame_numbers(workspace, slices, frame_numbers):
    pixels = np.stack([make_noise_image(seed) for seed in range(5)])
    workspace.write_image(pixels=pixels, SOPClassUID=uid.EnhancedMRImageStorage)
    workspace.export_images("--slice", slices)
    (report,) = workspace.link_predictions()
    (group,) = highdicom.sr.srread(report.filename).content.get_image_measurement_groups()
    assert [image.referenced_frame_numbers for image in group.source_images] == [frame_numbers]
    if HAS_DICOM_TOOLS:
        check_with_dicom_tools(report.filename)
