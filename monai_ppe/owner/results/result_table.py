"""The table that `link` and `predict` write."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from monai_ppe.core.errors import PPEError
from monai_ppe.core.predictions import FINDINGS_COLUMN, PREDICTION_COLUMN, PROBABILITY_PREFIX, get_prediction_column
from monai_ppe.owner.results.aggregation import AggregationLevel, ImageResult, ModelInfo, ResultGroup
from monai_ppe.owner.results.command_result import Cell, ResultRow
from monai_ppe.owner.tables import read_tables

SUFFIXES = (".xlsx", ".csv", ".tsv")


class ResultTable(NamedTuple):
    columns: list[str]
    rows: list[ResultRow]


def _join_values(field: Callable[[ImageResult], str]) -> Callable[[ResultGroup], str]:
    """A column that lists the different values among a group's images."""
    return lambda group: "|".join(dict.fromkeys(filter(None, map(field, group.images))))


def _join_labels(group: ResultGroup) -> str:
    return "|".join(dict.fromkeys(name for image in group.images for name in image.labels or ()))


def _format_study_date(image: ImageResult) -> str:
    date = image.identity.study_date
    return f"{date[:4]}-{date[4:6]}-{date[6:]}" if len(date) == 8 else date


_CELL_GETTERS: dict[str, Callable[[ResultGroup], Cell]] = {
    "file": lambda group: group.images[0].file,
    "first_file": lambda group: group.images[0].file,
    "frame": lambda group: group.images[0].frame,
    "images": lambda group: len(group.classified),
    "id": _join_values(lambda image: image.image_id),
    "patient": lambda group: group.representative.patient,
    "issuer": lambda group: group.representative.identity.issuer,
    "accession": _join_values(lambda image: image.identity.accession),
    "study_uid": _join_values(lambda image: image.identity.study),
    "series_uid": _join_values(lambda image: image.identity.series),
    "study_date": _join_values(_format_study_date),
    "split": _join_values(lambda image: image.split),
    "label": _join_labels,
    "warning": lambda group: group.warning,
}

# The columns to the left of the prediction, and those to the right of its probabilities.
_LEADING_COLUMNS = {
    AggregationLevel.IMAGE: ["file", "frame", "patient", "split", "label", "id"],
    AggregationLevel.SERIES: ["patient", "accession", "study_date", "images", "split", "label"],
    AggregationLevel.STUDY: ["patient", "accession", "study_date", "images", "split", "label"],
    AggregationLevel.PATIENT: ["patient", "images", "split", "label"],
}
_TRAILING_COLUMNS = {
    AggregationLevel.IMAGE: ["accession", "study_date", "study_uid", "issuer"],
    AggregationLevel.SERIES: ["series_uid", "study_uid", "issuer", "first_file"],
    AggregationLevel.STUDY: ["study_uid", "issuer", "first_file"],
    AggregationLevel.PATIENT: ["issuer", "first_file"],
}
_EXPORT_ONLY_COLUMNS = ("split", "label")


def build_table(groups: list[ResultGroup], level: AggregationLevel, model: ModelInfo, *, exported: bool) -> ResultTable:
    """`exported` adds the columns that only the images of an export have."""
    leading_columns = [name for name in _LEADING_COLUMNS[level] if exported or name not in _EXPORT_ONLY_COLUMNS]
    trailing_columns = ["warning", *_TRAILING_COLUMNS[level]]
    classes = model.classes if model.has_probabilities else []
    result_columns = [get_prediction_column(model.multi_label), *(PROBABILITY_PREFIX + name for name in classes)]
    columns = [*leading_columns, *result_columns, "model", *trailing_columns]

    def build_row(group: ResultGroup) -> ResultRow:
        result_cells: list[Cell] = [None] * len(result_columns)
        if group.probability is not None:
            probabilities = [float(f"{value:.7g}") for value in group.probability[: len(classes)].tolist()]
            result_cells = ["|".join(group.get_predicted_names(model)), *probabilities]
        leading_cells = [_CELL_GETTERS[name](group) for name in leading_columns]
        trailing_cells = [_CELL_GETTERS[name](group) for name in trailing_columns]
        return dict(zip(columns, [*leading_cells, *result_cells, model.fingerprint, *trailing_cells], strict=True))

    return ResultTable(columns, list(map(build_row, groups)))


def is_result_table(path: Path) -> bool:
    """Whether a file has the columns of `build_table`, and no others."""
    try:
        tables = read_tables(path)
        headers = [next(table.iter_rows()).cells for table in tables]
    except PPEError, StopIteration:
        return False
    if path.suffix.lower() == ".xlsx" and len(tables) > 1:
        return False
    return any(_is_result_header(header) for header in headers)


def _is_result_header(header: list[str]) -> bool:
    names = {name for name in header if not name.startswith(PROBABILITY_PREFIX)}
    prediction_headings = {PREDICTION_COLUMN, FINDINGS_COLUMN}
    has_required = "patient" in names and bool(names & prediction_headings) and bool(names & {"frame", "first_file"})
    return has_required and names <= {*_CELL_GETTERS, *prediction_headings, "model"}
