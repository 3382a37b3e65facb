"""Select images by their DICOM headers: `--where TAG=A,B` and `--where TAG!=A`."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from monai_ppe.core.class_names import normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import FileStatus, Problem

_CONDITION = re.compile(r"\s*(?P<keyword>[\w ]+?)\s*(?P<operator>!=|=)(?P<values>[^=].*|)")
_NUMBER_TYPES = ("DS", "IS", "US", "SS", "UL", "SL", "UV", "SV", "FL", "FD", "US or SS")
_TEXT_TYPES = ("AE", "AS", "CS", "DA", "DT", "LO", "LT", "PN", "SH", "ST", "TM", "UC", "UI", "UR", "UT")
_EXPLICIT_UID_KEYWORDS = ("SOPClassUID", "SeriesInstanceUID", "SOPInstanceUID")

type Tags = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Condition:
    """Matches if any value of the tag is one of `values`; if `negated`, if none is. A missing tag has the value ""."""

    text: str
    keyword: str
    values: frozenset[str]
    negated: bool
    numeric: bool

    @classmethod
    def parse(cls, text: str) -> Self:
        from pydicom.datadict import dictionary_VR

        parts = _CONDITION.fullmatch(text)
        if parts is None:
            raise PPEError(f"--where takes TAG=A,B or TAG!=A, such as Modality=CR,DX; it cannot read {text!r}.")
        keyword = resolve_keyword(parts["keyword"])
        value_type = dictionary_VR(keyword)
        if value_type not in _NUMBER_TYPES + _TEXT_TYPES:
            raise PPEError(f"{keyword} holds neither text nor a number, so --where cannot test it; choose another tag.")
        numeric = value_type in _NUMBER_TYPES
        values = frozenset(_normalize_value(value, numeric) for value in parts["values"].split(","))
        return cls(text, keyword, values, parts["operator"] == "!=", numeric)

    def matches(self, actual_values: Sequence[str]) -> bool:
        has_match = any(_normalize_value(value, self.numeric) in self.values for value in actual_values or [""])
        return has_match != self.negated


@dataclass(frozen=True)
class TagFilter:
    """An image is selected if it matches every condition."""

    conditions: tuple[Condition, ...] = ()

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        return cls(tuple(Condition.parse(text) for text in texts))

    @property
    def keywords(self) -> frozenset[str]:
        return frozenset(condition.keyword for condition in self.conditions)

    @property
    def requests_raw_images(self) -> bool:
        """Whether a FOR PROCESSING image that matches these conditions was asked for explicitly."""
        return any(
            condition.keyword == "PresentationIntentType"
            or (condition.keyword in _EXPLICIT_UID_KEYWORDS and not condition.negated)
            for condition in self.conditions
        )

    @property
    def requests_localizers(self) -> bool:
        """Whether a condition asks for `ImageType=LOCALIZER`."""
        return any(
            condition.keyword == "ImageType"
            and not condition.negated
            and "LOCALIZER" in map(str.upper, condition.values)
            for condition in self.conditions
        )

    def find_mismatch(self, tags: Tags) -> Problem | None:
        """Why an image with these tags is excluded, or None if it is selected."""
        for condition in self.conditions:
            actual_values = tags.get(condition.keyword, ())
            if not condition.matches(actual_values):
                cause = f"left out by --where {condition.text}"
                actual_text = "\\".join(actual_values) or "empty"
                return Problem(FileStatus.SKIPPED, cause, f"{cause}, as its {condition.keyword} is {actual_text}")
        return None


def resolve_keyword(text: str, origin: str = "--where") -> str:
    """The DICOM keyword that `text` names, ignoring case. `origin` is the option or URL, for the error."""
    from pydicom.datadict import keyword_dict

    keywords = {keyword.lower(): keyword for keyword in keyword_dict if keyword}
    normalized = re.sub("[ _]", "", text).lower()
    if normalized in keywords:
        return keywords[normalized]
    nearest = difflib.get_close_matches(normalized, keywords, n=1)
    remedy = f"did you mean {keywords[nearest[0]]}?" if nearest else "use one such as Modality or ViewPosition."
    raise PPEError(f"{origin} names {text!r}, which is not a DICOM keyword; {remedy}")


def _normalize_value(value: str, numeric: bool) -> str:
    """Ignore case and extra whitespace, and in a numeric tag the notation, such as `1.0` for `1`."""
    text = normalize_text(value).casefold()
    if numeric and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text):
        return repr(float(text))
    return text
