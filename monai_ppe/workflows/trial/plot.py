"""The plot of a trial's accuracy against its leakage. It holds only measurements, and no image data."""

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, FEATURES_SCHEME
from monai_ppe.workflows.trial.result import AucEstimate, RowKind, TrialResult, TrialRow

_RESOLUTION_TICKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 224, 512)
_REFERENCE_COLOR = "#4a5565"
_PUBLIC_ONLY_COLOR = "#b3261e"
_PUBLIC_ONLY_MARKERS = "XPv<>*hp"


class _SeriesStyle(NamedTuple):
    label: str
    color: str
    marker: str
    label_offset: tuple[int, int] = (6, -11)  # of each point's label, in points


def create_tradeoff_plot(result: TrialResult) -> Figure:
    """Plot each row's AUC, with its confidence interval, against its equivalent resolution."""
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.add_subplot()
    _plot_reference(axes, result.plaintext, "Plaintext", "--")
    for style, rows in _group_rows(result.rows).items():
        _plot_series(axes, rows, style)
    _plot_reference(axes, result.histogram, "Histogram", ":")
    for row in result.rows:
        if row.setting == result.recommendation.setting:
            point = row.equivalent_resolution, row.score.auc
            axes.plot(*point, "o", markersize=15, fillstyle="none", color="black", label="Recommended")

    resolutions = [row.equivalent_resolution for row in result.rows]
    axes.set_xscale("log")
    axes.set_xticks(_RESOLUTION_TICKS, [str(tick) for tick in _RESOLUTION_TICKS])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(min(resolutions) / 1.4, max(resolutions) * 1.4)
    axes.set(xlabel="Leakage: equivalent resolution of a reconstruction, px", ylabel="Validation AUC")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right upper", frameon=False, labelspacing=0.9)
    return figure


def _group_rows(rows: Sequence[TrialRow]) -> dict[_SeriesStyle, list[TrialRow]]:
    styles = {
        DEFAULT_SCHEME: _SeriesStyle(DEFAULT_SCHEME, "#2563a8", "s", (-6, 6)),
        FEATURES_SCHEME: _SeriesStyle(FEATURES_SCHEME, "#c26a00", "o", (9, 7)),
        None: _SeriesStyle("Plaintext thumbnail", "#7b8594", "^"),
    }
    public_only_rows = [row for row in rows if row.setting.kind is RowKind.PUBLIC_ONLY]
    for index, row in enumerate(public_only_rows):
        marker = _PUBLIC_ONLY_MARKERS[index % len(_PUBLIC_ONLY_MARKERS)]
        label = f"{row.setting.scheme} (public only)".replace("$", r"\$")  # a dollar sign would start a formula
        styles.setdefault(row.setting.scheme, _SeriesStyle(label, _PUBLIC_ONLY_COLOR, marker))
    rows_by_style: dict[_SeriesStyle, list[TrialRow]] = {}
    for row in rows:
        rows_by_style.setdefault(styles[row.setting.scheme], []).append(row)
    return rows_by_style


def _plot_series(axes: Axes, rows: list[TrialRow], style: _SeriesStyle) -> None:
    resolutions = [row.equivalent_resolution for row in rows]
    aucs, lows, highs = zip(*(row.score for row in rows))
    axes.vlines(resolutions, lows, highs, color=style.color, alpha=0.25)
    line_style = "-" if len(rows) > 1 else ""
    axes.plot(resolutions, aucs, marker=style.marker, linestyle=line_style, color=style.color, label=style.label)
    x_offset, y_offset = style.label_offset
    for row in rows:
        _, _, point_label = row.setting.name.partition(", ")
        is_left = x_offset < 0 or row is rows[0]  # to the right, the first label could overlap the second
        axes.annotate(
            point_label,
            (row.equivalent_resolution, row.score.auc),
            xytext=(-abs(x_offset) if is_left else x_offset, y_offset),
            textcoords="offset points",
            horizontalalignment="right" if is_left else "left",
            color=style.color,
            fontsize=8,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.5},
            parse_math=False,
        )


def _plot_reference(axes: Axes, score: AucEstimate, label: str, line_style: str) -> None:
    axes.axhline(score.auc, color=_REFERENCE_COLOR, linestyle=line_style, linewidth=1, label=label)
