"""Match label tables and directories against file lists, without reading images."""

import io
import zipfile
from datetime import date, datetime

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_ppe import PPEError
from monai_ppe.core.class_names import find_positive_class
from monai_ppe.owner import tables
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.labels.assignment import LabelFailure, SourceFile
from monai_ppe.owner.labels.class_list import choose_classes
from monai_ppe.owner.labels.dates import parse_dates
from monai_ppe.owner.labels.label_table import read_label_table
from monai_ppe.owner.labels.labeler import Labeler
from monai_ppe.owner.labels.options import LabelOptions

pytestmark = pytest.mark.usefixtures("inline_workers")


def make_dicom_file(name, patient, accession, day, study, **identity_fields):
    identity = Identity(
        patient=patient,
        accession=accession,
        study_date=day,
        study=f"1.2.{study}",
        series=f"1.3.{name}",
        **identity_fields,
    )
    return SourceFile(name, identity)


STUDIES = [
    make_dicom_file("1", "007", "00120", "20260102", 1),
    make_dicom_file("2", "007", "00120", "20260102", 1),
    make_dicom_file("3", "007", "00121", "20260201", 2),
    make_dicom_file("4", "7", "120", "20260213", 3),
]


@pytest.fixture
def label_files(tmp_path):
    """Returns a function that gives each file's labels, or the cause of its exclusion."""

    def assign_labels(table, files, source_name="", **options):
        path = tmp_path / "table"
        path.write_bytes(table.encode() if isinstance(table, str) else table)
        options = LabelOptions(labels=path, **options)
        files = [SourceFile(file) if isinstance(file, str) else file for file in files]
        assign_labels.labeler = Labeler(options, read_label_table(options), lambda: files, source_name=source_name)
        assignments = [assign_labels.labeler.assign_labels(file) for file in files]
        return [assignment.cause or "|".join(assignment.labels) for assignment in assignments]

    return assign_labels


def make_workbook(rows, edit_worksheet=lambda worksheet: None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    edit_worksheet(workbook.active)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "table",
    [
        "Accession No.,Finding\n00120,a\n00121,b\n120,c",
        "ID;ACC#;MRN;Report Date;Befund\n4;00120;007;2027-01-01;a\n3;00121;007;2027-01-01;b\n1;120;7;2027-01-01;c",
        "Study Instance UID,label\n1.2.1,a\n1.2.2,b\n1.2.3,c",
        '"(0020,000D)",label\n1.2.1,a\n1.2.2,b\n1.2.3,c',
        "SeriesInstanceUID,label\n1.3.1,a\n1.3.2,a\n1.3.3,b\n1.3.4,c",
        "accession,study uid,label\n00120,,a\n,1.2.2,b\n120,n/a,c",
        "Patient ID,Exam Date (DD/MM/YYYY),label\n007,02/01/2026,a\n007,01/02/2026,b\n7,13/02/2026,c",
        "MRN,date,label\n007,1/2/26 9:30 AM,a\n007,2/1/26 4:00 PM,b\n7,2/13/26 8:00 AM,c",
        "patient,StudyDate,label\n007,20260102,a\n007,1 Feb 2026,b\n7,46066,c",
        make_workbook(
            [
                ["patient", "date", "label"],
                ["007", date(2026, 1, 2), "a"],
                ["007", datetime(2026, 2, 1, 9, 30), "b"],
                [7, date(2026, 2, 13), "c"],
            ]
        ),
    ],
    ids=range(10),
)
def test_rows_match_by_accession_uid_or_patient_and_date(label_files, table):
    assert label_files(table, STUDIES) == ["a", "a", "b", "c"]


def test_column_options_select_custom_headings(label_files):
    table = "id,order,seen,who,label\n4,00120,02/01/2026,007,a\n"
    expected = ["a", "a", LabelFailure.NO_ROW, LabelFailure.NO_ROW]
    assert label_files(table, STUDIES, accession_column="order") == expected
    assert label_files(table, STUDIES, date_column="seen", patient_column="who", date_order="dmy") == expected


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("accession,label\n1.23E+11,a", "Row 2 .* accession number '1.23E\\+11': a spreadsheet has rounded it"),
        ("accession;patient;label\n120;1,2E+15;a", "patient '1,2E\\+15': a spreadsheet"),
        (make_workbook([["accession", "label"], [123456789012345678, "a"]]), "a spreadsheet has rounded it"),
        ("accession,label\n121,a", "has 121 where the images have 00121"),
        ("patient,date,label\n007,02/01/2026,a", "2026-01-02 or 2026-02-01.* --date-order dmy or mdy"),
        ("patient,date,label\n007,13/01/2026,a\n7,02/13/2026,b", "Row 3 .* does not fit the dates above"),
        ("patient,date,label\n007,31/02/2026,a", "Row 2 .* is not a valid date"),
        ("patient,date of birth,label\n007,2026-01-02,a", "no header row"),
        ("accession,label\n120,a|b", "add --multi-label"),
        ("accession,label\n120,a\n00120,b\n00121,b; a", "add --multi-label"),
    ],
    ids=range(10),
)
def test_invalid_or_ambiguous_table_is_rejected(label_files, table, message):
    with pytest.raises(PPEError, match=message):
        label_files(table, STUDIES)


