"""Match the rows of a label table to files: by name, UID, accession number, or patient and date.

The table is held in memory, and the files are streamed. An ambiguous row labels nothing.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.labels.assignment import LabelAssignment, LabelFailure, SourceFile, SourceFiles, is_placeholder
from monai_ppe.owner.labels.columns import ColumnRole
from monai_ppe.owner.labels.dates import parse_dates
from monai_ppe.owner.labels.label_table import LabelRow, LabelTable, check_not_rounded
from monai_ppe.owner.labels.options import LabelOptions
from monai_ppe.owner.labels.paths import MatchScore, PathIndex, normalize_path

_FILE_NAME_ROLES = (ColumnRole.FILE, ColumnRole.ID)
_HEADER_MATCH_SCORE = MatchScore(common_part_count=10**9)  # higher than any path's
_MAX_ROWS_IN_WARNING = 5
_NO_ROW = LabelAssignment().exclude(LabelFailure.NO_ROW, "the file has no row in the table")


class MatchKey(NamedTuple):
    """The value by which a row identifies images. For a date, it is the patient id, a space and the date."""

    role: ColumnRole
    value: str


class MatchTarget(NamedTuple):
    """An entity that a key may refer to: a file, a study, or a patient's order."""

    patient: str
    detail: str


class UnmatchedRow(NamedTuple):
    number: int
    text: str


@dataclass(slots=True)
class _BestMatch:
    """The targets with the highest score for a key."""

    score: MatchScore
    targets: set[MatchTarget]


