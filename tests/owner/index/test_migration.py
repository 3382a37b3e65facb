"""Splits and sent images survive the migration of an index of format 1 or 2."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from export_helpers import (
    read_exclusion_reasons,
)
from helpers import (
    STORED,
    make_noise_image,
    read_directory,
    read_file_report,
    run_cli,
    run_export,
    save_image,
    write_class_directories,
)
from PIL import Image

from monai_ppe.core.manifest import Export

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture(params=["v1", "v2"])
def legacy_directory(request, tmp_path):
    """A stored key and index, their export in `export`, and its decrypted images in `source`."""
    directory = shutil.copytree(STORED / "v1", tmp_path / "old")
    shutil.copy(STORED / request.param / "public-test-secret.json.index", directory)
    run_cli(
        "decrypt", directory / "export", directory / "plaintext", "--key-file", directory / "public-test-secret.json"
    )
    for entries in Export(directory / "export").splits.values():
        for image_id, label in entries:
            path = directory / "source" / ("rough", "smooth")[label] / f"{image_id}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            (directory / f"plaintext/{image_id}.png").rename(path)
    return directory


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_legacy_export_is_not_extended_and_its_splits_are_kept(legacy_directory, output_directory):
    key = legacy_directory / "public-test-secret.json"
    before = read_directory(legacy_directory)
    assert "Export to a new directory" in run_export(
        legacy_directory / "source", legacy_directory / "export", key, status=1
    )
    assert read_directory(legacy_directory) == before

    write_class_directories(legacy_directory / "source", {"rough": 10, "smooth": 10}, start=100)
    run_export(legacy_directory / "source", output_directory, key)
    rows_by_id = {Path(file).stem: row for file, row in read_file_report(key, output_directory).items()}
    labels = {entry.id: entry.label for entries in Export(output_directory).splits.values() for entry in entries}
    for split, entries in Export(legacy_directory / "export").splits.items():
        for image_id, label in entries:
            assert (rows_by_id[image_id]["split"], labels[rows_by_id[image_id]["id"]]) == (split, label)
    run_cli("link", legacy_directory / "predictions.csv", "--key-file", key, "--out", legacy_directory / "linked.csv")


def test_image_sent_with_4_px_tiles_is_excluded_with_zones(legacy_directory, output_directory):
    key = legacy_directory / "public-test-secret.json"
    save_image(legacy_directory / "source/rough/new.png", make_noise_image(123))
    run_export(legacy_directory / "source", output_directory, key, "--size", 64, "--zones", 2)
    assert len(Export(output_directory).ids) == 1
    assert ["4 px tiles" in reason for reason in read_exclusion_reasons(key, output_directory).values()] == [True] * 8


def test_shifted_copy_of_legacy_export_image_is_excluded(legacy_directory, source, output_directory):
    key = legacy_directory / "public-test-secret.json"
    with closing(sqlite3.connect(f"{key}.index")) as index, index:
        index.execute("UPDATE exports SET folder = ? WHERE id = 1", (bytes(legacy_directory / "export"),))
    original = np.asarray(Image.open(next((legacy_directory / "source/rough").iterdir())))
    save_image(source / "by one pixel.png", np.roll(original, (1, 1), (0, 1)))
    save_image(source / "other.png", make_noise_image(123))
    run_export(source, output_directory, key)
    assert "copy of rough/" in read_exclusion_reasons(key, output_directory)["by one pixel.png"]


def test_shifted_copy_matching_migrated_features_is_excluded(source, output_directory, tmp_path):
    shutil.copy(STORED / "v2/public-test-secret.json.index", tmp_path)
    key = Path(shutil.copy(STORED / "v1/public-test-secret.json", tmp_path))
    save_image(source / "by one pixel.png", np.roll(make_noise_image(77), (1, 1), (0, 1)))
    save_image(source / "by two pixels.png", np.roll(make_noise_image(77), (2, 2), (0, 1)))
    assert "missing or incomplete at /archive/export" in run_export(source, output_directory, key)
    assert list(read_exclusion_reasons(key, output_directory)) == ["by one pixel.png"]
    assert "copy of first.png" in read_exclusion_reasons(key, output_directory)["by one pixel.png"]
