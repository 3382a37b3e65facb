"""An export from end to end: what it reads, skips, excludes and updates."""

import shutil
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from helpers import (
    SAMPLES,
    STORED,
    make_noise_image,
    read_directory,
    read_file_report,
    run_cli,
    run_export,
    save_image,
    write_class_directories,
    write_dicom,
)
from PIL import Image

from monai_ppe.core.manifest import Export


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"Ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_decrypt_restores_exported_images(source, output_directory, key, tmp_path):
    before = read_directory(source)
    run_export(source, output_directory, key, "--keep-text")
    run_cli("decrypt", output_directory, tmp_path / "plaintext", "--key-file", key)
    for file, row in read_file_report(key, output_directory).items():
        assert np.array_equal(Image.open(tmp_path / f"plaintext/{row['id']}.png"), Image.open(source / file))
        assert not np.array_equal(Image.open(output_directory / f"images/{row['id']}.png"), Image.open(source / file))
    assert read_directory(source) == before
    assert all(entries == sorted(entries) for entries in Export(output_directory).splits.values())


def test_export_skips_non_images_and_isolates_corrupt_files(source, output_directory, key):
    for name in ("Thumbs.db", "._a.png", "report.pdf"):
        (source / "well" / name).write_bytes(b"\0\5\26\7 not an image")
    report = pydicom.dcmread(
        write_dicom(source / "DICOMDIR", make_noise_image(0), SOPClassUID=pydicom.uid.MediaStorageDirectoryStorage)
    )
    del report.Rows, report.PixelData
    report.save_as(source / "DICOMDIR")
    (source / "well/loop").symlink_to(source)
    assert "20 exported, 4 skipped" in run_export(source, output_directory, key)
    (source / "well/<b>cut.png").write_bytes((source / "well/well0.png").read_bytes()[:200])
    assert "failed: well/<b>cut.png: The file cannot be read" in run_export(source, output_directory, key, status=3)
    assert len(Export(output_directory).ids) == 20
    assert "&lt;b&gt;cut.png" in next(key.parent.rglob("report.html")).read_text()


def test_export_tracks_new_changed_moved_and_deleted_files(source, output_directory, key):
    run_export(source, output_directory, key)
    before = read_file_report(key, output_directory)
    write_class_directories(source, {"Ill": 15, "well": 15, "another": 15}, start=10)
    save_image(source / "Ill/Ill0.png", make_noise_image(77))
    (source / "Ill/Ill1.png").unlink()
    (source / "Ill/Ill2.png").rename(source / "well/relabeled.png")
    assert "kept: Ill/Ill1.png: the source file no longer exists" in run_export(source, output_directory, key)
    after, labels = (
        read_file_report(key, output_directory),
        dict(entry for entries in Export(output_directory).splits.values() for entry in entries),
    )
    assert all(after[file]["split"] == row["split"] for file, row in before.items() if file != "Ill/Ill2.png")
    assert [labels[after[file]["id"]] for file in ("Ill/Ill3.png", "well/relabeled.png", "another/another10.png")] == [
        0,
        1,
        2,
    ]
    assert before["Ill/Ill0.png"]["id"] not in labels and before["Ill/Ill1.png"]["id"] in labels
    run_export(source, output_directory, key, "--prune")
    assert (
        {path.stem for path in (output_directory / "images").iterdir()}
        == set(Export(output_directory).ids)
        == set(labels) - {before["Ill/Ill1.png"]["id"]}
    )


def test_second_source_extends_export(source, output_directory, key, tmp_path):
    run_export(source, output_directory, key)
    output = run_export(
        write_class_directories(tmp_path / "more", {"Ill": 2, "well": 2}, start=10), output_directory, key, "--prune"
    )
    assert len(Export(output_directory).ids) == 24 and "no longer exists" not in output


def test_export_excludes_image_with_declared_but_undetected_text(source, output_directory, key):
    write_dicom(source / "well/annotated", make_noise_image(99), BurnedInAnnotation="YES")
    assert "held back: well/annotated: BurnedInAnnotation is YES" in run_export(source, output_directory, key)
    assert len(Export(output_directory).ids) == 20


def test_excessive_frame_count_fails_only_that_file(source, output_directory, key):
    write_dicom(source / "well/huge", make_noise_image(0), NumberOfFrames=2_000_000_000)
    write_dicom(source / "well/large", make_noise_image(1), NumberOfFrames=90_000)
    assert "20 exported, 0 skipped, 0 held back, 2 failed" in run_export(
        source, output_directory, key, "--slice", "all", status=3
    )


def test_export_scans_1100_nested_directories(source, output_directory, key):
    directories = [source / "well/d"]
    for _ in range(1100):
        directories[-1].mkdir()
        directories.append(directories[-1] / "d")
    nested_file = save_image(directories.pop().with_suffix(".png"), make_noise_image(99))
    try:
        assert "21 exported" in run_export(source, output_directory, key)
    finally:  # not every way to remove a tree reaches so deep
        nested_file.unlink()
        for directory in reversed(directories):
            directory.rmdir()


def test_owner_commands_import_neither_torch_nor_monai(tmp_path):
    stored = shutil.copytree(STORED / "v1", tmp_path / "v1")
    script = f"""
import sys
from monai_ppe.cli import main
for line in (
    "keygen k",
    "export {SAMPLES}/pacs e --key-file k --size 64",
    "decrypt e d --key-file k",
    "link {stored}/predictions.csv --key-file {stored}/public-test-secret.json --out linked.csv",
):
    main(line.split(), standalone_mode=False)
assert not {{"torch", "monai"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
