"""Cell formats of an .ods workbook, which stores the displayed text of each number."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from monai_ppe.owner.tables.cell_formats import CellRange, ZeroPaddedCell
from monai_ppe.owner.tables.limits import check_extent

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_PARAGRAPH = "{urn:oasis:names:tc:opendocument:xmlns:text:1.0}p"


@dataclass
class _WorksheetFormats:
    """Accumulates the formats of a worksheet, row by row."""

    path: Path
    padded_cells: list[ZeroPaddedCell] = field(default_factory=list)
    merged_ranges: list[CellRange] = field(default_factory=list)
    height: int = 0
    filled_width: int = 0

    def add_row(self, row: Element) -> None:
        """Consecutive equal rows or cells are run-length encoded."""
        rows = range(self.height, self.height + _get_count_attribute(row, "rows-repeated"))
        self.height = rows.stop
        width = 0
        for cell in row:
            columns = range(width, width + _get_count_attribute(cell, "columns-repeated"))
            width = columns.stop
            if cell.get(_VALUE_TYPE):
                self._add_filled_cell(cell, rows, columns)

    def _add_filled_cell(self, cell: Element, rows: range, columns: range) -> None:
        self.filled_width = max(self.filled_width, columns.stop)
        check_extent(self.path, rows.stop, self.filled_width)

        displayed_text = cell.findtext(_PARAGRAPH, "")
        if (
            cell.get(_VALUE_TYPE) == "float"
            and displayed_text.isdigit()
            and displayed_text.startswith("0")
            and len(displayed_text) > 1
        ):
            self.padded_cells += (
                ZeroPaddedCell(row, column, len(displayed_text)) for row, column in product(rows, columns)
            )

        rows_below = _get_count_attribute(cell, "rows-spanned") - 1
        if rows_below:
            self.merged_ranges += (((rows.start, column), (rows.start + rows_below, column)) for column in columns)


class OdsFormatReader:
    def __init__(self, path: Path, archive: ZipFile) -> None:
        with archive.open("content.xml") as content:
            self._worksheets = dict(_read_worksheet_formats(path, content))

    def find_zero_padded_cells(self, worksheet: Any) -> list[ZeroPaddedCell]:
        return self._worksheets[worksheet.name].padded_cells

    def get_merged_ranges(self, worksheet: Any) -> list[CellRange]:
        return self._worksheets[worksheet.name].merged_ranges


def _read_worksheet_formats(path: Path, content: IO[bytes]) -> Iterator[tuple[str, _WorksheetFormats]]:
    worksheet = _WorksheetFormats(path)
    for _, element in iterparse(content):
        if element.tag == f"{_TABLE}table-row":
            worksheet.add_row(element)
            element.clear()
        elif element.tag == f"{_TABLE}table":
            yield element.get(f"{_TABLE}name", ""), worksheet
            worksheet = _WorksheetFormats(path)


def _get_count_attribute(element: Element, name_suffix: str) -> int:
    return int(element.get(f"{_TABLE}number-{name_suffix}", 1))
