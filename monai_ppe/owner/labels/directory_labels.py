"""Infer splits, classes and patients from the directory tree."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple

from monai_ppe.core.class_names import normalize_class_name, normalize_text
from monai_ppe.owner.labels.assignment import (
    LabelAssignment,
    LabelFailure,
    SourceFile,
    SourceFiles,
    is_placeholder,
    parse_split_name,
)
from monai_ppe.owner.labels.patient_groups import find_placeholder_ids

# patient01, sub-12, DOE^JOHN, a long record number, a UID.
_PATIENT_NAME_PATTERN = re.compile(
    r"(patient|pat|pt|p|subject|subj|sub|case|mrn|id)[-_ ]?\d+.*|.*\^.*|\d{5,}|\d+(\.\d+){3,}"
)
# 20260105, 2026-01-05, or the three directories 2026/01/05.
_DATE_PATTERN = re.compile(r"(19|20)\d\d([-_./]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])")
_NON_CLASS_NAMES = {"unlabelled", "unlabeled", "unknown", "uncertain"}
_MAX_CLASS_DIRECTORIES = 4  # so few directories are classes or views, unless their names say otherwise


class DirectoryRole(StrEnum):
    """What the top-level directories represent."""

    CLASSES = "classes"
    PATIENTS = "patients"
    NONE = "none"


class _ParsedPath(NamedTuple):
    """The split that a path names, and its other directories."""

    split: str | None
    directories: tuple[str, ...]


class DirectoryTree:
    """The first directory that is not a split, and not common to all images, is a class or a patient.

    The directory under a class is the patient of a file whose header has no patient id. A level of directories that
    are all dates, with more directories below, is skipped.
    """

    def __init__(self, files: SourceFiles, classes: tuple[str, ...]) -> None:
        self._files = files
        self._declared_classes = {normalize_class_name(name) for name in classes}
        self._date_depths, other_depths = self._classify_depths()
        self._is_flat = not (self._date_depths or other_depths)
        self._wrapper_depth = self._count_wrapper_directories()

    def assign_labels(self, file: SourceFile, role: DirectoryRole) -> LabelAssignment:
        split, directories = self._parse_path(file)
        assignment = LabelAssignment(split=split)
        inner_directories = directories[self._wrapper_depth :]
        if role is DirectoryRole.PATIENTS and inner_directories and self._lacks_patient_id(file):
            return assignment._replace(patient=normalize_text(inner_directories[0]))
        if role is not DirectoryRole.CLASSES:
            return assignment

        label, patient = self._get_class_and_patient(file, directories)
        if self.has_patients_under_classes:
            assignment = assignment._replace(patient=patient)
        if not label or normalize_class_name(label) in _NON_CLASS_NAMES - self._declared_classes:
            return assignment.exclude(LabelFailure.NO_CLASS_DIRECTORY, "the file is in no class directory")
        return assignment._replace(labels=(normalize_text(label),))

    def infer_role(self) -> DirectoryRole:
        if self._is_flat:
            return DirectoryRole.NONE
        image_counts = Counter[str]()
        patients: dict[str, set[str]] = defaultdict(set)  # two ids per directory suffice
        for file, directories in self._iter_selected():
            if any(normalize_class_name(name) in self._declared_classes for name in directories):
                return DirectoryRole.CLASSES
            if len(directories) > self._wrapper_depth:
                top_name = normalize_class_name(directories[self._wrapper_depth])
                image_counts[top_name] += 1
                if not is_placeholder(file.identity.patient) and len(patients[top_name]) < 2:
                    patients[top_name].add(file.identity.patient)

        if all(_DATE_PATTERN.fullmatch(name) for name in image_counts):  # or there are no directories
            return DirectoryRole.NONE
        if all(_PATIENT_NAME_PATTERN.fullmatch(name) for name in image_counts):
            return DirectoryRole.PATIENTS
        if self._has_header_patient_ids:
            single_patient_count = sum(len(ids) == 1 for ids in patients.values())
            are_patients = 2 * single_patient_count > len(image_counts)
        else:
            are_patients = len(image_counts) > max(_MAX_CLASS_DIRECTORIES, 2 * statistics.median(image_counts.values()))
        return DirectoryRole.PATIENTS if are_patients else DirectoryRole.CLASSES

    @cached_property
    def has_patients_under_classes(self) -> bool:
        """Subdirectories are not patients if each class has only one, or the same few, such as `AP` and `PA`."""
        names: dict[str, set[str]] = defaultdict(set)
        for file, directories in self._iter_selected():
            label, patient = self._get_class_and_patient(file, directories)
            name = normalize_class_name(patient)
            if not name:
                continue
            names[normalize_class_name(label)].add(name)
            if (
                _PATIENT_NAME_PATTERN.fullmatch(name)
                or len(names[normalize_class_name(label)]) > _MAX_CLASS_DIRECTORIES
            ):
                return True
        has_one_per_class = all(len(child_names) == 1 for child_names in names.values())
        is_same_in_all_classes = len(names) > 1 and len({frozenset(child_names) for child_names in names.values()}) == 1
        return not (has_one_per_class or is_same_in_all_classes)

    @cached_property
    def _has_header_patient_ids(self) -> bool:
        """A single id shared by all files is an anonymizer's placeholder, whatever its value."""
        ids = set()
        for file, _ in self._iter_selected():
            if not is_placeholder(file.identity.patient):
                ids.add(file.identity.patient)
            if len(ids) > 1:
                return True
        return False

    @cached_property
    def _placeholder_ids(self) -> set[str]:
        return find_placeholder_ids(("", file.identity, file.relative_path) for file, _ in self._iter_selected())

    def _lacks_patient_id(self, file: SourceFile) -> bool:
        return is_placeholder(file.identity.patient) or file.identity.patient.casefold() in self._placeholder_ids

    def _get_class_and_patient(self, file: SourceFile, directories: tuple[str, ...]) -> tuple[str, str]:
        """Return the class directory, and its subdirectory unless the header has a patient id. Either may be empty."""
        class_depths = (
            depth for depth, name in enumerate(directories) if normalize_class_name(name) in self._declared_classes
        )
        label, patient, *_ = (*directories[next(class_depths, self._wrapper_depth) :], "", "")
        has_header_patient = self._has_header_patient_ids and not is_placeholder(file.identity.patient)
        return label, "" if has_header_patient else normalize_text(patient)

    def _count_wrapper_directories(self) -> int:
        """Count the leading directories that are common to all images and have a subdirectory."""
        common_prefix = None
        for _, directories in self._iter_selected():
            parents = directories[:-1]
            if common_prefix is None:
                common_prefix = parents
            while common_prefix != parents[: len(common_prefix)]:
                common_prefix = common_prefix[:-1]
            if not common_prefix:
                break
        return len(common_prefix or ())

    def _iter_selected(self) -> Iterator[tuple[SourceFile, tuple[str, ...]]]:
        for file in self._files():
            if file.is_selected:
                yield file, self._parse_path(file).directories

    def _parse_path(self, file: SourceFile) -> _ParsedPath:
        split, directories = _split_path(file.relative_path)
        if self._date_depths:
            directories = tuple(name for depth, name in enumerate(directories) if depth not in self._date_depths)
        return _ParsedPath(split, directories)

    def _classify_depths(self) -> tuple[set[int], set[int]]:
        """The depths at which every path has a date, and the others. One number that resembles a date is not enough."""
        date_depths: set[int] = set()
        other_depths: set[int] = set()
        paths = (_split_path(file.relative_path) for file in self._files() if file.is_selected)
        for path, _ in groupby(paths):
            depths = _find_date_indices(path.directories)
            date_depths |= depths
            other_depths |= set(range(len(path.directories))) - depths
        return date_depths - other_depths, other_depths


@lru_cache(maxsize=256)
def _find_date_indices(directories: tuple[str, ...]) -> frozenset[int]:
    """The depths of the directories that spell a date and have another directory below them."""
    depths: set[int] = set()
    for length in (1, 3):
        for start in range(len(directories) - length):
            if _DATE_PATTERN.fullmatch("/".join(directories[start : start + length])):
                depths.update(range(start, start + length))
    return frozenset(depths)


def _split_path(relative_path: str) -> _ParsedPath:
    return _split_directory(relative_path.rpartition("/")[0])


@lru_cache(maxsize=256)
def _split_directory(directory: str) -> _ParsedPath:
    names = directory.split("/") if directory else []
    splits = [split for name in names if (split := parse_split_name(name))]
    others = [name for name in names if not parse_split_name(name)]
    if others and others[-1].lower() == "images":  # it only holds the files
        others.pop()
    return _ParsedPath(splits[0] if splits else None, tuple(others))
