"""Metrics as JSON, and as a page with plots."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from monai_ppe.core.files import atomic_write
from monai_ppe.reporting.html import write_page

_MAX_LABELED_CLASSES = 12
_PLOT_INCHES = 3.6


class MetricsProvenance(NamedTuple):
    """The model and the data that a metrics page names."""

    model: str
    data: list[str]  # lines of text


def write_metrics_report(
    path: Path, metrics: dict[str, Any], provenance: MetricsProvenance, *, private: bool = False
) -> None:
    """Write `metrics` to `path` as JSON, and beside it a page that also has `provenance` and the date."""
    with atomic_write(path, private=private) as file:
        json.dump(metrics, file, indent=1)
    write_page(
        path.with_suffix(".html"),
        "metrics.html",
        private=private,
        metrics=metrics,
        provenance=provenance,
        now=datetime.now(UTC),
        plot=create_metric_plots(metrics),
    )


def create_metric_plots(metrics: dict[str, Any]) -> Figure | None:
    """Plot ROC, calibration and confusion. Predictions without probabilities have only a confusion matrix."""
    plots = [_plot_roc, _plot_calibration] if metrics["calibration"] else []
    if metrics["confusion"]:
        plots.append(_plot_confusion)
    if not plots:
        return None
    width = _PLOT_INCHES if len(plots) == 1 else 3 * _PLOT_INCHES
    figure = Figure(figsize=(width, _PLOT_INCHES), layout="constrained")
    for plot_number, plot in enumerate(plots, 1):
        plot(figure.add_subplot(1, len(plots), plot_number), metrics)
    return figure


def _plot_roc(axes: Axes, metrics: dict[str, Any]) -> None:
    curves = [(name, curve, "-") for name, curve in metrics["roc"].items()]
    if metrics["confusion"] and len(metrics["classes"]) == 2:
        curves = curves[-1:]  # one class's curve mirrors the other's
    baseline = metrics.get("histogram_baseline")
    if len(curves) == 1 and baseline:
        name = curves[0][0]
        curves.append(("histogram baseline", baseline["roc"][name], "--"))
    for name, curve, style in curves:
        axes.plot(curve["false_positive_rate"], curve["true_positive_rate"], style, label=_escape_math(name))
    if 0 < len(curves) <= _MAX_LABELED_CLASSES:
        axes.legend(loc="lower right", fontsize=8)
    _plot_diagonal(axes)
    axes.set(title="ROC curve", xlabel="1 - specificity", ylabel="Sensitivity")


def _plot_calibration(axes: Axes, metrics: dict[str, Any]) -> None:
    calibration = metrics["calibration"]
    axes.plot(calibration["predicted"], calibration["observed"], "o-")
    _plot_diagonal(axes)
    axes.set(title="Calibration", xlabel="Predicted probability", ylabel="Observed frequency")


def _plot_confusion(axes: Axes, metrics: dict[str, Any]) -> None:
    counts = np.array(metrics["confusion"])
    names = [_escape_math(name) for name in metrics["classes"]]
    axes.imshow(counts, cmap="Blues", vmin=0)
    axes.set(title="Confusion matrix", xlabel="Predicted", ylabel="True")
    if len(names) > _MAX_LABELED_CLASSES:
        return
    axes.set_xticks(range(len(names)), names, rotation=0 if len(names) < 4 else 90)
    axes.set_yticks(range(len(names)), names)
    font_size = 10 - len(names) // 3
    for (row, column), count in np.ndenumerate(counts):
        color = "white" if count > counts.max() / 2 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color, fontsize=font_size)


def _plot_diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], ":", color="gray")


def _escape_math(name: str) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return name.replace("$", r"\$")
