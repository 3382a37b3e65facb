"""Cell formats of an .xls workbook, whose 65,536 x 256 cells cannot exceed `MAX_CELL_COUNT`."""

import io
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from monai_ppe.owner.tables.cell_formats import CellRange, ZeroPaddedCell, is_zero_padded_format


class XlsFormatReader:
    def __init__(self, data: bytes) -> None:
        self._data = data

    def find_zero_padded_cells(self, worksheet: Any) -> Iterator[ZeroPaddedCell]:
        import xlrd

        formats = [self._workbook.format_map[style.format_key].format_str for style in self._workbook.xf_list]
        if not any(is_zero_padded_format(number_format) for number_format in formats):
            return
        for row, cells in enumerate(self._workbook.sheet_by_name(worksheet.name).get_rows()):
            for column, cell in enumerate(cells):
                if cell.ctype == xlrd.XL_CELL_NUMBER and is_zero_padded_format(formats[cell.xf_index]):
                    yield ZeroPaddedCell(row, column, len(formats[cell.xf_index]))

    def get_merged_ranges(self, worksheet: Any) -> list[CellRange]:
        return worksheet.merged_cell_ranges

    @cached_property
    def _workbook(self) -> Any:
        """Loads only the formats; worksheets are loaded on demand."""
        import xlrd

        return xlrd.open_workbook(
            file_contents=self._data, formatting_info=True, on_demand=True, ragged_rows=True, logfile=io.StringIO()
        )
