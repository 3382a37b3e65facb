"""Split the StudyDate or StudyTime range of a search into smaller ranges that cover it."""

import re
from collections.abc import Iterable
from datetime import date, time
from statistics import median_low

_DATE_RANGE = re.compile(r"(\d{8})?(-)?(\d{8})?")
_TIME_RANGE = re.compile(r"(\d{6})?-(\d{6})?|")
_DEFAULT_FIRST_DAY = date(1900, 1, 1).toordinal()
_DEFAULT_LAST_DAY = date(2200, 1, 1).toordinal()
_SECONDS_PER_DAY = 86_400


def split_date_range(date_range: str, known_dates: Iterable[str]) -> list[str]:
    """The days before the median of `known_dates`, that day, and those after. Empty if `date_range` is one day."""
    bounds = _DATE_RANGE.fullmatch(date_range)
    if bounds is None or (date_range and not bounds[2]):
        return []
    first, last = bounds[1] or "", bounds[3] or ""
    first_day = _parse_day(first) or _DEFAULT_FIRST_DAY
    last_day = _parse_day(last) or _DEFAULT_LAST_DAY
    if first_day >= last_day:
        return []
    known_days = [day for day in map(_parse_day, known_dates) if day and first_day <= day <= last_day]
    pivot = median_low(known_days) if known_days else (first_day + last_day) // 2
    ranges = [_format_day(pivot)]
    if pivot > first_day or not first:
        ranges.append(f"{first}-{_format_day(pivot - 1)}")
    if pivot < last_day or not last:
        ranges.append(f"{_format_day(pivot + 1)}-{last}")
    return ranges


def split_time_range(time_range: str, known_times: Iterable[str]) -> list[str]:
    """Two ranges, or none. They share their boundary, since a time may have a fraction of a second."""
    bounds = _TIME_RANGE.fullmatch(time_range)
    if bounds is None:
        return []
    first, last = bounds[1] or "", bounds[2] or ""
    first_second = _parse_second(first) or 0
    last_second = _parse_second(last) if last else _SECONDS_PER_DAY
    known_seconds = sorted({second for second in map(_parse_second, known_times) if second is not None})
    if last_second is None or len(known_seconds) == 1:
        return []
    middle = len(known_seconds) // 2
    lower, upper = known_seconds[middle - 1 : middle + 1] or (first_second, last_second)
    pivot = (lower + upper + 1) // 2
    if not first_second < pivot < last_second:
        return []
    boundary = time(pivot // 3600, pivot // 60 % 60, pivot % 60).strftime("%H%M%S")
    return [f"{first}-{boundary}", f"{boundary}-{last}"]


def _parse_day(text: str) -> int | None:
    try:
        return date.fromisoformat(text).toordinal()
    except ValueError:
        return None


def _format_day(day: int) -> str:
    return date.fromordinal(day).isoformat().replace("-", "")


def _parse_second(text: str) -> int | None:
    try:
        parsed = time.fromisoformat(text)
    except ValueError:
        return None
    return 3600 * parsed.hour + 60 * parsed.minute + parsed.second
