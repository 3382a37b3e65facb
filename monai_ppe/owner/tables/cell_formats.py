"""Cell formats that change how a worksheet's values read. Row and column indices are zero-based."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

type CellRange = tuple[tuple[int, int], tuple[int, int]]  # the row and column of its first cell, and of its last


class ZeroPaddedCell(NamedTuple):
    """A numeric cell that is displayed with leading zeros."""

    row: int
    column: int
    digit_count: int


class FormatReader(Protocol):
    """Reads the cell formats of one workbook. `worksheet` is a non-empty `CalamineSheet` of that workbook."""

    def find_zero_padded_cells(self, worksheet: Any) -> Iterable[ZeroPaddedCell]: ...

    def get_merged_ranges(self, worksheet: Any) -> Iterable[CellRange]: ...


def is_zero_padded_format(number_format: str | None) -> bool:
    """Whether `number_format` is 00, 000 or a longer run of zeros."""
    return number_format is not None and len(number_format) > 1 and set(number_format) == {"0"}
