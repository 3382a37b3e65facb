import hashlib
import json
import shutil
from pathlib import Path
from unittest.mock import MagicMock

import pytest
import torch
from helpers import STORED, read_json

from monai_ppe import Exports, load_model
from monai_ppe.server.data.dataset import ExportDataset
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.training.handlers.evaluation import filter_seen_images
from monai_ppe.server.training.handlers.metrics_writer import MetricsWriter


@pytest.mark.parametrize(
    ("classes", "named", "requested", "positive"),
    [
        (["covid", "normal"], True, None, "covid"),
        (["normal", "covid"], True, None, "covid"),
        (["0", "1"], False, None, None),
        (["0", "1"], False, 0, "0"),
    ],
)
def test_positive_class_is_inferred_from_names_only(classes, named, requested, positive):
    network = Classifier("convmixer", DataSpec(classes=classes, named_classes=named), dim=2, depth=1, kernel_size=3)
    assert MetricsWriter(network, None, "run", "test", requested).positive == positive


def copy_export(directory, test_entries, training_entries=()):
    shutil.copytree(STORED / "v3/export", directory)
    datalist = {"training": list(training_entries), "validation": [], "test": test_entries}
    (directory / "datalist.json").write_text(json.dumps(datalist))
    return directory


def test_each_export_is_scored_separately_without_its_path(tmp_path, monkeypatch):
    monkeypatch.setattr("monai_ppe.core.metrics.RESAMPLE_COUNT", 10)
    monkeypatch.setattr("monai_ppe.reporting.metrics_report.create_metric_plots", lambda metrics: None)
    entries = [entry for split in read_json(STORED / "v3/export/datalist.json").values() for entry in split]
    clear, opacity = ([entry for entry in entries if entry["label"] == label] for label in (0, 1))
    directories = [
        copy_export(tmp_path / "SMITH-complete", [clear[0], opacity[0], opacity[1]]),
        copy_export(tmp_path / "SMITH-no-split", [], [opacity[2]]),
        copy_export(tmp_path / "SMITH-one-class", clear[1:]),
        copy_export(tmp_path / "SMITH-seen", [opacity[3]]),
    ]
    network = load_model(STORED / "v3/zonenet2.pt")
    network.seen_ids = frozenset(Path(entry["image"]).stem for entry in (clear[3], opacity[3]))
    exports = Exports(directories)
    data = filter_seen_images(exports.get_datalist("test", network.spec), network, "test")
    dataset = ExportDataset(data, network.spec)
    logits = torch.cat([dataset.labels[:3], 1 - dataset.labels[3:]])  # correct only in the first export
    MetricsWriter(network, dataset, tmp_path, "test", exports=exports).process_logits(MagicMock(), logits)

    pooled = read_json(tmp_path / "metrics.json")
    complete, no_split, one_class, seen = pooled["exports"]
    assert (pooled["images"], pooled["accuracy"]) == (5, 0.6)
    counts = [(entry["images"], entry["excluded_images"]) for entry in pooled["exports"]]
    assert counts == [(3, 0), (0, 0), (2, 1), (0, 1)]
    assert (complete["metrics"]["accuracy"], complete["metrics"]["auc"], complete["missing_classes"]) == (1, 1, [])
    assert complete["metrics"]["histogram_baseline"]["images"] == 3
    assert complete["datalist_sha256"] == hashlib.sha256((directories[0] / "datalist.json").read_bytes()).hexdigest()
    assert (one_class["metrics"]["accuracy"], one_class["metrics"]["auc"]) == (0, None)
    assert one_class["missing_classes"] == ["opacity"]
    assert no_split["metrics"] is seen["metrics"] is None
    page = (tmp_path / "metrics.html").read_text()
    assert all(text in page for text in ("has no test split", "3 has no image of opacity", "4: excluded 1 of 1 "))
    assert "SMITH" not in page + json.dumps(pooled)