def test_unused_key_columns_are_ignored(label_files):
    table = "file,Date,Date,accession,label\nx,soon,1/2/26,1.2E+11,a\n,,,120,b"
    assert label_files(table, ["x"]) == ["a"]
    assert label_files.labeler.unmatched_rows == [(3, "120")]


def test_label_with_comma_is_single_class_and_adds_note(label_files):
    assert label_files('file,label\nx,"Pneumonia, viral"\ny,normal', ["x", "y"]) == ["Pneumonia, viral", "normal"]
    assert "--multi-label" in label_files.labeler.warnings[0]


def test_date_matching_two_studies_labels_neither(label_files):
    other = make_dicom_file("5", "007", "00999", "20260102", 9)
    table = "patient,date,label\n007,2026-01-02,a\n007,2026-02-01,b"
    for same_day_study in (other, other._replace(is_selected=False)):
        assert label_files(table, [*STUDIES[:3], same_day_study])[:3] == [
            LabelFailure.SEVERAL_STUDIES,
            LabelFailure.SEVERAL_STUDIES,
            "b",
        ]


def test_accession_number_matches_only_its_patient(label_files):
    files = [*STUDIES[2:], make_dicom_file("5", "other", "120", "20260101", 9)]
    assert label_files("accession,label\n00121,a\n120,b", files) == ["a", *[LabelFailure.SEVERAL_PATIENTS] * 2]
    assert label_files("accession,patient,label\n00121,007,a\n120,other,b", files) == [
        "a",
        LabelFailure.OTHER_PATIENT,
        "b",
    ]
    assert label_files("accession,patient,label\n00120,study-1,a\n00121,study-1,b", STUDIES[:3]) == ["a", "a", "b"]


def test_patient_id_keeps_leading_zeros_from_header(label_files):
    label_files("accession,patient,label\n00121,7,a", STUDIES)
    assert label_files.labeler.assign_labels(STUDIES[2]).patient == "007"


def test_files_without_header_match_by_id_column(label_files):
    assert label_files("id,patient,date,label\nx,1,1/2/26,a", ["x.png"]) == ["a"]
    with pytest.raises(PPEError, match="no image has one"):
        label_files("accession,label\nx,a", ["x.png"])


@pytest.mark.parametrize(
    ("rows", "files", "expected"),
    [
        (["p77/IM1.png", "x"], ["p10/IM1.png", "x"], [LabelFailure.NO_ROW, "1"]),
        (["a/p1/IM1", "x"], ["b/p1/IM1", "x"], [LabelFailure.NO_ROW, "1"]),
        (["D:\\PACS\\p1\\IM1", "IM2"], ["p1/IM1.dcm", "p1/IM2.dcm"], ["0", "1"]),
        (["IM1", "p1/IM1"], ["p1/IM1", "p2/IM1"], ["1", LabelFailure.SEVERAL_FILES]),
        (["1.png"], ["1.png", "1.jpg"], ["0", LabelFailure.NO_ROW]),
        (["1.dcm"], ["1.png"], ["0"]),
        (["1"], ["1.png", "1.jpg"], [LabelFailure.SEVERAL_FILES] * 2),
        (["a/1.png", "b/1.png"], ["1.png"], [LabelFailure.ROWS_DISAGREE]),
        (["p77/IM1", "p10/IM2", "p77/IM2"], ["IM1", "IM2"], [LabelFailure.NO_ROW, "1"]),
    ],
)
def test_paths_match_by_suffix(label_files, rows, files, expected):
    table = "file,label\n" + "".join(f"{row},{index}\n" for index, row in enumerate(rows))
    assert label_files(table, files, source_name="p10") == expected


PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=3).map("/".join)


@given(st.sets(PATHS, min_size=1), st.sets(PATHS))
def test_label_is_assigned_only_to_matching_path(label_files, files, other_paths):
    files = sorted(files)
    rows = sorted({files[0], *other_paths})
    results = label_files("file,label\n" + "".join(f"{row},{row}\n" for row in rows), files)
    assigned_labels = [row for row in results if isinstance(row, str)]
    assert len(set(assigned_labels)) == len(assigned_labels)
    for file, row in zip(files, results):
        if isinstance(row, str):
            assert f"/{file}".endswith(f"/{row}") or f"/{row}".endswith(f"/{file}")
        elif file in rows:
            assert row is LabelFailure.ROWS_DISAGREE


