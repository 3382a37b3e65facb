"""The summary and the private report of an export."""

import numpy as np
import pytest
from helpers import make_noise_image, read_directory, run_export, save_image, write_class_directories, write_dicom

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_summary_groups_problems_by_cause(source, output_directory, key):
    for index in range(3):
        write_dicom(source / f"well/volume{index}", make_noise_image(index, (2 + index, 32, 32)))
        save_image(source / f"well/blank{index}.png", np.full((32, 32), index, np.uint8))
    lines = run_export(source, output_directory, key, status=3).splitlines()
    assert lines[0].startswith(
        "failed: 3 files, such as well/volume0: The file holds 2 slices or frames; choose with --slice"
    )
    assert lines[1].startswith("held back: 3 files, such as well/blank0.png: The image is constant")
    assert "Files: 20 exported, 0 skipped, 3 held back, 3 failed." in lines
    page = next(key.parent.rglob("report.html")).read_text()
    assert page.count("held back: blank") == 3
    assert page.rindex("held back: blank") < page.index("% redacted")


def test_previous_report_is_kept_as_dated_copy(source, output_directory, key):
    run_export(source, output_directory, key)
    (directory,) = key.parent.glob("*.reports/*")
    first = read_directory(directory)
    save_image(source / "ill/new.png", make_noise_image(99))
    run_export(source, output_directory, key)
    assert b"new.png" in (directory / "files.csv").read_bytes()
    assert {path.read_bytes() for path in directory.glob("*-2*")} == set(first.values())