class Matcher:
    """Scans all files on construction, and then looks up the table's labels for one file at a time."""

    def __init__(self, table: LabelTable, files: SourceFiles, options: LabelOptions, source_name: str) -> None:
        self._table = table
        self._options = options
        self._rows_by_key = _index_rows(table, _select_key_roles(table, files), options)
        self._key_roles = {key.role for key in self._rows_by_key}
        file_names = (key.value for key in self._rows_by_key if key.role is ColumnRole.FILE)
        self._path_index = PathIndex(file_names, source_name)
        self._best_matches: dict[MatchKey, _BestMatch] = {}
        if self._path_index.has_directories:
            for file in files():
                for path in _list_paths(file):
                    self._path_index.detect_source_prefix(path)
        for file in files():
            self._record_matches(file)
        self._checks_patients = self._uses_header_patient_ids()
        matched_row_numbers = {row.number for key in self._best_matches for row in self._rows_by_key[key]}
        self.unmatched_rows = [
            UnmatchedRow(row.number, self._format_row_key(row))
            for row in table.rows
            if row.number not in matched_row_numbers
        ]
        self._stripped_zeros_example = self._find_stripped_zeros(files) if self.unmatched_rows else None
        if not self._best_matches:
            raise self._build_no_match_error()

    @property
    def warnings(self) -> list[str]:
        if not self.unmatched_rows:
            return self._table.warnings
        examples = ", ".join(f"{row.number} ({row.text!r})" for row in self.unmatched_rows[:_MAX_ROWS_IN_WARNING])
        hint = self._format_leading_zeros_hint()
        warning = f"Rows of the table that match no image: {len(self.unmatched_rows)}, first {examples}.{hint}"
        return [*self._table.warnings, warning]

    def assign_labels(self, file: SourceFile) -> LabelAssignment:
        matching_rows: list[LabelRow] = []
        exclusion = _NO_ROW
        for key, score, target in self._iter_matches(file):
            best_match = self._best_matches.get(key)
            if best_match is None or score < best_match.score:
                continue
            for row in self._rows_by_key[key]:
                if conflict := self._find_conflict(row, key, target, best_match.targets):
                    exclusion = conflict
                else:
                    matching_rows.append(row)
        return self._merge_rows(matching_rows) if matching_rows else exclusion

    def _iter_matches(self, file: SourceFile) -> Iterator[tuple[MatchKey, MatchScore, MatchTarget]]:
        """Yield the keys in the table that match `file`."""
        for path in _list_paths(file):
            for name, score in self._path_index.find_matches(path):
                yield MatchKey(ColumnRole.FILE, name), score, MatchTarget("", path)
        if self._key_roles == {ColumnRole.FILE} and (ColumnRole.FILE, file.identity.uid) not in self._rows_by_key:
            return  # the usual case, in which the table has only file names
        for key, target in _iter_header_keys(file.identity, self._key_roles):
            if key in self._rows_by_key:
                yield key, _HEADER_MATCH_SCORE, target

    def _record_matches(self, file: SourceFile) -> None:
        for key, score, target in self._iter_matches(file):
            best_match = self._best_matches.get(key)
            if best_match is None or score > best_match.score:
                self._best_matches[key] = _BestMatch(score, {target})
            elif score == best_match.score:
                best_match.targets.add(target)

    def _find_stripped_zeros(self, files: SourceFiles) -> tuple[str, str] | None:
        """Return an id of the table, and the id of a header that differs from it only by leading zeros."""
        example = None
        for file in files():
            for key, _ in _iter_header_keys(file.identity, self._key_roles):
                stripped_key = MatchKey(key.role, key.value.lstrip("0"))
                if key not in self._rows_by_key and stripped_key in self._rows_by_key:
                    example = (stripped_key.value.split()[0], key.value.split()[0])
        return example

    def _uses_header_patient_ids(self) -> bool:
        """Whether the table's patient ids are those of the DICOM headers, rather than pseudonyms."""
        agreements = [
            any(is_same_patient(row.assignment.patient, target.patient) for target in best_match.targets)
            for key, best_match in self._best_matches.items()
            if key.role is not ColumnRole.FILE
            for row in self._rows_by_key[key]
            if row.assignment.patient
        ]
        return 2 * sum(agreements) >= len(agreements)

    def _find_conflict(
        self, row: LabelRow, key: MatchKey, target: MatchTarget, candidates: set[MatchTarget]
    ) -> LabelAssignment | None:
        """Return an exclusion if `row` matches `target` but is ambiguous or names another patient."""
        if key.role is not ColumnRole.FILE and self._checks_patients and row.assignment.patient and target.patient:
            if not is_same_patient(row.assignment.patient, target.patient):
                problem = f"row {row.number} gives its {key.role} to the patient {row.assignment.patient!r}"
                return LabelAssignment().exclude(LabelFailure.OTHER_PATIENT, problem)
            candidates = {candidate for candidate in candidates if candidate.patient == target.patient}
        if len(candidates) == 1:
            return None
        prefix = f"row {row.number}, {self._format_row_key(row)!r}, fits"
        if key.role is ColumnRole.FILE:
            return LabelAssignment().exclude(
                LabelFailure.SEVERAL_FILES, f"{prefix} several files; give more of its path"
            )
        if key.role is not ColumnRole.DATE:
            return LabelAssignment().exclude(LabelFailure.SEVERAL_PATIENTS, f"{prefix} the images of several patients")
        return LabelAssignment().exclude(
            LabelFailure.SEVERAL_STUDIES, f"{prefix} several studies on that day; give its accession number"
        )

    def _merge_rows(self, rows: list[LabelRow]) -> LabelAssignment:
        """Rows for one file must agree, except that multi-label findings are combined."""
        rows.sort(key=attrgetter("number"))
        merged = rows[0].assignment
        for row in rows[1:]:
            combined = merged.merge(row.assignment, self._options.is_multi_label)
            if combined is None:
                return LabelAssignment().exclude(
                    LabelFailure.ROWS_DISAGREE, f"rows {rows[0].number} and {row.number} disagree about it"
                )
            merged = combined
        return merged

    def _format_row_key(self, row: LabelRow) -> str:
        cells = dict(zip(self._table.key_columns, row.keys))
        role = next(role for role, cell in cells.items() if cell)
        return f"{row.assignment.patient} on {cells[role]}" if role is ColumnRole.DATE else cells[role]

    def _format_leading_zeros_hint(self) -> str:
        if self._stripped_zeros_example is None:
            return ""
        table_id, header_id = self._stripped_zeros_example
        return (
            f" The table has {table_id} where the images have {header_id}: save that column as text, to keep its zeros."
        )

    def _build_no_match_error(self) -> PPEError:
        example = f"such as {self._format_row_key(self._table.rows[0])!r}" if self._table.rows else "it has none"
        remedy = self._format_leading_zeros_hint() or " Check the source, or give --file-column or --accession-column."
        return PPEError(f"No row of {self._table.name} ({example}) matches an image.{remedy}")


