"""Find the header row of a label table, and the role of each column."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path

from monai_ppe.core.class_names import normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.labels.options import LabelOptions
from monai_ppe.owner.tables import Table, TableRow, Worksheet, read_data_frame, read_tables

MAX_HEADER_SEARCH_ROWS = 50


class ColumnRole(StrEnum):
    """The meaning of a column. Values appear in error messages."""

    FILE = "file"
    SERIES = "Series Instance UID"
    STUDY = "Study Instance UID"
    ACCESSION = "accession number"
    DATE = "date"
    ID = "id"  # a fallback for file names, because a RIS uses this heading for its own row numbers
    PATIENT = "patient"
    SPLIT = "split"
    LABEL = "label"


# Headings without case, accents or punctuation. If a table has several for one role, the first listed wins.
_SPELLINGS = {
    ColumnRole.FILE: "path filepath imagepath relativepath file filename imagefile imagename image imageindex "
    "sopinstanceuid sopuid instanceuid 00080018 imageid fileid datei dateiname fichier archivo",
    ColumnRole.SERIES: "seriesinstanceuid seriesuid seriesiuid seriesinstanceid 0020000e",
    ColumnRole.STUDY: "studyinstanceuid studyuid studyiuid studyinstanceid suid 0020000d",
    ColumnRole.ACCESSION: "accessionnumber accession accessionno accessionnr accessionnum accessionid accnumber accno "
    "accnr accnum accn acc 00080050 zugangsnummer auftragsnummer numerodaccession numerodeacceso",
    ColumnRole.DATE: "studydate studydatetime examdate examdatetime examinationdate dateofstudy dateofexam "
    "dateofexamination acquisitiondate scandate imagingdate proceduredate performeddate dateofservice servicedate "
    "00080020 untersuchungsdatum dateexamen datedexamen fechadelestudio date datetime datum fecha",
    ColumnRole.ID: "uid id",
    ColumnRole.PATIENT: "patientid patient patid pid patientnumber patientno patientnr mrn medicalrecordnumber "
    "patientmrn hospitalnumber subjectid subject 00100020 patientenid paciente",
    ColumnRole.SPLIT: "split set subset partition",
    ColumnRole.LABEL: "label labels class classname category finding findings findinglabel findinglabels diagnosis "
    "target befund diagnose diagnostic diagnostico",
}
_HEADINGS = {role: spellings.split() for role, spellings in _SPELLINGS.items()}

# The roles that identify a row's images, most specific first. A date is a key only together with a patient.
KEY_ROLES = (ColumnRole.FILE, ColumnRole.SERIES, ColumnRole.STUDY, ColumnRole.ACCESSION, ColumnRole.DATE, ColumnRole.ID)


@dataclass(frozen=True)
class ColumnLayout:
    """A table, its header row, and the index of each recognized column."""

    table: Table
    header: TableRow
    column_indices: dict[ColumnRole, int]
    label_indices: list[int]

    @property
    def task_name(self) -> str:
        """The heading of the one label column, or "" if it is a generic heading such as `label`."""
        heading = self.header.cells[self.label_indices[0]] if len(self.label_indices) == 1 else ""
        return "" if normalize_heading(heading) in _HEADINGS[ColumnRole.LABEL] else heading


def find_columns(options: LabelOptions) -> ColumnLayout:
    table, header = _select_table(options)
    header = header._replace(cells=[normalize_text(cell) for cell in header.cells])
    heading_counts = Counter(normalize_heading(cell) for cell in header.cells)
    requested = _get_requested_headings(options)
    column_indices = {role: _find_column_index(header, name, options) for role, name in requested.items()}
    label_indices = [_find_column_index(header, name, options) for name in options.label_columns]
    for role, headings in _HEADINGS.items():
        heading = next((heading for heading in headings if heading in heading_counts), None)
        if role is ColumnRole.LABEL or role in requested or heading is None:
            continue
        has_better_key = role in KEY_ROLES and any(key in column_indices for key in KEY_ROLES)
        if has_better_key and heading_counts[heading] > 1:  # such as two columns called Date, beside one of files
            continue
        index = _find_column_index(header, heading, options)
        if index not in label_indices and (role is ColumnRole.PATIENT or index not in column_indices.values()):
            column_indices[role] = index
    label_indices = label_indices or _infer_label_columns(header, column_indices, options)

    # A key column that the user specifies is the only key.
    for key_role in (ColumnRole.FILE, ColumnRole.ACCESSION):
        if key_role in requested:
            other_key_roles = set(KEY_ROLES) - requested.keys()
            column_indices = {role: index for role, index in column_indices.items() if role not in other_key_roles}
    if ColumnRole.DATE in requested and ColumnRole.PATIENT not in column_indices:
        raise PPEError(f"{options.table_name} has dates and no column of patient ids; give --patient-column.")
    return ColumnLayout(table, header, column_indices, label_indices)


def normalize_heading(heading: str) -> str:
    """`Study Date (DD/MM/YYYY)` is `studydate`, and `(0020,000D)` is `0020000d`."""
    heading = re.sub(r"(?<=\w)\s*[(\[][^)\]]*[)\]]\W*$", "", heading)
    return _keep_alphanumerics(heading)


def _keep_alphanumerics(text: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFKD", text).casefold() if char.isalnum())


def _get_requested_headings(options: LabelOptions) -> dict[ColumnRole, str]:
    requested = {
        ColumnRole.FILE: options.file_column,
        ColumnRole.ACCESSION: options.accession_column,
        ColumnRole.DATE: options.date_column,
        ColumnRole.PATIENT: options.patient_column,
        ColumnRole.SPLIT: options.split_column,
    }
    return {role: name for role, name in requested.items() if name}


def _select_table(options: LabelOptions) -> tuple[Table, TableRow]:
    assert options.labels is not None
    if isinstance(options.labels, Path):
        tables = read_tables(options.labels, options.encoding)
    else:
        tables = [read_data_frame(options.labels, options.table_name)]
    if options.worksheet is not None:
        tables = [table for table in tables if isinstance(table, Worksheet) and table.name == options.worksheet]
        if not tables:
            raise PPEError(f"{options.table_name} has no worksheet {options.worksheet!r}; check --worksheet.")
    candidates = [(table, header) for table in tables if (header := _find_header(table, options))]
    key_heading = options.file_column or options.accession_column or options.date_column
    if not candidates and not key_heading:
        candidates = [(table, header) for table in tables if (header := _find_patient_header(table, options))]
    if not candidates:
        if key_heading:
            raise PPEError(f"{options.table_name} has no header row with a column {key_heading!r}; check its spelling.")
        raise PPEError(
            f"{options.table_name} has no header row with a column of files, accession numbers or UIDs, or with a "
            "patient and a date; add one, or use --file-column, --accession-column or --date-column. If each row "
            "labels a whole patient, give --patient-column."
        )
    worksheets = [table.name for table, _ in candidates if isinstance(table, Worksheet)]
    if len(worksheets) > 1:
        raise PPEError(f"{options.table_name} has labels on the worksheets {worksheets}; choose one with --worksheet.")
    return max(candidates, key=lambda candidate: len(candidate[1].cells))


def _find_header(table: Table, options: LabelOptions) -> TableRow | None:
    """Among the first rows that contain a key column's heading, return the one with the most known headings."""
    headings = {role: set(spellings) for role, spellings in _HEADINGS.items()}
    requested = {role: {normalize_heading(name)} for role, name in _get_requested_headings(options).items()}
    headings |= requested
    required_roles = requested.keys() & {ColumnRole.FILE, ColumnRole.ACCESSION, ColumnRole.DATE}
    best_row = None
    max_role_count = 0
    for row in islice(table.iter_rows(), MAX_HEADER_SEARCH_ROWS):
        cells = {normalize_heading(cell) for cell in row.cells} - {""}
        roles = {role for role, spellings in headings.items() if cells & spellings}
        if required_roles:
            has_key_columns = required_roles <= roles
        else:
            has_key_columns = (
                bool(roles.intersection(KEY_ROLES) - {ColumnRole.DATE})
                or {ColumnRole.PATIENT, ColumnRole.DATE} <= roles
            )
        if has_key_columns and len(cells) > 1 and len(roles) > max_role_count:
            best_row = row
            max_role_count = len(roles)
    return best_row


