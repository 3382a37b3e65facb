"""Labels and classes across the runs of one export."""

import shutil

import numpy as np
import pytest
from export_helpers import read_datalist, write_monthly_images
from helpers import (
    make_noise_image,
    read_directory,
    read_json,
    run_export,
    save_image,
    write_class_directories,
)

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_duplicate_with_conflicting_label_keeps_exported_image(source, output_directory, key):
    run_export(source, output_directory, key)
    before = read_directory(output_directory)
    shutil.copy(source / "ill/ill0.png", source / "well/copy.png")
    assert "held back: well/copy.png: an equal image, ill/ill0.png, has another label" in run_export(
        source, output_directory, key
    )
    assert read_directory(output_directory) == before


def test_class_without_images_is_dropped(source, output_directory, key):
    save_image(source / "wel/stray.png", make_noise_image(99))
    assert "The class wel has no validation or test image: the class has only 1 of the 3" in run_export(
        source, output_directory, key
    )
    (source / "wel/stray.png").rename(source / "well/stray.png")
    assert "no images now: wel." in run_export(source, output_directory, key)
    assert read_json(output_directory / "manifest.json")["classes"] == ["0", "1"]
    assert np.bincount([label for _, label in read_datalist(output_directory).values()]).tolist() == [10, 11]


def test_new_label_column_is_rejected_while_images_are_carried(tmp_path, output_directory, key):
    write_monthly_images(tmp_path, 1, range(2))
    table = tmp_path / "labels.csv"
    options = ["--labels", table, "--label-column", "a", "--label-column", "b"]
    table.write_text("file,a,b\n1-0,1,0")
    run_export(tmp_path / "archive", output_directory, key, *options)
    table.write_text("file,a,b,c\n1-1,1,0,1")
    assert "nothing is known" in run_export(
        tmp_path / "archive", output_directory, key, *options, "--label-column", "c", status=1
    )
