"""`link` scores predictions against the labels of their own task, or requires --export."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest
from helpers import make_noise_image, read_json, run_cli, run_cli_expecting_error, run_export, save_image

from monai_ppe import Exports, PPEError
from monai_ppe.core.manifest import Export
from monai_ppe.core.predictions import Predictions, format_class_set

LABELS = {"effusion": "yyyyynnnnn", "fracture": "ynynynynyn"}


@pytest.fixture
def export_both_tasks(tmp_path, key):
    def export_tasks(*options, heading=None):
        for task, labels in LABELS.items():
            rows = [f"file,{heading or task},split"]
            for index, label in enumerate(labels):
                save_image(tmp_path / f"source/{index}.png", make_noise_image(index))
                rows.append(f"{index}.png,{label},test")
            (tmp_path / "labels.csv").write_text("\n".join(rows))
            task_options = ["--labels", tmp_path / "labels.csv", "--label-column", heading or task, *options]
            run_export(tmp_path / "source", tmp_path / task, key, "--public-data", *task_options)

    return export_tasks


@pytest.fixture
def link_arguments(tmp_path, key):
    return "link", tmp_path / "predictions.csv", "--key-file", key, "--out", tmp_path / "linked.csv"


def read_accuracy(tmp_path):
    return read_json(tmp_path / "linked.metrics.json")["accuracy"]


def write_perfect_predictions(directory):
    exported = Export(directory)
    ids, labels = zip(*exported.splits["test"])
    manifest = exported.manifest
    class_set = format_class_set(manifest.class_tags, manifest.named_classes)
    predictions = Predictions(list(ids), np.eye(2)[list(labels)], manifest.classes, class_set, False)
    predictions.write(directory.with_name("predictions.csv"))


@pytest.mark.parametrize(("options", "heading"), [([], None), (["--classes", "n,y"], None), ([], "label")], ids=str)
def test_link_scores_each_task_against_its_own_labels(export_both_tasks, link_arguments, tmp_path, options, heading):
    export_both_tasks(*options, heading=heading)
    for task in LABELS:
        write_perfect_predictions(tmp_path / task)
        run_cli(*link_arguments)
        assert read_accuracy(tmp_path) == 1


@pytest.mark.parametrize("has_task_numbers", [True, False])
def test_link_requires_the_export_option_if_the_task_is_ambiguous(
    export_both_tasks, link_arguments, tmp_path, key, has_task_numbers
):
    export_both_tasks()
    if not has_task_numbers:  # as after migrating an index of format 3
        with closing(sqlite3.connect(f"{key}.index")) as index, index:
            index.execute("UPDATE exports SET task_name = '', task_number = 0")
    rows = [f"{image_id},{label}" for image_id, label in Export(tmp_path / "effusion").splits["test"]]
    (tmp_path / "predictions.csv").write_text("\n".join(["id,prediction", *rows]))
    assert "add --export" in run_cli_expecting_error(*link_arguments)
    run_cli(*link_arguments, "--export", tmp_path / "effusion")
    assert read_accuracy(tmp_path) == 1


def test_metrics_and_ledger_warn_of_an_accepted_index(export_both_tasks, link_arguments, tmp_path, key):
    export_both_tasks()
    write_perfect_predictions(tmp_path / "effusion")
    run_cli("accept-index", "--key-file", key, "--force")
    assert "Some splits are unknown" in run_cli(*link_arguments)
    assert "Some splits are unknown" in (tmp_path / "linked.metrics.html").read_text()
    run_cli("ledger", "--key-file", key, "--out", tmp_path / "ledger.html")
    assert "some splits are unknown" in (tmp_path / "ledger.html").read_text()


def test_server_does_not_pool_two_tasks_with_equal_class_names(export_both_tasks, tmp_path):
    export_both_tasks("--classes", "n,y")
    with pytest.raises(PPEError, match="for different tasks"):
        Exports([tmp_path / task for task in LABELS])
