"""Size limits for tables."""

from pathlib import Path

from monai_ppe.core.errors import PPEError

MAX_TABLE_BYTES = 200_000_000  # of a text file, or of a decompressed workbook
MAX_CELL_COUNT = 30_000_000


def check_byte_count(path: Path, byte_count: int) -> None:
    if byte_count > MAX_TABLE_BYTES:
        raise PPEError(
            f"{path} holds more than {MAX_TABLE_BYTES // 10**6} MB; keep only the rows and columns you need."
        )


def check_extent(path: Path, row_count: int, column_count: int) -> None:
    """calamine allocates every cell up to the last non-empty one, and aborts the process if memory runs out."""
    if row_count * column_count <= MAX_CELL_COUNT:
        return
    raise PPEError(
        f"{path} is filled as far as column {_format_column_letters(column_count)} and row {row_count}, which is over "
        f"{MAX_CELL_COUNT:,} cells; delete any stray cell, or copy its rows to a new file."
    )


def _format_column_letters(column_number: int) -> str:
    """1 is A, and 27 is AA."""
    letters = ""
    while column_number:
        column_number, letter_index = divmod(column_number - 1, 26)
        letters = chr(ord("A") + letter_index) + letters
    return letters
