"""Read CSV, TSV, workbooks and data frames as rows of text, and write tables with owner-only permissions."""

from pathlib import Path

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.owner.tables.data_frame import read_data_frame
from monai_ppe.owner.tables.limits import check_byte_count
from monai_ppe.owner.tables.rows import Table, TableRow, TextTable, Worksheet
from monai_ppe.owner.tables.workbook import is_workbook, read_worksheets
from monai_ppe.owner.tables.writer import write_table

__all__ = ["Table", "TableRow", "Worksheet", "read_data_frame", "read_tables", "write_table"]

DELIMITERS = ",;\t|"


def read_tables(path: Path, encoding: str = "utf-8-sig") -> list[Table]:
    """Return the candidate tables of a file: one per worksheet, or for a text file one per delimiter."""
    check_byte_count(path, path.stat().st_size)
    data = path.read_bytes()
    if is_workbook(data):
        return list(read_worksheets(path, data))
    try:
        text = data.decode(encoding)
    except (UnicodeError, LookupError) as error:
        raise PPEError(
            f"{path} cannot be read as text ({format_error(error)}); save it as CSV UTF-8 or .xlsx, "
            "or pass its --encoding, such as cp1252 or utf-16."
        ) from None
    return [TextTable(path, text, delimiter) for delimiter in DELIMITERS]