def is_same_patient(table_id: str, header_id: str) -> bool:
    """A spreadsheet may have dropped leading zeros."""
    return table_id.casefold().lstrip("0") == header_id.casefold().lstrip("0")


def _list_paths(file: SourceFile) -> list[str]:
    """Return the paths by which a row may name `file`."""
    paths = [file.relative_path]
    while file.is_in_series and "/" in paths[-1]:
        paths.append(paths[-1].rpartition("/")[0])
    return paths


def _iter_header_keys(identity: Identity, roles: Collection[ColumnRole]) -> Iterator[tuple[MatchKey, MatchTarget]]:
    """Yield each key of `roles` that identifies a DICOM file. Copies of an image share its UID, so are one target."""
    patient = "" if is_placeholder(identity.patient) else identity.patient.casefold()
    values = {
        ColumnRole.FILE: identity.uid,
        ColumnRole.SERIES: identity.series,
        ColumnRole.STUDY: identity.study,
        ColumnRole.ACCESSION: identity.accession.casefold(),
        ColumnRole.PATIENT: patient,
    }
    for role, value in values.items():
        if value and role in roles:
            yield MatchKey(role, value), MatchTarget(patient, identity.issuer)
    if patient and identity.study_date and ColumnRole.DATE in roles:
        day = identity.study_date.replace(".", "").replace("-", "")
        yield MatchKey(ColumnRole.DATE, f"{patient} {day}"), MatchTarget(patient, identity.study or identity.uid)


def _select_key_roles(table: LabelTable, files: SourceFiles) -> list[ColumnRole]:
    """A file column is the only key if present. Other columns are keys if the headers have that attribute."""
    if ColumnRole.FILE in table.key_columns:
        return [ColumnRole.FILE]
    header_roles = {key.role for file in files() for key, _ in _iter_header_keys(file.identity, table.key_columns)}
    key_roles = [role for role in table.key_columns if role in header_roles]
    if key_roles or ColumnRole.ID in table.key_columns:
        return key_roles or [ColumnRole.ID]
    role = table.key_columns[0]
    field = "patient and date" if role is ColumnRole.DATE else role
    raise PPEError(f"{table.name} names images by {field}, and no image has one; add a column of file names.")


def _index_rows(
    table: LabelTable, key_roles: list[ColumnRole], options: LabelOptions
) -> dict[MatchKey, list[LabelRow]]:
    """Index each row by its most specific non-empty key."""
    keyed_rows = []
    for row in table.rows:
        filled = ((role, cell) for role, cell in zip(table.key_columns, row.keys) if cell and role in key_roles)
        if first := next(filled, None):
            keyed_rows.append((row, *first))

    row_number_by_date = {cell: row.number for row, role, cell in reversed(keyed_rows) if role is ColumnRole.DATE}
    in_row_order = dict(sorted(row_number_by_date.items(), key=lambda pair: pair[1]))
    dates = parse_dates(in_row_order, options.date_order, table.name)
    rows = defaultdict(list)
    for row, role, cell in keyed_rows:
        check_not_rounded(cell, role, row.number, table.name)
        if role in _FILE_NAME_ROLES:
            key = MatchKey(ColumnRole.FILE, normalize_path(cell))
        elif role is ColumnRole.DATE:
            key = MatchKey(role, f"{row.assignment.patient.casefold()} {dates[cell]}")
        else:
            key = MatchKey(role, cell.casefold())
        rows[key].append(row)
    return dict(rows)
