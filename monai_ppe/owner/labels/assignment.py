"""A source file, and the labels that a table or a directory tree assigns to it."""

from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.owner.common.dicom_identifiers import Identity

_SPLIT_SPELLINGS = {
    "training": ("train", "training"),
    "validation": ("val", "valid", "validate", "validation", "dev"),
    "test": ("test", "testing"),
}
_PLACEHOLDERS = ("", "anon", "anonymous", "anonymized", "anonymised", "unknown", "none", "na", "n/a", "null", "-", "?")


class SourceFile(NamedTuple):
    """`relative_path` is the path under the source, with `/` between directories.

    A file that is not `is_selected`, because it is unreadable or filtered out, gets no label. A table row can still
    match it, so that the row is not assigned to another file.
    """

    relative_path: str
    identity: Identity = Identity()
    is_selected: bool = True
    is_in_series: bool = False  # a table row may then name one of its directories


# Returns a new iterator on each call, so that the files are never all in memory.
type SourceFiles = Callable[[], Iterable[SourceFile]]


class LabelFailure(Enum):
    """Why a file has no label, as a description and a remedy."""

    NO_ROW = ("no row in the table", "Add rows for them, if they belong in the export.")
    NO_LABEL = ("an empty or uncertain label", "Fill in their labels.")
    NO_CLASS_DIRECTORY = ("in no class directory", "Move them into the directory of their class.")
    NOT_LISTED = ("a label that is not in --classes", "Correct the label, or add it to --classes.")
    ROWS_DISAGREE = ("rows that disagree", "Keep one row for each.")
    SERIES_DISAGREES = (
        "a series whose files have different labels",
        "Give each series one label, patient and split, or add --slice all to export its slices as separate images.",
    )
    SEVERAL_FILES = ("a row that fits several files", "Give more of each path in the table.")
    SEVERAL_STUDIES = ("two studies of a patient on one day", "Add their accession numbers to the table.")
    SEVERAL_PATIENTS = ("an id that several patients share", "Add a column of patient ids or Study Instance UIDs.")
    OTHER_PATIENT = ("a row that names another patient", "Correct the patient id, in the table or in the PACS.")

    def __init__(self, description: str, remedy: str) -> None:
        self.description = description
        self.remedy = remedy

    @property
    def keeps_earlier_label(self) -> bool:
        """Whether the table has no unambiguous row for the file, so that its previously exported label stays valid."""
        return self in (
            LabelFailure.NO_ROW,
            LabelFailure.SEVERAL_FILES,
            LabelFailure.SEVERAL_STUDIES,
            LabelFailure.SEVERAL_PATIENTS,
        )


class LabelAssignment(NamedTuple):
    """`labels` is None if the export is unlabeled, and empty for an image with no findings.

    If `cause` is set, the file is excluded, and `problem` gives the details for that file.
    """

    labels: tuple[str, ...] | None = None
    patient: str = ""
    split: str | None = None
    problem: str | None = None
    cause: LabelFailure | None = None

    def exclude(self, cause: LabelFailure, problem: str) -> LabelAssignment:
        return self._replace(labels=None, cause=cause, problem=problem)

    def merge(self, other: LabelAssignment, is_multi_label: bool) -> LabelAssignment | None:
        """Return None if the two disagree. Multi-label findings are combined."""
        if (self.patient, self.split) != (other.patient, other.split):
            return None
        if self._get_class_keys() == other._get_class_keys():
            return self
        if not is_multi_label or self.labels is None or other.labels is None:
            return None
        return self._replace(labels=tuple(dict.fromkeys(self.labels + other.labels)))

    def _get_class_keys(self) -> set[str] | None:
        return None if self.labels is None else {normalize_class_name(name) for name in self.labels}


def parse_split_name(text: str) -> str | None:
    key = normalize_class_name(text)
    return next((split for split, spellings in _SPLIT_SPELLINGS.items() if key in spellings), None)


@lru_cache(maxsize=16)  # several steps test one file's id in turn
def is_placeholder(patient: str | None) -> bool:
    """Whether `patient` is a placeholder that an anonymizer writes instead of an id."""
    key = normalize_class_name(patient or "")
    return key in _PLACEHOLDERS or set(key) == {"x"}