def _find_patient_header(table: Table, options: LabelOptions) -> TableRow | None:
    """Return the header of a table that has a row for each patient.

    Another column may name files or visits, so without `--patient-column` there must be only labels and splits.
    """
    patient_headings = set(_HEADINGS[ColumnRole.PATIENT])
    if options.patient_column:
        patient_headings = {normalize_heading(options.patient_column)}
    split_headings = {*_HEADINGS[ColumnRole.SPLIT], normalize_heading(options.split_column or "")}
    max_label_count = max(1, len(options.label_columns))
    for row in islice(table.iter_rows(), MAX_HEADER_SEARCH_ROWS):
        cells = {normalize_heading(cell) for cell in row.cells} - {""}
        other_count = len(cells - patient_headings - split_headings)
        if cells & patient_headings and other_count and (options.patient_column or other_count <= max_label_count):
            return row
    return None


def _find_column_index(header: TableRow, name: str, options: LabelOptions) -> int:
    for normalize in (normalize_text, _keep_alphanumerics, normalize_heading):
        column_indices = [index for index, cell in enumerate(header.cells) if normalize(cell) == normalize(name)]
        if len(column_indices) == 1:
            return column_indices[0]
    raise PPEError(f"{options.table_name} must have one column {name!r}; its columns are {header.cells}.")


def _infer_label_columns(header: TableRow, column_indices: dict[ColumnRole, int], options: LabelOptions) -> list[int]:
    """Return the column with a label heading, or else the only non-key column. A table may have neither."""
    unassigned = [index for index, cell in enumerate(header.cells) if cell and index not in column_indices.values()]
    label_indices = [
        index for index in unassigned if normalize_heading(header.cells[index]) in _HEADINGS[ColumnRole.LABEL]
    ]
    if len(label_indices) == 1 or not unassigned:
        return label_indices
    if len(unassigned) == 1 and len(column_indices) == 1:
        return unassigned
    raise PPEError(
        f"The label column of {options.table_name} is ambiguous; give --label-column with one of {header.cells}."
    )
