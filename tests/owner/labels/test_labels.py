import csv
import io
import shutil
import unicodedata
from collections import Counter, defaultdict

import numpy as np
import openpyxl
import pytest
from conftest import create_seeded_key
from helpers import (
    make_noise_image,
    read_directory,
    read_file_report,
    read_json,
    run_export,
    save_image,
    write_class_directories,
    write_dicom,
)

from monai_ppe.core.manifest import Export

pytestmark = pytest.mark.usefixtures("inline_workers")

HEADER = ["file", "label", "patient_id"]
ROWS = [
    [
        f"d{index % 3}/scan é{index}.dcm",
        ("Épanchement", "clear")[index // 2 % 2],
        "0" * (index // 2 % 2) + f"{index // 4}",
    ]
    for index in range(24)
]


def format_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def format_csv_with_file_column(format_file_cell):
    return format_csv([HEADER, *([format_file_cell(row[0], index), *row[1:]] for index, row in enumerate(ROWS))])


@pytest.fixture(scope="module")
def export_with_table(tmp_path_factory):
    """Returns a function that exports fixed files with any label table. `baseline` is the result for a clean CSV."""
    directory = tmp_path_factory.mktemp("archive")
    create_seeded_key(directory / "owner.key")
    for index, row in enumerate(ROWS):
        write_dicom(directory / "source" / row[0], make_noise_image(index), SOPInstanceUID=f"1.2.3.4.{index}")

    def export_with_table(table, *options, status=0):
        shutil.rmtree(directory / "out", ignore_errors=True)
        (directory / "table").write_bytes(table.encode() if isinstance(table, str) else table)
        output = run_export(
            directory / "source",
            directory / "out",
            directory / "owner.key",
            "--public-data",
            "--labels",
            directory / "table",
            *options,
            status=status,
        )
        return (
            output
            if status
            else (read_directory(directory / "out"), read_file_report(directory / "owner.key", directory / "out"))
        )

    export_with_table.baseline = export_with_table(format_csv([HEADER, *ROWS]))
    return export_with_table


TABLE_VARIANTS = {
    "semicolons": format_csv([HEADER, *ROWS], ";"),
    "tabs": format_csv([HEADER, *ROWS], "\t"),
    "byte order mark": "\ufeff" + format_csv([HEADER, *ROWS]),
    "title and empty rows": format_csv(
        [["Chest labels, 2026"], [], HEADER, *ROWS[:5], ["", "", ""], *ROWS[5:], []], ";"
    ),
    "other headings and order": format_csv(
        [["Patient ID", " Finding ", "File Name", "Notes"], *(row[::-1] for row in ROWS[::-1])]
    ),
    "case and spaces": format_csv(
        [
            HEADER,
            *(
                [file, f" {label.upper()}\xa0" if index % 3 else label, f"{patient} "]
                for index, (file, label, patient) in enumerate(ROWS)
            ),
        ]
    ),
    "stops and padding": format_csv(
        [
            HEADER,
            *([file, label + ("", ".", "\0")[index % 3], patient] for index, (file, label, patient) in enumerate(ROWS)),
        ]
    ),
    "decomposed accents": unicodedata.normalize("NFD", format_csv([HEADER, *ROWS])),
    "repeated rows": format_csv([HEADER, *ROWS, HEADER, *ROWS]),
    "windows paths": format_csv_with_file_column(lambda file, index: "D:\\PACS\\" + file.replace("/", "\\")),
    "names": format_csv_with_file_column(lambda file, index: file[3:]),
    "no extension": format_csv_with_file_column(lambda file, index: file[3:-4]),
    "uids": format_csv_with_file_column(lambda file, index: f"1.2.3.4.{index}"),
}


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variant_produces_identical_export(export_with_table, name):
    assert export_with_table(TABLE_VARIANTS[name])[0] == export_with_table.baseline[0]


def test_clean_table_assigns_labels_patients_and_splits(export_with_table):
    rows = export_with_table.baseline[1]
    assert [[file, rows[file]["label"], rows[file]["patient"]] for file, _, _ in ROWS] == ROWS
    assert len({(row["patient"], row["split"]) for row in rows.values()}) == 12


def test_xlsx_with_zero_padded_and_merged_cells_matches_csv(export_with_table):
    workbook, buffer = openpyxl.Workbook(), io.BytesIO()
    workbook.active.append(["Notes"])
    worksheet = workbook.create_sheet()
    worksheet.append(HEADER)
    for index, (file, label, patient) in enumerate(ROWS):
        worksheet.append([file, label, int(patient)])
        worksheet.cell(index + 2, 3).number_format = "0" * len(patient)
    worksheet.merge_cells("C2:C3")
    workbook.save(buffer)
    assert export_with_table(buffer.getvalue()) == export_with_table.baseline


def test_errors_name_options_for_encoding_and_columns(export_with_table):
    table = format_csv([["a", "b", "c"], *ROWS]).encode("cp1252")
    options = []
    for message, added_options in (
        ("--encoding", ["--encoding", "cp1252"]),
        ("--file-column", ["--file-column", "a"]),
        ("--label-column", ["--label-column", "b", "--patient-column", "c"]),
    ):
        assert message in export_with_table(table, *options, status=1)
        options += added_options
    assert export_with_table(table, *options) == export_with_table.baseline


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([HEADER, ["nowhere.png", "a", "1"]], "No row"),
        ([[*HEADER, "split"], [*ROWS[0], "holdout"]], "Row 2"),
        ([HEADER, [ROWS[0][0], "a|b", "1"]], "--multi-label"),
        ([HEADER, [ROWS[0][0], "effusion", "left", "1"]], "does not fit the header"),
    ],
)
def test_export_rejects_invalid_table(export_with_table, rows, message):
    assert message in export_with_table(format_csv(rows), status=1)


