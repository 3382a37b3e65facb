"""Parse a label table into rows of keys, labels, patient and split."""

import re
import sys
from dataclasses import dataclass

from monai_ppe.core.class_names import normalize_class_name, normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.labels.assignment import LabelAssignment, LabelFailure, parse_split_name
from monai_ppe.owner.labels.columns import KEY_ROLES, ColumnLayout, ColumnRole, find_columns
from monai_ppe.owner.labels.options import LabelOptions
from monai_ppe.owner.tables import TableRow

_DASHES = ("-", "--", "\u2013", "\u2014")
_MISSING_VALUES = ("", *_DASHES, "na", "n/a", "#n/a", "nan", "null")
_UNCERTAIN_LABELS = (*_MISSING_VALUES, "?", "-1", "unknown", "uncertain", "tbd")
_NO_FINDING_LABELS = ("no finding", "no findings", "none")
_TRUE_VALUES = ("1", "true", "yes", "y", "x")
_FALSE_VALUES = ("0", "false", "no", "n")
_SEPARATORS = "[|;,]"
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?E\+\d+", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class LabelRow:
    """`keys` holds the row's cell in each of the table's key columns."""

    number: int
    keys: tuple[str, ...]
    assignment: LabelAssignment


@dataclass(frozen=True)
class LabelTable:
    name: str  # for messages
    key_columns: list[ColumnRole]
    rows: list[LabelRow]
    notes: list[str]
    warnings: list[str]
    has_labels: bool
    task_name: str  # the label column's heading, unless that is a generic one such as `label`


def read_label_table(options: LabelOptions) -> LabelTable:
    assert options.labels is not None
    layout = find_columns(options)
    parser = _RowParser(layout, options)
    table_rows = (table_row for table_row in layout.table.iter_rows() if table_row.number > layout.header.number)
    rows = [row for table_row in table_rows if (row := parser.parse_row(table_row))]
    warnings = [] if options.is_multi_label else _check_single_labels(rows, options)
    notes = []
    if not layout.label_indices:
        notes.append(f"{options.table_name} has no column of labels, so the export is unlabeled.")
    if parser.key_columns == [ColumnRole.PATIENT]:
        notes.append(f"{options.table_name} names only patients, so each row labels every study of its patient.")
    has_labels = bool(layout.label_indices)
    return LabelTable(options.table_name, parser.key_columns, rows, notes, warnings, has_labels, layout.task_name)


def check_not_rounded(value: str, role: ColumnRole, row_number: int, table_name: str) -> None:
    if _ROUNDED_NUMBER.fullmatch(value):
        raise PPEError(
            f"Row {row_number} of {table_name} has the {role} {value!r}: a spreadsheet has rounded it, or a float "
            "type has, and its digits are lost. Export the table from its source again, and import that column as text."
        )


class _RowParser:
    def __init__(self, layout: ColumnLayout, options: LabelOptions) -> None:
        self._layout = layout
        self._options = options
        self._declared_classes = {normalize_class_name(name) for name in options.classes}
        self.key_columns = [role for role in KEY_ROLES if role in layout.column_indices]
        if ColumnRole.DATE in self.key_columns and ColumnRole.PATIENT not in layout.column_indices:
            self.key_columns.remove(ColumnRole.DATE)
        self.key_columns = self.key_columns or [ColumnRole.PATIENT]

    def parse_row(self, table_row: TableRow) -> LabelRow | None:
        """Return None for a row that has no key, or that repeats the header."""
        column_indices = self._layout.column_indices
        header = self._layout.header.cells
        cells = [normalize_text(cell) for cell in table_row.cells]
        cells += [""] * (len(header) - len(cells))
        values = {role: _clear_missing_value(cells[index]) for role, index in column_indices.items()}
        keys = tuple(values[role] for role in self.key_columns)
        if not any(keys) or keys == tuple(header[column_indices[role]] for role in self.key_columns):
            return None

        key_cells = [table_row.cells[column_indices[role]] for role in self.key_columns if values[role]]
        if any(cells[len(header) :]) or any("\n" in cell.strip() for cell in key_cells):
            raise PPEError(
                f"Row {table_row.number} of {self._options.table_name} does not fit the header; "
                "check its quotes and delimiters."
            )
        patient = values.get(ColumnRole.PATIENT, "")
        check_not_rounded(patient, ColumnRole.PATIENT, table_row.number, self._options.table_name)
        assignment = LabelAssignment(
            patient=patient, split=self._parse_split(values.get(ColumnRole.SPLIT, ""), table_row.number)
        )
        if not self._layout.label_indices:
            return LabelRow(table_row.number, keys, assignment)

        labels = self._parse_labels(cells)
        if labels is None:
            assignment = assignment.exclude(
                LabelFailure.NO_LABEL, f"the label, in row {table_row.number}, is empty or uncertain"
            )
        return LabelRow(table_row.number, keys, assignment._replace(labels=labels))

    def _parse_split(self, cell: str, row_number: int) -> str | None:
        split = parse_split_name(cell) if cell else None
        if cell and not split:
            raise PPEError(
                f"Row {row_number} of {self._options.table_name} has the split {cell!r}; use train, validation or test."
            )
        return split

    def _parse_labels(self, cells: list[str]) -> tuple[str, ...] | None:
        """Return None if the label is empty or uncertain."""
        column_indices = self._layout.label_indices
        if len(column_indices) > 1:
            indicators = {
                self._layout.header.cells[index]: normalize_class_name(cells[index]) for index in column_indices
            }
            if any(indicator not in _TRUE_VALUES + _FALSE_VALUES for indicator in indicators.values()):
                return None
            return tuple(heading for heading, indicator in indicators.items() if indicator in _TRUE_VALUES)

        cell = cells[column_indices[0]]
        names = _split_findings(cell) if self._options.multi_label else [cell]
        undeclared_classes = {normalize_class_name(name) for name in names} - self._declared_classes
        if not names or not undeclared_classes.isdisjoint(_UNCERTAIN_LABELS):
            return None
        if self._options.multi_label:
            no_finding_labels = undeclared_classes.intersection(_NO_FINDING_LABELS)
            names = [name for name in names if normalize_class_name(name) not in no_finding_labels]
        return tuple(sys.intern(name) for name in names)


def _clear_missing_value(cell: str) -> str:
    return "" if cell.casefold() in _MISSING_VALUES else cell


def _split_findings(cell: str) -> list[str]:
    return [part.strip() for part in re.split(_SEPARATORS, cell) if part.strip()]


def _check_single_labels(rows: list[LabelRow], options: LabelOptions) -> list[str]:
    """Reject cells that list several findings. Warn of one such as `Pneumonia, viral`, a possible class."""
    names = {normalize_class_name(name): name for row in rows for name in row.assignment.labels or ()}
    declared_classes = {normalize_class_name(name) for name in options.classes}
    ambiguous_names = []
    for key, name in names.items():
        parts = {normalize_class_name(part) for part in _split_findings(name)}
        if len(parts) < 2 or key in declared_classes:
            continue
        if "|" in name or parts <= names.keys() | declared_classes:
            raise PPEError(f"{options.table_name} gives one image the findings {name!r}; add --multi-label.")
        ambiguous_names.append(name)
    if not ambiguous_names:
        return []
    return [
        f"Labels such as {ambiguous_names[0]!r} were read as one class each. If they list findings, add --multi-label."
    ]
