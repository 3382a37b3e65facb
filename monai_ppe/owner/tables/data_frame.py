"""Read a pandas or Polars data frame as rows of text, without importing either library."""

import os
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Any, Protocol, runtime_checkable

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.tables.limits import MAX_CELL_COUNT
from monai_ppe.owner.tables.rows import TableRow, Worksheet

_HEADER_ROW_NUMBER = -1  # the other rows are numbered by position, as in `iloc`
_MISSING_VALUE_TEXTS = ("None", "nan", "NaN", "<NA>", "NaT")
_EMPTY_LIST_TEXT = "No Finding"


@runtime_checkable
class DataFrame(Protocol):
    """A pandas or Polars `DataFrame`."""

    @property
    def columns(self) -> Any: ...

    @property
    def dtypes(self) -> Any: ...

    @property
    def shape(self) -> tuple[int, int]: ...


def read_data_frame(frame: DataFrame, table_name: str) -> Worksheet:
    """Return the column names and the rows of `frame`. A named index comes first, and an unnamed one is omitted.

    Raises:
        PPEError: `frame` is of another type, or is too large. The message calls it `table_name`.
    """
    headings, dtypes, records = _unpack_frame(frame)
    if frame.shape[0] * frame.shape[1] > MAX_CELL_COUNT:
        raise PPEError(f"{table_name} has over {MAX_CELL_COUNT:,} cells; keep only the rows and columns you need.")
    float_types = [np.float32 if str(dtype).lower().startswith("float32") else np.float64 for dtype in dtypes]
    rows = [TableRow(_HEADER_ROW_NUMBER, [_format_value(heading) for heading in headings])]
    for position, values in enumerate(records):
        cells = list(map(_format_value, values, float_types, strict=True))
        if any(cells):
            rows.append(TableRow(position, cells))
    return Worksheet("", rows)


def _unpack_frame(frame: Any) -> tuple[Iterable[Any], Iterable[Any], Iterator[tuple[Any, ...]]]:
    """Return the column names, the column types and the rows."""
    if hasattr(frame, "itertuples"):
        if named_levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
            frame = frame.reset_index(named_levels)
        return frame.columns, frame.dtypes, frame.itertuples(index=False, name=None)
    if hasattr(frame, "iter_rows"):
        return frame.columns, frame.dtypes, frame.iter_rows()
    raise PPEError(f"--labels must be a path or a pandas or Polars DataFrame, not a {type(frame).__name__}.")


def _format_value(value: Any, float_type: type[np.floating] = np.float64) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return "|".join(map(_format_value, value)) if len(value) else _EMPTY_LIST_TEXT
    if str(value) in _MISSING_VALUE_TEXTS:
        return ""
    if isinstance(value, date):
        return value.isoformat()[:10]
    if isinstance(value, float | np.floating):
        return _format_float(float_type(value))
    return str(value)


def _format_float(value: np.floating) -> str:
    """One missing value turns a column of integers into floats. An integer that has lost digits gets an exponent."""
    if not value.is_integer():
        return str(value)
    return str(int(value)) if np.spacing(abs(value)) <= 1 else f"{value:.2E}"
