"""The files in `workbooks` were saved by LibreOffice 7.4; msoffcrypto-tool gave `password.xlsx` its password."""

import random
from pathlib import Path

import pytest

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.tables import read_tables, write_table

WORKBOOK_DIRECTORY = Path(__file__).parent / "workbooks"
EXTENSIONS = ["xlsx", "xls", "ods"]


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_workbook_is_read_with_number_formats_and_merged_cells(extension):
    """The ids are numbers with three formats, and C3:C4 and D3:D4 are merged."""
    (worksheet,) = read_tables(WORKBOOK_DIRECTORY / f"formatted.{extension}")
    assert dict(worksheet.iter_rows()) == {
        2: ["", "file", "label", "patient", "date"],
        3: ["", "a.png", "effusion", "007", "2026-01-03"],
        4: ["", "b.png", "effusion", "007", "2026-01-04"],
        5: ["", "c.png", "clear", "7", "2026-01-05"],
        6: ["", "d.png", "clear", "00012", "2026-01-06"],
    }


def test_ods_over_cell_limit_is_rejected_with_cell_position():
    with pytest.raises(PPEError, match="column ALL and row 1000000"):
        read_tables(WORKBOOK_DIRECTORY / "stray.ods")


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_password_protected_workbook_is_rejected(extension):
    with pytest.raises(PPEError, match="protected by a password"):
        read_tables(WORKBOOK_DIRECTORY / f"password.{extension}")


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_corrupt_workbook_is_read_or_raises_ppe_error(extension, tmp_path):
    original = (WORKBOOK_DIRECTORY / f"formatted.{extension}").read_bytes()
    path = tmp_path / f"damaged.{extension}"
    rng = random.Random(0)
    error_messages = []
    for _ in range(100):
        corrupted = bytearray(original)
        corrupted[rng.randrange(8, len(original))] ^= 0xFF
        path.write_bytes(corrupted)
        try:
            read_tables(path)
        except PPEError as error:
            error_messages.append(str(error))
    assert error_messages
    assert all(path.name in message for message in error_messages)


def test_calamine_panic_is_converted_to_ppe_error(tmp_path):
    corrupted = bytearray((WORKBOOK_DIRECTORY / "formatted.xls").read_bytes())
    corrupted[4008] ^= 0xFF
    path = tmp_path / "damaged.xls"
    path.write_bytes(corrupted)
    with pytest.raises(PPEError, match=r"damaged\.xls cannot be read"):
        read_tables(path)


def test_write_table_escapes_invalid_xml_characters(tmp_path):
    write_table(tmp_path / "a.xlsx", [["a\uffff", "b\udcff", "c\x07", "=1+1", "é"]])
    (worksheet,) = read_tables(tmp_path / "a.xlsx")
    assert next(worksheet.iter_rows()).cells == ["a\\uffff", "b\\udcff", "c\\x07", "=1+1", "é"]


def test_write_table_keeps_markup_and_leading_zeros_as_text(tmp_path):
    cells = ["<r><t>a</r>", "{=1+1}", "007", "_x0041_", "https://example.org"]
    write_table(tmp_path / "a.xlsx", [[*cells, None, 0.25]])
    (worksheet,) = read_tables(tmp_path / "a.xlsx")
    assert next(worksheet.iter_rows()).cells == [*cells, "", "0.25"]
