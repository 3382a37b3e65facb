"""Compute metrics against the owner's labels, excluding every image that the model may have been trained on."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.files import keep_dated_copy
from monai_ppe.core.metrics import compute_metrics
from monai_ppe.owner.results.aggregation import AggregationLevel, ModelInfo, ResultGroup
from monai_ppe.owner.results.coverage import Coverage
from monai_ppe.owner.results.outputs import check_output_file, make_marker_check

_PLURALS = {
    AggregationLevel.IMAGE: "images",
    AggregationLevel.SERIES: "series",
    AggregationLevel.STUDY: "studies",
    AggregationLevel.PATIENT: "patients",
}
_UNLABELED_REASON = "with no label"


class MetricsFiles(NamedTuple):
    """The summary's lines, and the metrics with their files, which are None if nothing was scored."""

    lines: list[str]
    metrics: dict[str, Any] | None = None
    json_path: Path | None = None
    html_path: Path | None = None


def check_metrics_files(table_path: Path, force: bool) -> None:
    json_path, html_path = _get_metrics_paths(table_path)
    check_output_file(json_path, make_marker_check('"intervals"'), force=force)
    check_output_file(html_path, make_marker_check("<title>Scores</title>"), force=force)


def write_metrics_files(
    table_path: Path,
    groups: list[ResultGroup],
    level: AggregationLevel,
    model: ModelInfo,
    positive: str | None,
    coverage: Coverage,
    index_warning: str | None,
    data_description: list[str],
) -> MetricsFiles:
    """Score the labeled test rows. An earlier run's metrics files are always renamed to dated copies."""
    json_path, html_path = _get_metrics_paths(table_path)
    for path in (json_path, html_path):
        if keep_dated_copy(path):
            path.unlink()
    if not model.has_names:
        return MetricsFiles([])

    class_keys = [normalize_class_name(name) for name in model.classes]
    excluded_counts = Counter[str]()
    scored_groups = {}
    for group in groups:
        if reason := _find_exclusion_reason(group, class_keys, model.multi_label):
            excluded_counts[reason] += 1
        else:
            image_ids = frozenset(image.image_id for image in group.images)  # duplicate images count once
            scored_groups[image_ids] = group
    del excluded_counts[_UNLABELED_REASON]
    lines = [
        f"Excluded from the metrics: {count} {_PLURALS[level]} {reason}." for reason, count in excluded_counts.items()
    ]
    if not scored_groups:
        return MetricsFiles(lines)
    from monai_ppe.reporting.metrics_report import MetricsProvenance, write_metrics_report

    metrics = compute_metrics(
        np.array([np.isin(class_keys, list(_get_label_keys(group, class_keys))) for group in scored_groups.values()]),
        np.array([group.probability for group in scored_groups.values()]),
        model.classes,
        multi_label=model.multi_label,
        patients=[group.split_group for group in scored_groups.values()],
        positive=positive,
        predicted=np.array([group.compute_prediction(model) for group in scored_groups.values()]),
    )
    if not model.has_probabilities:
        _drop_probability_metrics(metrics)
    metrics |= {
        "scored": _PLURALS[level],
        "test_images": coverage.image_count,
        "missing_predictions": coverage.missing_count,
        "excluded": dict(excluded_counts),
        "index_warning": index_warning,
    }
    provenance = MetricsProvenance(model.fingerprint or "Not named in the predictions file", data_description)
    write_metrics_report(json_path, metrics, provenance, private=True)
    lines.append(
        f"Scored {len(scored_groups)} labeled test {_PLURALS[level]}, with confidence intervals by patient: {html_path}"
    )
    if positive:
        lines.append(f"The positive class is {positive}.")
    elif len(class_keys) == 2 and not model.multi_label:
        lines.append("The positive class is unknown, so each class has its own metrics. Name it with --positive.")
    return MetricsFiles(lines, metrics, json_path, html_path)


def _get_metrics_paths(table_path: Path) -> tuple[Path, Path]:
    return table_path.with_suffix(".metrics.json"), table_path.with_suffix(".metrics.html")


def _get_label_keys(group: ResultGroup, class_keys: list[str]) -> set[str]:
    """Under `max`, a finding in one image's label overrides the negative label of the others."""
    label_keys = {normalize_class_name(name) for image in group.images for name in image.labels or ()}
    if group.negative_index is not None and len(label_keys) > 1:
        label_keys.discard(class_keys[group.negative_index])
    return label_keys


def _find_exclusion_reason(group: ResultGroup, class_keys: list[str], multi_label: bool) -> str | None:
    if all(image.labels is None for image in group.images):
        return _UNLABELED_REASON
    if any(image.may_be_in_training for image in group.images):
        return "of patients who were sent for training or validation"
    if multi_label:
        return None
    labels = _get_label_keys(group, class_keys)
    if len(labels) > 1:
        return "whose images have different labels"
    if not labels <= set(class_keys):
        return "whose label is not among the model's classes"
    return None


def _drop_probability_metrics(metrics: dict[str, Any]) -> None:
    for entry in (metrics, *metrics["per_class"].values()):
        entry["auc"] = None
        entry["intervals"]["auc"] = None
    metrics["roc"] = {}
    metrics["calibration"] = None
