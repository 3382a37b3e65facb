"""A table as rows of text."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from monai_ppe.core.errors import PPEError, format_error


class TableRow(NamedTuple):
    """A non-empty row. `number` is one-based, as a spreadsheet displays it, or the position in a data frame."""

    number: int
    cells: list[str]


class TextTable(NamedTuple):
    """A text file with one delimiter. Rows are parsed lazily, so unused delimiters cost no memory."""

    path: Path
    text: str
    delimiter: str

    def iter_rows(self) -> Iterator[TableRow]:
        reader = csv.reader(io.StringIO(self.text, newline=""), delimiter=self.delimiter, skipinitialspace=True)
        try:
            for number, cells in enumerate(reader, 1):
                if any(cells):
                    yield TableRow(number, cells)
        except csv.Error as error:
            raise PPEError(
                f"Line {reader.line_num} of {self.path} cannot be read ({format_error(error)}); check its quotes."
            ) from None


class Worksheet(NamedTuple):
    name: str
    rows: list[TableRow]

    def iter_rows(self) -> Iterator[TableRow]:
        return iter(self.rows)


type Table = TextTable | Worksheet
