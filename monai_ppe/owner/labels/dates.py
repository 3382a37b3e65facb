"""Parse a column of dates. The order of day and month is inferred from the whole column, never guessed."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, timedelta

from monai_ppe.core.errors import PPEError

DATE_ORDERS = ("dmy", "mdy", "ymd")

_MONTH_PATTERNS = (
    "jan|jän|ene",
    "feb|fév|fev",
    "mar|mär|mrz",
    "apr|avr|abr",
    "may|mai",
    "jun|juin",
    "jul|juil",
    "aug|aoû|aou|ago",
    "sep",
    "oct|okt",
    "nov",
    "dec|dez|déc|dic",
)
_TIME = re.compile(r"[ t,]+\d{1,2}:\d\d.*")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\b")
_DICOM_DATE = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[ t]?\d{4,6}(?:\.\d+)?)?")
_SERIAL_NUMBER = re.compile(r"([2-6]\d{4})(?:[.,]\d+)?")  # a spreadsheet's count of days, from 1954 to 2091
_SERIAL_EPOCH = date(1899, 12, 30)


def parse_dates(row_number_by_text: Mapping[str, int], order: str | None, table_name: str) -> dict[str, str]:
    """Map each text to a DICOM date, YYYYMMDD. The row numbers and `table_name` are used in error messages."""
    possible_orders = [order] if order else list(DATE_ORDERS)
    dates_by_text = {}
    for text, row_number in row_number_by_text.items():
        error_prefix = f"Row {row_number} of {table_name} has the date {text!r}"
        dates_by_order = {name: parsed for name in DATE_ORDERS if (parsed := _parse_date(text, name))}
        if not dates_by_order:
            raise PPEError(f"{error_prefix}, which is not a valid date; write it as 2026-01-31.")
        possible_orders = [name for name in possible_orders if name in dates_by_order]
        if not possible_orders:
            constraint = f"--date-order {order}" if order else "the dates above it"
            raise PPEError(
                f"{error_prefix}, whose order of day and month does not fit {constraint}; "
                "write every date as 2026-01-31."
            )
        dates_by_text[text] = dates_by_order
    for text, row_number in row_number_by_text.items():
        possible_dates = sorted({dates_by_text[text][name].isoformat() for name in possible_orders})
        if len(possible_dates) > 1:
            raise PPEError(
                f"Row {row_number} of {table_name} has the date {text!r}, which could be "
                f"{' or '.join(possible_dates)}, and no other row resolves it; "
                f"add --date-order {' or '.join(possible_orders)}."
            )
    return {text: f"{dates[possible_orders[0]]:%Y%m%d}" for text, dates in dates_by_text.items()}


def _parse_date(text: str, order: str) -> date | None:
    """Return None if `text` is not a date in this `order`. An unambiguous format ignores `order`."""
    text = _WEEKDAY.sub("", _TIME.sub("", text.casefold())).strip(" ,")
    if serial := _SERIAL_NUMBER.fullmatch(text):
        return _SERIAL_EPOCH + timedelta(days=int(serial[1]))
    if compact := _DICOM_DATE.fullmatch(text):
        return _build_date(*compact.groups())
    parts = re.findall(r"\d+|[^\W\d_]{3,}", text)
    if len(parts) != 3:
        return None
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif not parts[0].isdigit():
        order = "mdy"
    elif not parts[1].isdigit():
        order = "dmy"
    fields = dict(zip(order, parts))
    return _build_date(fields["y"], fields["m"], fields["d"])


def _build_date(year: str, month: str, day: str) -> date | None:
    if len(year) not in (2, 4) or len(day) > 2:
        return None
    for month_number, spellings in enumerate(_MONTH_PATTERNS, 1):
        if re.match(spellings, month):
            month = str(month_number)
    with suppress(ValueError):
        century = 0 if len(year) == 4 else 1900 if int(year) >= 70 else 2000
        return date(century + int(year), int(month), int(day))
    return None
