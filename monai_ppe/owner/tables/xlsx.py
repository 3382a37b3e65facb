"""Cell formats of an .xlsx workbook."""

import io
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from monai_ppe.owner.tables.cell_formats import CellRange, ZeroPaddedCell, is_zero_padded_format
from monai_ppe.owner.tables.limits import check_extent

_FILLED_CELL = re.compile(rb'<c r="(?P<column>[A-Z]{1,3})(?P<row>\d{1,9})"[^<>/]*>\s*<[vif]')
_PADDED_FORMAT = re.compile(rb'formatCode="00+"')


class XlsxFormatReader:
    def __init__(self, path: Path, archive: ZipFile, data: bytes) -> None:
        for name in archive.namelist():
            if name.startswith("xl/worksheets/") and name.endswith(".xml"):
                check_extent(path, *_measure_extent(archive.read(name)))
        styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
        self._has_zero_padded_format = _PADDED_FORMAT.search(styles) is not None
        self._data = data

    def find_zero_padded_cells(self, worksheet: Any) -> Iterator[ZeroPaddedCell]:
        if not self._has_zero_padded_format:
            return
        last_row, last_column = worksheet.end
        for row, cells in enumerate(
            self._workbook[worksheet.name].iter_rows(max_row=last_row + 1, max_col=last_column + 1)
        ):
            for column, cell in enumerate(cells):
                if cell.data_type == "n" and is_zero_padded_format(cell.number_format):
                    yield ZeroPaddedCell(row, column, len(cell.number_format))

    def get_merged_ranges(self, worksheet: Any) -> list[CellRange]:
        return worksheet.merged_cell_ranges

    @cached_property
    def _workbook(self) -> Any:
        import openpyxl

        return openpyxl.load_workbook(io.BytesIO(self._data), read_only=True, data_only=True)


def _measure_extent(worksheet: bytes) -> tuple[int, int]:
    """Return the row count and column count, up to the last non-empty cell."""
    columns = set()
    last_row = 0
    for cell in _FILLED_CELL.finditer(worksheet):
        columns.add(cell["column"])
        last_row = max(last_row, int(cell["row"]))
    last_column = max(columns, key=lambda letters: (len(letters), letters), default=b"")
    width = sum((letter - ord("A") + 1) * 26**exponent for exponent, letter in enumerate(reversed(last_column)))
    return last_row, width
