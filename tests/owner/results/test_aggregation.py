"""Results by series, and the rules that combine separate slices."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from helpers import read_csv, read_json, run_cli, run_export
from owner.results.reports.report_checks import check_with_dicom_tools
from volume_helpers import draw_phantom, write_series

from monai_ppe.core.manifest import Export
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.results.aggregation import (
    AggregationLevel,
    ImageResult,
    ModelInfo,
    SliceReference,
    group_results,
)
from monai_ppe.owner.results.aggregation_rule import AggregationRule
from monai_ppe.owner.results.reports.content import build_report_content
from monai_ppe.owner.results.reports.structured_report import KEY_IMAGE, build_report
from monai_ppe.owner.results.result_writer import ResultWriter
from monai_ppe.owner.results.scoring import write_metrics_files

MODEL = ModelInfo(classes=["lesion", "normal"], multi_label=False)
LESION, NORMAL = [0.9, 0.1], [0.2, 0.8]


def create_series(series, probabilities, study="1.1", modality="CT", given=None):
    return [
        ImageResult(
            file=f"{series}/{index}",
            identity=Identity(
                study=study,
                series=series,
                uid=f"{series}.{index}",
                modality=modality,
                sop_class=pydicom.uid.CTImageStorage,
                frame_count=1,
            ),
            patient="P",
            image_id=f"{series}/{index}",
            probability=np.array(probability),
            given_prediction=None if given is None else np.array(given[index], bool),
        )
        for index, probability in enumerate(probabilities)
    ]


def compute_rows(images, level="study", model=MODEL, rule=None):
    return [group.probability.tolist() for group in group_results(images, AggregationLevel(level), model, rule)]


def list_key_images(report):
    items = (item for item in report.ContentSequence if item.ConceptNameCodeSequence[0].CodeValue == KEY_IMAGE.value)
    return [item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for item in items]


def test_slices_default_to_max_and_views_to_mean():
    images = create_series("1.2", [NORMAL, LESION, NORMAL, NORMAL]) + create_series("1.3", [NORMAL] * 3)
    assert compute_rows(images, "series") == [LESION, NORMAL]
    assert compute_rows(images) == compute_rows(images, "patient") == [LESION]
    assert compute_rows(images, rule=AggregationRule.MEAN) == [pytest.approx([0.3, 0.7])]
    views = create_series("1.2", [NORMAL, LESION], modality="DX")
    assert compute_rows(views) == [pytest.approx([0.55, 0.45])]
    assert compute_rows(views, rule=AggregationRule.MAX) == [LESION]


def test_frames_of_a_nifti_file_are_a_series():
    frames = [
        ImageResult(file="a.nii", frame=index, identity=Identity(), patient="", image_id=str(index), probability=row)
        for index, row in enumerate(np.array([NORMAL, NORMAL, LESION]))
    ]
    assert compute_rows(frames, "series") == [LESION]


def test_max_sums_to_one_for_classes_and_is_per_finding_for_labels():
    images = create_series("1.2", [[0.1, 0.9, 0], [0.2, 0.1, 0.7], [0.3, 0.7, 0]])
    classes = ["cyst", "normal", "tumor"]
    assert compute_rows(images, model=ModelInfo(classes=classes, multi_label=False)) == [[0.2, 0.1, 0.7]]
    assert compute_rows(images, model=ModelInfo(classes=classes, multi_label=True)) == [[0.3, 0.9, 0.7]]


def test_unnamed_negative_class_is_inferred_with_a_warning_unless_positive_is_given(tmp_path):
    images = create_series("1.2", [LESION] * 5 + [NORMAL]) + create_series("1.3", [NORMAL] * 2)
    for positive, expected in [(None, [LESION, NORMAL]), ("b", [NORMAL, NORMAL])]:
        model = ModelInfo(classes=["a", "b"], multi_label=False, positive=positive)
        assert compute_rows(images, "series", model) == expected
        writer = ResultWriter(tmp_path / "a.csv", AggregationLevel.SERIES)
        writer.write_table(writer.group_results(images, model), model, exported=False)
        assert len(writer.messages.warnings) == (positive is None)


def test_one_given_finding_decides_under_a_custom_threshold():
    model = ModelInfo(classes=MODEL.classes, multi_label=False, has_custom_threshold=True)
    images = create_series("1.2", [[0.1, 0.9], [0.3, 0.7], [0.1, 0.9]], given=[[0, 1], [1, 0], [0, 1]])
    (group,) = group_results(images, AggregationLevel.STUDY, model)
    assert group.get_predicted_names(model) == ["lesion"]
    assert [item.identity.uid for item in group.find_key_slices(model)] == ["1.2.1"]


def test_report_of_a_volume_references_every_slice_and_the_heaviest_as_key_images(key):
    identities = [image.identity for image in create_series("1.2", [NORMAL] * 5)]
    slices = tuple(SliceReference(item, 0, weight) for item, weight in zip(identities, [0, 0.2, 0.4, 0.3, 0.1]))
    volume = ImageResult(file="a", identity=identities[0], patient="P", probability=np.array(LESION), slices=slices)
    (study,) = group_results([volume], AggregationLevel.STUDY, MODEL)
    content = build_report_content(study, MODEL, Secret.load(key))
    assert len(content.images) == 5
    assert list_key_images(build_report(content, [], Secret.load(key))) == ["1.2.2", "1.2.3", "1.2.1"]


def test_link_calls_a_series_by_its_one_lesion_slice(tmp_path, key):
    paths = write_series(tmp_path / "source/lesion", draw_phantom(shape=(4, 32, 32)), WindowCenter=40, WindowWidth=400)
    run_export(tmp_path / "source", tmp_path / "out", key, "--public-data", "--slice", "all", "--folders", "none")
    ids = Export(tmp_path / "out").ids
    rows = [f"{ids[0]},lesion,1,0", *(f"{image_id},normal,0,1" for image_id in ids[1:])]
    (tmp_path / "p.csv").write_text("\n".join(["id,prediction,probability_lesion,probability_normal", *rows]))

    def link_rows(*options):
        run_cli("link", tmp_path / "p.csv", "--key-file", key, "--out", tmp_path / "a.csv", *options)
        return read_csv(tmp_path / "a.csv")

    (lesion_file,) = [row["file"] for row in link_rows() if row["prediction"] == "lesion"]
    (row,) = link_rows("--by", "series", "--dicom", tmp_path / "reports")
    assert (row["prediction"], row["probability_lesion"], row["images"]) == ("lesion", "1.0", "4")
    assert row["series_uid"] == pydicom.dcmread(paths[0]).SeriesInstanceUID
    (report_path,) = (tmp_path / "reports").iterdir()
    if shutil.which("dciodvfy") and shutil.which("dsrdump"):
        assert KEY_IMAGE.meaning in check_with_dicom_tools(report_path)
    assert list_key_images(pydicom.dcmread(report_path)) == [pydicom.dcmread(lesion_file).SOPInstanceUID]
    (row,) = link_rows("--by", "series", "--aggregate", "mean")
    assert (row["prediction"], row["probability_lesion"]) == ("normal", "0.25")


def test_max_scores_a_series_with_slice_labels_as_its_finding(tmp_path):
    images = create_series("1.2", [NORMAL, LESION])
    labeled = [replace(image, labels=(label,)) for image, label in zip(images, ["normal", "lesion"])]
    groups = group_results(labeled, AggregationLevel.SERIES, MODEL)
    coverage = SimpleNamespace(image_count=2, missing_count=0)
    write_metrics_files(tmp_path / "a.csv", groups, AggregationLevel.SERIES, MODEL, "lesion", coverage, None, [])
    metrics = read_json(tmp_path / "a.metrics.json")
    assert (metrics["scored"], metrics["excluded"], metrics["accuracy"]) == ("series", {}, 1)
