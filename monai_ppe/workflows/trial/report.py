"""Write a trial's page, table, plot and summary."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, FEATURES_SCHEME
from monai_ppe.core.files import atomic_write, keep_dated_copy
from monai_ppe.owner.tables.writer import write_table
from monai_ppe.reporting.html import write_page
from monai_ppe.workflows.trial.plot import create_tradeoff_plot
from monai_ppe.workflows.trial.result import AucEstimate, RowKind, Setting, TrialResult

_COLUMNS = (
    "input",
    "kind",
    "scheme",
    "zones",
    "auc",
    "auc_low",
    "auc_high",
    "equivalent_resolution",
    "psnr",
    "attack",
    "recommended",
    "not_run",
)


def write_trial_report(
    output_directory: Path, result: TrialResult, export_arguments: Sequence[str], encoder: str | Path | None
) -> None:
    """Write `trial.html`, `trial.csv`, `trial.svg` and `trial.json`, after keeping dated copies of earlier ones.

    Args:
        output_directory: an existing directory.
        result: the measurements.
        export_arguments: the arguments that all suggested `export` commands start with.
        encoder: the encoder that the user named, if any.
    """
    records = _build_records(result)
    plot = create_tradeoff_plot(result)
    if result.reduced_depth:
        export_arguments = [*export_arguments, "--depth", str(result.reduced_depth)]
    commands = {
        row.setting: _format_export_command(row.setting, export_arguments, encoder)
        for row in result.rows
        if row.setting.kind is RowKind.PRIVATE
    }
    for suffix in ("html", "csv", "svg", "json"):
        keep_dated_copy(output_directory / f"trial.{suffix}")
    write_page(output_directory / "trial.html", "trial.html", private=True, result=result, plot=plot, commands=commands)
    table_rows = [tuple(record.values()) for record in records]
    write_table(output_directory / "trial.csv", [_COLUMNS, *table_rows])
    _write_svg(output_directory / "trial.svg", plot)
    with atomic_write(output_directory / "trial.json", private=True) as file:
        json.dump(_build_summary(result, records), file, indent=2)


def _format_export_command(setting: Setting, export_arguments: Sequence[str], encoder: str | Path | None) -> str:
    encoder_arguments = ["--encoder", str(encoder)] if encoder and setting.scheme == FEATURES_SCHEME else []
    return shlex.join(["monai-ppe", "export", *export_arguments, *setting.export_arguments, *encoder_arguments])


def _build_records(result: TrialResult) -> list[dict[str, Any]]:
    """Return the rows of the table. Each has all `_COLUMNS` in order, with None where one does not apply."""
    records = [
        _describe_setting(row.setting)
        | _describe_score(row.score)
        | {"equivalent_resolution": row.equivalent_resolution, "psnr": round(row.psnr, 2), "attack": row.attack}
        | {"recommended": row.setting == result.recommendation.setting}
        for row in result.rows
    ]
    records += [_describe_setting(row.setting) | {"not_run": row.reason} for row in result.skipped_rows]
    records.append({"input": "histogram", "kind": "reference"} | _describe_score(result.histogram))
    records.append(
        {"input": "plaintext", "kind": "reference", "equivalent_resolution": result.size}
        | _describe_score(result.plaintext)
    )
    defaults = dict.fromkeys(_COLUMNS) | {"recommended": False}
    return [defaults | record for record in records]


def _describe_setting(setting: Setting) -> dict[str, Any]:
    return {"input": setting.name, "kind": setting.kind.value, "scheme": setting.scheme, "zones": setting.zones}


def _describe_score(score: AucEstimate) -> dict[str, Any]:
    return {"auc": round(score.auc, 4), "auc_low": round(score.low, 4), "auc_high": round(score.high, 4)}


def _build_summary(result: TrialResult, records: list[dict[str, Any]]) -> dict[str, Any]:
    setting, verdict, cautions = result.recommendation
    tiles_by_zones = {
        row.setting.zones: row.score._asdict() | {"thumbnail_size": row.equivalent_resolution}
        for row in result.rows
        if row.setting.scheme == DEFAULT_SCHEME
    }
    return {
        "scheme": setting.scheme if setting else None,
        "zones": setting.zones if setting else None,
        "reduced_depth": result.reduced_depth,
        "verdict": verdict,
        "cautions": cautions,
        "histogram": result.histogram._asdict(),
        "plain": result.plaintext._asdict(),
        "by_zones": tiles_by_zones,
        "rows": records,
    }


def _write_svg(path: Path, plot: Figure) -> None:
    with atomic_write(path, "wb", private=True) as file, matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.savefig(file, format="svg", metadata={"Date": None})
