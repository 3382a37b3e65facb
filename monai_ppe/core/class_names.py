"""Normalize user-supplied names, escape them for CSV, and identify the positive class."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from monai_ppe.core.errors import PPEError

_INTEGER_AS_DECIMAL = re.compile(r"(-?\d+)[.,]0+")


def normalize_text(text: str) -> str:
    """Normalize accents and whitespace, and remove invisible characters."""
    if text.isascii() and text.isprintable():  # the usual case, and ten times as fast
        return " ".join(text.split())
    visible = (char for char in " ".join(text.split()) if unicodedata.category(char) not in ("Cc", "Cf"))
    return unicodedata.normalize("NFC", "".join(visible)).strip()


@lru_cache(maxsize=1024)
def normalize_class_name(name: str) -> str:
    """Return a comparison key that ignores case, extra whitespace, a final period, and the `.0` of `1.0`."""
    key = unicodedata.normalize("NFKC", normalize_text(name)).casefold().rstrip(".")
    integer_match = _INTEGER_AS_DECIMAL.fullmatch(key)
    return integer_match[1] if integer_match else key


def escape_csv_formula(cell: object) -> object:
    """Escape a cell that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "@", "-")) else cell


# Words for the absence of disease, and their negations: `normal`, `no finding`, `non-covid`, `covid negative`.
_NEGATIVE_CLASS_PATTERN = re.compile(
    r"normal|healthy|clear|benign|control|controls|negative|neg|absent|unremarkable|none|no|false|0|"
    r"gesund|unauffällig|negativ|sain|négatif|sano|negativo|"
    r"(no|non|not|without)[-_ ].+|(?!gram).+[-_ ](negative|neg|free|absent)"
)


def find_positive_class(classes: Sequence[str], requested_name: str | None = None) -> str | None:
    """Return the class `requested_name`, or else the disease class of a pair such as covid and normal.

    Returns None if the names do not identify one. `classes` must be the owner's names, not an export's indices.
    """
    keys = [normalize_class_name(name) for name in classes]
    if requested_name is not None:
        if normalize_class_name(requested_name) not in keys:
            raise PPEError(
                f"The positive class {requested_name!r} is not among the classes {list(classes)}; name one of them."
            )
        return classes[keys.index(normalize_class_name(requested_name))]
    if len(classes) != 2:
        return None

    def is_negative(key: str, other_key: str) -> bool:
        return bool(_NEGATIVE_CLASS_PATTERN.fullmatch(key)) or key in (
            f"no{other_key}",
            f"non{other_key}",
            f"not{other_key}",
        )

    is_first_negative = is_negative(keys[0], keys[1])
    is_second_negative = is_negative(keys[1], keys[0])
    if is_first_negative == is_second_negative:
        return None
    return classes[1] if is_first_negative else classes[0]
