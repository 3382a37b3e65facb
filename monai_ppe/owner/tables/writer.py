"""Write tables for the owner."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from monai_ppe.core.class_names import escape_csv_formula
from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import atomic_write

MAX_WORKBOOK_ROWS = 1_048_576

_FIXED_CREATION_TIME = datetime(2000, 1, 1, tzinfo=UTC)
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Write .xlsx, TSV or CSV by suffix, with owner-only permissions. No text can be evaluated as a formula."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(path, rows)
        return
    with atomic_write(path, private=True) as file:
        writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
        for row in rows:
            writer.writerow(map(escape_csv_formula, row))


def _write_workbook(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """Equal rows give equal bytes. No temporary file is written, since the rows name patients."""
    from xlsxwriter import Workbook

    content = io.BytesIO()
    workbook = Workbook(content, {"in_memory": True, "use_zip64": True})
    workbook.set_properties({"created": _FIXED_CREATION_TIME})
    text_format = workbook.add_format({"num_format": "@"})
    worksheet = workbook.add_worksheet()
    worksheet.freeze_panes(1, 0)
    for row_index, row in enumerate(rows):
        if row_index >= MAX_WORKBOOK_ROWS:
            raise PPEError(f"{path} would have more than {MAX_WORKBOOK_ROWS:,} rows; write a .csv file instead.")
        for column_index, value in enumerate(row):
            if value is None or value == "":
                continue
            if isinstance(value, str):
                worksheet.write_string(row_index, column_index, _escape_text(value), text_format)
            else:
                worksheet.write_number(row_index, column_index, value)
    workbook.close()
    with atomic_write(path, "wb", private=True) as file:
        file.write(content.getbuffer())


def _escape_text(text: str) -> str:
    return _INVALID_XML_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)
