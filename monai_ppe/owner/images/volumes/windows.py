"""Intensity windows, and the syntax of `--window`."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

from monai_ppe.core.errors import PPEError

MAX_WINDOW_COUNT = 3


class Window(NamedTuple):
    """Maps `center - width / 2` to black and `center + width / 2` to white, linearly, in a volume's real units."""

    center: float
    width: float

    @classmethod
    def from_range(cls, low: float, high: float) -> Self:
        return cls((low + high) / 2, high - low)

    @property
    def low(self) -> float:
        return self.center - self.width / 2

    @property
    def high(self) -> float:
        return self.center + self.width / 2

    @property
    def is_valid(self) -> bool:
        return math.isfinite(self.center) and 0 < self.width < math.inf

    def __str__(self) -> str:
        """The text that `parse_windows` reads back."""
        return f"{self.center:.15g},{self.width:.15g}"


NAMED_WINDOWS = {
    "lung": Window(-600, 1500),
    "soft-tissue": Window(40, 400),
    "bone": Window(400, 1800),
    "brain": Window(40, 80),
}


def parse_windows(texts: Sequence[str]) -> tuple[Window, ...]:
    """Parse the values of `--window`.

    Args:
        texts: up to three of `CENTER,WIDTH`, `lung`, `soft-tissue`, `bone` and `brain`.

    Returns:
        The windows, in channel order.

    Raises:
        PPEError: if a value is malformed or repeated, or there are over three.
    """
    if len(texts) > MAX_WINDOW_COUNT:
        raise PPEError(f"--window is given {len(texts)} times; give at most {MAX_WINDOW_COUNT}, one for each channel.")
    windows = tuple(map(_parse_window, texts))
    if len(set(windows)) < len(windows):
        raise PPEError(f"--window repeats a window in {list(texts)}; give each one once.")
    return windows


def count_channels(windows: Sequence[Window]) -> int:
    """Return 1 or 3, as the ciphers require. With two windows, the third channel is black."""
    return 3 if len(windows) > 1 else 1


def _parse_window(text: str) -> Window:
    if named_window := NAMED_WINDOWS.get(str(text).strip().lower()):
        return named_window
    try:
        center, width = map(float, str(text).split(","))
    except ValueError:
        center = width = math.nan
    window = Window(center, width)
    if not window.is_valid:
        raise PPEError(
            f"--window is {text!r}; give CENTER,WIDTH with a positive width, such as 40,400, "
            f"or one of {', '.join(NAMED_WINDOWS)}."
        )
    return window
