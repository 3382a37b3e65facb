"""Read a workbook as a spreadsheet program displays it.

calamine reads cell values but not number formats, such as 7 displayed as 007. Each file format has a `FormatReader`.
"""

import io
import zipfile
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.owner.tables.cell_formats import CellRange, FormatReader, ZeroPaddedCell
from monai_ppe.owner.tables.limits import check_byte_count
from monai_ppe.owner.tables.ods import OdsFormatReader
from monai_ppe.owner.tables.rows import TableRow, Worksheet
from monai_ppe.owner.tables.xls import XlsFormatReader
from monai_ppe.owner.tables.xlsx import XlsxFormatReader

_ZIP_MAGIC = b"PK\x03\x04"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_MAX_EXACT_DIGITS = 15  # a spreadsheet rounds longer numbers

type _Rows = dict[int, list[str]]  # non-empty rows by zero-based index


def is_workbook(data: bytes) -> bool:
    return data.startswith((_ZIP_MAGIC, _XLS_MAGIC))


def read_worksheets(path: Path, data: bytes) -> list[Worksheet]:
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    try:
        format_reader = _create_format_reader(path, data)
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = [metadata.name for metadata in workbook.sheets_metadata if metadata.typ == SheetTypeEnum.WorkSheet]
        worksheets = (
            workbook.get_sheet_by_name(name, load_merged_cells=not isinstance(format_reader, OdsFormatReader))
            for name in names
        )
        return [_apply_formats(worksheet, format_reader) for worksheet in worksheets]
    except PPEError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # corrupt files raise many types, and a Rust panic is not an `Exception`
        if _has_password(path):
            raise PPEError(f"{path} is protected by a password; save a copy without one.") from None
        raise PPEError(
            f"{path} cannot be read ({format_error(error)}); copy its rows to a new .xlsx or CSV UTF-8 file."
        ) from None


def _has_password(path: Path) -> bool:
    """calamine raises `PasswordError` only when it opens a file by path."""
    from python_calamine import CalamineWorkbook, PasswordError

    try:
        CalamineWorkbook.from_path(path).close()
    except KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # it may panic here too
        return isinstance(error, PasswordError)
    return False


def _create_format_reader(path: Path, data: bytes) -> FormatReader:
    """Also rejects a workbook that is too large, before calamine opens it."""
    if data.startswith(_XLS_MAGIC):
        return XlsFormatReader(data)
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_byte_count(path, sum(member.file_size for member in archive.infolist()))
        if "content.xml" in archive.namelist():
            return OdsFormatReader(path, archive)
        return XlsxFormatReader(path, archive, data)


def _apply_formats(worksheet: Any, format_reader: FormatReader) -> Worksheet:
    rows = _read_nonempty_rows(worksheet)
    if rows:
        _restore_leading_zeros(rows, format_reader.find_zero_padded_cells(worksheet))
        _fill_merged_cells(rows, format_reader.get_merged_ranges(worksheet))
    return Worksheet(worksheet.name, [TableRow(index + 1, cells) for index, cells in rows.items()])


def _read_nonempty_rows(worksheet: Any) -> _Rows:
    if worksheet.start is None:
        return {}
    leading_cells = [""] * worksheet.start[1]  # calamine omits empty columns on the left
    rows = {}
    for index, values in enumerate(worksheet.iter_rows()):
        if values.count("") < len(values):
            rows[index] = leading_cells + [_format_value(value) for value in values]
    return rows


def _format_value(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat()[:10]
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 10**_MAX_EXACT_DIGITS else f"{value:.2E}"
    return str(value)


def _restore_leading_zeros(rows: _Rows, padded_cells: Iterable[ZeroPaddedCell]) -> None:
    for padded_cell in padded_cells:
        cells = rows.get(padded_cell.row, [])
        if padded_cell.column < len(cells) and cells[padded_cell.column].isdigit():
            cells[padded_cell.column] = cells[padded_cell.column].zfill(padded_cell.digit_count)


def _fill_merged_cells(rows: _Rows, merged_ranges: Iterable[CellRange]) -> None:
    """Copy the value of a vertically merged cell to each of its rows."""
    last_index = max(rows)
    for (top, column), (bottom, _) in merged_ranges:
        top_cells = rows.get(top, [])
        if column >= len(top_cells):
            continue
        for index in range(top + 1, min(bottom, last_index) + 1):
            if index in rows:
                rows[index][column] = top_cells[column]