def test_empty_uncertain_and_conflicting_labels_are_excluded(export_with_table):
    rows = [HEADER, [ROWS[0][0], "", "9"], [ROWS[1][0], "N/A", "9"], [ROWS[3][0], "Épanchement", ROWS[3][2]], *ROWS[3:]]
    files, report = export_with_table(format_csv(rows))
    assert [report[row[0]]["outcome"] for row in ROWS[:5]] == ["held back"] * 4 + ["exported"]
    assert len(files) == 20 + 2 and files["manifest.json"] == export_with_table.baseline[0]["manifest.json"]


def test_ambiguous_file_name_labels_no_file(tmp_path, key):
    for index, name in enumerate(("p1/IM1", "p2/IM1", "p3/IM1", "p3/IM2")):
        write_dicom(tmp_path / "source" / name, make_noise_image(index))
    (tmp_path / "a.csv").write_text("file,label\nIM1,a\np1/IM1,b\np4/IM2,a\np5/IM2,b\n")
    run_export(tmp_path / "source", tmp_path / "out", key, "--labels", tmp_path / "a.csv")
    assert [row["label"] for row in read_file_report(key, tmp_path / "out").values()] == ["b", "", "", ""]


def test_multi_label_cell_equals_indicator_columns(export_with_table):
    cells = [
        ["file", "findings"],
        *([row[0], ("No Finding", "a", "B", "b|a")[index % 4]] for index, row in enumerate(ROWS)),
    ]
    columns = [["file", "a", "b"], *([row[0], index % 2, index // 2 % 2] for index, row in enumerate(ROWS))]
    files, report = export_with_table(format_csv(cells), "--multi-label")
    assert files == export_with_table(format_csv(columns), "--label-column", "a", "--label-column", "b")[0]
    assert [report[row[0]]["label"].lower() for row in ROWS[:4]] == ["", "a", "b", "a|b"]


def test_incremental_split_is_stratified_and_grouped_by_patient(tmp_path, key):
    splits = defaultdict(set)
    for patients, visit in ((range(60), 0), (range(100), 1)):
        for index in patients:
            write_dicom(
                tmp_path / f"source/{'ab'[index % 5 == 0]}/{index}-{visit}",
                make_noise_image([index, visit]),
                PatientID=f"P{index}",
            )
        run_export(tmp_path / "source", tmp_path / "out", key, "--public-data")
        rows = read_file_report(key, tmp_path / "out").values()
        for row in rows:
            splits[row["patient"]].add(row["split"])
    assert len(splits) == 100 and all(len(patient_splits) == 1 for patient_splits in splits.values())
    counts = Counter((row["label"], row["split"]) for row in rows)
    for label, total in (("a", 128), ("b", 32)):
        for split, fraction in (("training", 0.8), ("validation", 0.1), ("test", 0.1)):
            assert abs(counts[label, split] - fraction * total) < 2


def test_placeholder_patient_id_groups_slices_by_study(tmp_path, key):
    for index in range(12):
        write_dicom(
            tmp_path / f"source/{'ab'[index % 2]}/{index}",
            make_noise_image(index, (2, 32, 32)),
            PatientID="SAME",
            StudyInstanceUID=f"1.2.{index % 6}",
        )
    assert "--slice" in run_export(tmp_path / "source", tmp_path / "out", key, status=1)
    assert "24 by study" in run_export(tmp_path / "source", tmp_path / "out", key, "--slice", "all")
    assert (
        len({(int(file[2:]) % 6, row["split"]) for file, row in read_file_report(key, tmp_path / "out").items()}) == 6
    )
    assert [len(entries) for entries in Export(tmp_path / "out").splits.values()] == [8, 8, 8]


def test_predefined_split_is_kept_and_conflicting_duplicates_are_excluded(tmp_path, key):
    source = write_class_directories(tmp_path / "source", {"Train/a": 18, "Train/b": 18, "test/a": 3, "test/b": 3})
    shutil.copy(source / "Train/a/a0.png", source / "test/a/copy.png")
    shutil.copy(source / "Train/a/a1.png", source / "Train/b/other label.png")
    run_export(source, tmp_path / "out", key)
    rows = read_file_report(key, tmp_path / "out")
    assert {file for file, row in rows.items() if row["outcome"] == "held back"} == {
        "test/a/copy.png",
        "Train/a/a1.png",
        "Train/b/other label.png",
    }
    assert all((row["split"] == "test") == file.startswith("test") for file, row in rows.items() if row["split"])
    exported_dataset = Export(tmp_path / "out")
    assert len(set(exported_dataset.ids)) == len(exported_dataset.ids) == len(list(tmp_path.glob("out/images/*"))) == 41
    assert {entry.label for entry in exported_dataset.splits["validation"]} == {0, 1}


@pytest.mark.parametrize(
    ("directories", "has_patient_ids", "class_count"),
    [
        ([""], False, 0),
        (["only"], False, 1),
        (["patient01", "patient02"], False, 0),
        (["Ash", "Birch", "Cedar"], True, 0),
        (["DICOM/Ash/study", "DICOM/Birch/study"], True, 0),
        (list("abcdefgh"), False, 0),
        (["set/cat/images", "set/cat/masks", "set/dog/images"], False, 2),
    ],
)
def test_directories_are_inferred_as_classes_or_patients(tmp_path, key, directories, has_patient_ids, class_count):
    for index, directory in enumerate(directories):
        for image_index in range(2):
            path, pixels = (
                tmp_path / "source" / directory / f"{image_index}.png",
                make_noise_image([index, image_index]),
            )
            write_dicom(path, pixels, PatientID=f"P{index}") if has_patient_ids else save_image(path, pixels)
    run_export(tmp_path / "source", tmp_path / "out", key, "--public-data")
    exported_dataset = Export(tmp_path / "out")
    assert len(read_json(tmp_path / "out/manifest.json")["classes"]) == class_count
    assert len(exported_dataset.ids) == 2 * np.sum(["masks" not in directory for directory in directories])
    assert (len(exported_dataset.splits["test"]) == len(exported_dataset.ids)) == (class_count < 2)


def test_patient_directories_group_images_labeled_by_table(tmp_path, key):
    names = [f"patient{index // 3}/{index}.png" for index in range(30)]
    for index, name in enumerate(names):
        save_image(tmp_path / "source" / name, make_noise_image(index))
    (tmp_path / "a.csv").write_text(
        format_csv([["file", "label"], *([name, "ab"[index % 2]] for index, name in enumerate(names))])
    )
    run_export(tmp_path / "source", tmp_path / "out", key, "--labels", tmp_path / "a.csv", "--public-data")
    assert (
        len({(file.split("/")[0], row["split"]) for file, row in read_file_report(key, tmp_path / "out").items()}) == 10
    )