@given(
    st.lists(st.dates(date(1990, 1, 1), date(2060, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%y-%m-%d", "%Y/%m/%d", "%d-%b-%y", "%A, %B %d, %Y"]),
)
def test_date_is_parsed_correctly_or_rejected_as_ambiguous(dates, date_format):
    expected_dates = {day.strftime(date_format): f"{day:%Y%m%d}" for day in dates}
    try:
        assert parse_dates(dict.fromkeys(expected_dates, 2), None, "labels.csv") == expected_dates
    except PPEError as error:
        assert "--date-order" in str(error) and date_format[:3] in ("%d/", "%m/", "%d.", "%y-")


def test_workbook_with_title_offset_and_formats_is_parsed(label_files):
    def edit_worksheet(worksheet):
        worksheet["Z1048576"].number_format = "0.00"
        worksheet["C4"].number_format = "00000"
        worksheet["C6"].number_format = "00000"
        worksheet.merge_cells("D4:D5")

    rows = [[], [None, "January"], [None, None, "accession", "label"], [None, None, 120, "a"], [None, None, 120]]
    table = make_workbook([*rows, [None, None, 121, "b"], [None, None, 999, "b"]], edit_worksheet)
    assert label_files(table, STUDIES) == ["a", "a", "b", "a"]
    assert label_files.labeler.unmatched_rows == [(7, "999")]


def test_ods_table_is_parsed(label_files):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(f"<table:table-row>{cell.format(a)}{cell.format(b)}</table:table-row>" for a, b in ("fl", "xa"))
    namespace = 'xmlns:{0}="urn:oasis:names:tc:opendocument:xmlns:{0}:1.0"'
    namespaces = " ".join(namespace.format(name) for name in ("office", "table", "text"))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table {namespaces} table:name="one">{rows}</table:table>')
    assert label_files(buffer.getvalue(), ["x"], file_column="f") == ["a"]


def test_oversized_or_truncated_workbook_is_rejected(label_files, monkeypatch):
    rows = [["file", "label"], ["x", "a"]]
    with pytest.raises(PPEError, match="column CA and row 1048576"):
        label_files(make_workbook(rows, lambda worksheet: worksheet.cell(1_048_576, 79, "stray")), ["x"])
    with pytest.raises(PPEError, match="cannot be read"):
        label_files(make_workbook(rows)[:-99], ["x"])
    monkeypatch.setattr(tables.limits, "MAX_TABLE_BYTES", 2 * len(make_workbook(rows)))
    with pytest.raises(PPEError, match="holds more than"):
        label_files(make_workbook(rows), ["x"])


@pytest.mark.parametrize(
    ("directories", "patients"),
    [
        (["covid/case_001", "normal/case_002"], ["case_001", "case_002"]),
        (["train/covid/Ash/2026", "train/covid/Birch", "test/normal/Cedar"], ["Ash", "Birch", "Cedar"]),
        (["covid/AP", "covid/PA", "normal/AP", "normal/PA"], [""] * 4),
        (["covid/png", "normal/jpeg"], [""] * 2),
        (["covid/images", "normal/images"], [""] * 2),
    ],
)
def test_subdirectory_of_class_is_patient(directories, patients):
    files = [SourceFile(f"{directory}/view{view}.png") for view in range(3) for directory in directories]
    labeler = Labeler(LabelOptions(), None, lambda: files)
    assert [labeler.assign_labels(file).patient for file in files] == patients * 3
    assert {labeler.assign_labels(file).labels for file in files} == {("covid",), ("normal",)}


def test_corrected_class_takes_index_of_misspelled_class():
    previous_classes = ["covd", "normal"]
    assert choose_classes(LabelOptions(), previous_classes, False, ["normal", "covid", "a"]) == ["a", "normal", "covid"]
    assert choose_classes(LabelOptions(), previous_classes, False, ["normal", "covid"]) == ["covid", "normal"]
    declared_options = LabelOptions(classes=("covid", "normal"))
    assert choose_classes(declared_options, previous_classes, True, ["normal", "covid"]) == ["covid", "normal"]
    with pytest.raises(PPEError, match="To drop a class"):
        choose_classes(declared_options, previous_classes, True, ["normal", "covd"])


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        (["covid", "normal"], "covid"),
        (["No Finding", "effusion"], "effusion"),
        (["COVID", "non-COVID"], "COVID"),
        (["tumor", "notumor"], "tumor"),
        (["benign", "malignant"], "malignant"),
        (["abnormal", "normal"], "abnormal"),
        (["nodule", "mass"], None),
        (["normal", "viral", "bacterial"], None),
    ],
)
def test_positive_class_defaults_to_disease(classes, positive):
    assert find_positive_class(classes) == find_positive_class(classes[::-1]) == positive
    assert find_positive_class(classes, classes[0].upper()) == classes[0]
