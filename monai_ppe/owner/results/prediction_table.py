"""Read a server's predictions: a bundle's `predictions.csv`, or a minimal `id,prediction` table. Both are untrusted."""

import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from monai_ppe.core.class_names import normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import ID_PATTERN
from monai_ppe.core.predictions import FINDINGS_COLUMN, PREDICTION_COLUMN, PROBABILITY_PREFIX
from monai_ppe.owner.labels.columns import MAX_HEADER_SEARCH_ROWS, normalize_heading
from monai_ppe.owner.tables import Table, TableRow, read_tables

MAX_CLASSES = 1000

# An id alone, or the path of its image as the datalist gives it.
_ID = re.compile(rf"(?:.*[/\\])?({ID_PATTERN})(?:\.png)?", re.IGNORECASE)
_PROBABILITY_HEADING = re.compile(r"probability[_ ](.+)", re.IGNORECASE)
_FINGERPRINT = re.compile(r"[\w.-]{0,64}", re.ASCII)


@dataclass
class PredictionTable:
    """One entry of each list for each image. A minimal table has no `classes` and no `probabilities`."""

    path: Path
    classes: list[str]
    multi_label: bool
    class_set: str = ""
    model: str = ""
    ids: list[str] = field(default_factory=list)
    row_numbers: list[int] = field(default_factory=list)
    predictions: list[str | None] = field(default_factory=list)  # None if there is no such column
    probabilities: list[list[float]] = field(default_factory=list)
    seen: list[bool] = field(default_factory=list)


def read_predictions(path: Path) -> PredictionTable:
    source_table, header = _find_table_with_header(path)
    column_indices = {normalize_heading(cell): column_index for column_index, cell in enumerate(header.cells)}
    class_columns = {
        column_index: match[1]
        for column_index, cell in enumerate(header.cells)
        if (match := _PROBABILITY_HEADING.fullmatch(normalize_text(cell)))
    }
    table = PredictionTable(path, list(class_columns.values()), multi_label=FINDINGS_COLUMN in column_indices)
    if len(set(table.classes)) < len(table.classes) or len(table.classes) > MAX_CLASSES:
        raise _make_row_error(path, header, f"repeats a class, or has more than {MAX_CLASSES:,}")
    if len(table.classes) == 1 and not table.multi_label:
        raise _make_row_error(path, header, f"has one {PROBABILITY_PREFIX} column, and needs one for each class")

    rows_by_id: dict[str, list[str]] = {}
    for row in source_table.iter_rows():
        if row.number <= header.number or row.cells == header.cells:
            continue
        cells = [normalize_text(cell) for cell in row.cells] + [""] * (len(header.cells) - len(row.cells))
        if not any(cells):
            continue
        if any(cells[len(header.cells) :]):
            raise _make_row_error(path, row, "has more cells than the header")
        cells_by_heading = {name: cells[column_index] for name, column_index in column_indices.items()}
        match = _ID.fullmatch(cells_by_heading["id"])
        if not match:
            raise _make_row_error(
                path, row, f"has the id {cells_by_heading['id'][:60]!r}, which is not that of an exported image"
            )
        image_id = match[1].lower()
        if image_id in rows_by_id:
            if rows_by_id[image_id] != cells:
                raise _make_row_error(path, row, "repeats an id with another result")
            continue
        rows_by_id[image_id] = cells
        _check_one_model(table, cells_by_heading, row)
        table.ids.append(image_id)
        table.row_numbers.append(row.number)
        table.predictions.append(cells_by_heading.get(FINDINGS_COLUMN if table.multi_label else PREDICTION_COLUMN))
        table.probabilities.append(
            [_read_probability(cells[column_index], path, row) for column_index in class_columns]
        )
        table.seen.append(cells_by_heading.get("seen", "").casefold() in ("1", "1.0", "true", "yes"))
    if not table.ids:
        raise _make_row_error(path, header, "is the last, so there are no predictions")
    return table


def parse_probability(text: str) -> float | None:
    """Parse a number from 0 to 1, with a decimal point or comma, or a percentage."""
    number = text.replace(",", ".")
    try:
        value = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        return None
    return value if 0 <= value <= 1 else None


def _find_table_with_header(path: Path) -> tuple[Table, TableRow]:
    for table in read_tables(path):
        for row in islice(table.iter_rows(), MAX_HEADER_SEARCH_ROWS):
            headings = {normalize_heading(cell) for cell in row.cells}
            has_result = headings & {PREDICTION_COLUMN, FINDINGS_COLUMN} or any(
                map(_PROBABILITY_HEADING.fullmatch, row.cells)
            )
            if "id" in headings and has_result:
                return table, row
    raise PPEError(
        f"{path} has no header row with `id` and `prediction`; give the server's predictions.csv, or such a table."
    )


def _check_one_model(table: PredictionTable, cells_by_heading: dict[str, str], row: TableRow) -> None:
    model_fields = (cells_by_heading.get("classset", ""), cells_by_heading.get("model", ""))
    if not _FINGERPRINT.fullmatch(model_fields[1]):
        raise _make_row_error(table.path, row, "names its model with more than 64 letters, digits, dots and dashes")
    if table.ids and model_fields != (table.class_set, table.model):
        raise _make_row_error(table.path, row, "comes from a different model than the rows above it")
    table.class_set, table.model = model_fields


def _read_probability(text: str, path: Path, row: TableRow) -> float:
    value = parse_probability(text)
    if value is None:
        raise _make_row_error(path, row, f"has the probability {text[:60]!r}, which is not a number from 0 to 1")
    return value


def _make_row_error(path: Path, row: TableRow, cause: str) -> PPEError:
    return PPEError(f"Row {row.number} of {path} {cause}; ask the server for its file again, unedited.")
