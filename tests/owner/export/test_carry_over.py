"""`--prune` removes exactly the images that were withdrawn, and a mistyped command removes none."""

import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from export_helpers import export_with_table, read_datalist, write_monthly_images
from helpers import (
    STORED,
    make_noise_image,
    read_directory,
    read_file_report,
    read_json,
    run_cli,
    run_cli_expecting_error,
    run_export,
    save_image,
    write_class_directories,
    write_dicom,
)

from monai_ppe.core.manifest import Export

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"clear": 6, "opacity": 6})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def export_table(tmp_path, key):
    return partial(export_with_table, tmp_path, key)


def write_table(path, source, heading="label", rename=str):
    rows = [f"{file.name},{rename(file.parent.name)}" for file in sorted(source.glob("*/*"))]
    path.write_text("\n".join([f"file,{heading}", *rows]))
    return path


@pytest.mark.parametrize("is_exported_first", [False, True])
def test_prune_removes_file_missing_from_copy_of_source(source, output_directory, key, is_exported_first):
    run_export(source, output_directory, key)
    before = read_file_report(key, output_directory)
    copy = shutil.copytree(source, source.with_name("copy"))
    (copy / "clear/clear0.png").unlink()
    if is_exported_first:
        assert "kept: clear/clear0.png: the file is not in this copy" in run_export(copy, output_directory, key)
    assert " 0 changed, 1 removed." in run_export(copy, output_directory, key, "--prune", "--dry-run")
    run_export(copy, output_directory, key, "--prune")
    del before["clear/clear0.png"]
    assert Export(output_directory).ids == sorted(row["id"] for row in before.values())


def test_prune_reports_images_of_other_source_and_drop_source_removes_them(source, output_directory, key):
    other = write_class_directories(source.with_name("other"), {"clear": 2}, start=10)
    run_export(source, output_directory, key)
    run_export(other, output_directory, key, "--folders", "classes")
    output = run_export(source, output_directory, key, "--prune")
    assert f"kept: 2 files, such as clear/clear10.png: the file is in another source, {other}" in output
    assert "needs --prune" in run_export(source, output_directory, key, "--drop-source", other, status=1)
    assert "not another source" in run_export(source, output_directory, key, "--prune", "--drop-source", "x", status=1)
    run_export(source, output_directory, key, "--prune", "--drop-source", other)
    assert len(Export(output_directory).ids) == 12


@pytest.mark.parametrize("is_mount_point_left", [False, True])
def test_prune_is_rejected_while_another_source_is_unavailable(source, output_directory, key, is_mount_point_left):
    other = write_class_directories(source.with_name("other"), {"clear": 2, "opacity": 2}, start=10)
    run_export(source, output_directory, key)
    run_export(other, output_directory, key)
    before = read_directory(output_directory)
    shutil.rmtree(other)
    if is_mount_point_left:
        other.mkdir()
    assert f"--drop-source {other}" in run_export(source, output_directory, key, "--prune", status=1)
    run_export(source, output_directory, key)
    assert read_directory(output_directory) == before


@pytest.mark.parametrize("options", [[], ["--prune"], ["--multi-label"]], ids=str)
def test_misspelled_classes_leave_export_unchanged(source, output_directory, key, tmp_path, options):
    options = [*options, "--labels", write_table(tmp_path / "labels.csv", source)]
    run_export(source, output_directory, key, *options)
    before = read_directory(output_directory)
    assert "omits 'opacity'" in run_export(
        source, output_directory, key, *options, "--classes", "clear,opacty", status=1
    )
    assert read_directory(output_directory) == before


def test_dropping_class_requires_prune(source, output_directory, key):
    write_class_directories(source, {"x": 0, "y": 0, "other": 3})
    run_export(source, output_directory, key)
    assert "add --prune" in run_export(source, output_directory, key, "--classes", "clear,opacity", status=1)
    run_export(source, output_directory, key, "--classes", "clear,opacity", "--prune")
    assert len(Export(output_directory).ids) == 12


@pytest.mark.parametrize(
    ("heading", "rename", "expected"),
    [
        ("patient", str, "has no column of labels"),
        ("label", lambda name: name.replace("opacity", "opacities"), "No file has the label 'opacity'"),
    ],
)
def test_invalid_table_leaves_export_unchanged(source, output_directory, key, tmp_path, heading, rename, expected):
    table = write_table(tmp_path / "labels.csv", source)
    run_export(source, output_directory, key, "--labels", table, "--classes", "clear,opacity")
    before = read_directory(output_directory)
    write_table(table, source, heading, rename)
    assert expected in run_export(source, output_directory, key, "--labels", table, status=1)
    assert read_directory(output_directory) == before


@pytest.mark.parametrize("first_options", [["--classes", "clear,opacty"], ["--classes", "clear"]], ids=str)
def test_single_class_export_gets_default_split_fractions(tmp_path, output_directory, key, first_options):
    source = write_class_directories(tmp_path / "source", {"clear": 10, "opacity": 10})
    assert "8 training, 1 validation, 1 test" in run_export(source, output_directory, key, *first_options)
    assert "16 training, 2 validation, 2 test" in run_export(
        source, output_directory, key, "--classes", "clear,opacity"
    )


def test_failed_first_run_persists_no_setting(source, output_directory, key, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError("No space left")

    with monkeypatch.context() as patch:
        patch.setattr("monai_ppe.owner.export.publish.write_datalist", raise_disk_full)
        run_export(source, output_directory, key, "--size", 64, "--keep-text", status=1)
    table = write_table(tmp_path / "labels.csv", source)
    run_export(source, output_directory, key, "--labels", table, "--multi-label")
    run_export(source, tmp_path / "clean", key, "--labels", table, "--multi-label")
    assert read_directory(output_directory) == read_directory(tmp_path / "clean")


def test_export_rejects_url_as_output_directory(source, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "aws s3 sync" in run_export(source, "s3://bucket/export", key, status=1)
    assert "is a URL" in run_cli_expecting_error("keygen", "gs://bucket/key")
    assert "secret" not in run_cli_expecting_error("keygen", "sftp://user:secret@host/key")
    assert not list(tmp_path.glob("*:"))


def test_frozen_export_is_pruned_but_not_extended(tmp_path):
    stored = shutil.copytree(STORED / "v3", tmp_path / "v3")
    key = shutil.copy(STORED / "v1/public-test-secret.json", stored)
    frozen_export = stored / "export"
    run_cli("decrypt", frozen_export, tmp_path / "plaintext", "--key-file", key)
    with closing(sqlite3.connect(f"{key}.index")) as index:
        relative_paths = dict(index.execute("SELECT id, relative FROM sent"))
    for image_id, relative_path in relative_paths.items():
        (tmp_path / "source" / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"plaintext/{image_id}.png").rename(tmp_path / "source" / relative_path)
    before = read_directory(frozen_export)
    withdrawn_id = min(relative_paths)
    (tmp_path / "source" / relative_paths[withdrawn_id]).unlink()
    save_image(tmp_path / "source/train/clear/new.png", make_noise_image(99))

    assert "add --prune" in run_export(tmp_path / "source", frozen_export, key, "--zones", 2, status=1)
    assert read_directory(frozen_export) == before
    output = run_export(tmp_path / "source", frozen_export, key, "--zones", 2, "--prune")
    assert "held back: train/clear/new.png: the image is new" in output
    after = read_directory(frozen_export)
    assert before.keys() ^ after.keys() == {f"images/{withdrawn_id}.png"}
    before["manifest.json"] = before["manifest.json"].replace(b'"format_version": 2', b'"format_version": 3')
    assert [name for name in after if after[name] != before[name]] == ["datalist.json"]
    assert read_json(frozen_export / "manifest.json")["preprocessing_version"] == 2


def test_images_without_rows_are_kept_until_pruned(export_table, tmp_path, output_directory):
    export_table(write_monthly_images(tmp_path, 1, range(8)))
    january_entries = read_datalist(output_directory)
    february_rows = write_monthly_images(tmp_path, 2, range(4, 12))
    assert "kept: 8 files, such as 1-0: " in export_table(february_rows)
    assert (
        len(read_datalist(output_directory)) == 16
        and january_entries.items() <= read_datalist(output_directory).items()
    )
    assert "8 unchanged, 0 changed, 8 removed." in export_table(february_rows, "--prune")
    assert (
        len(read_directory(output_directory)) - 2
        == len(read_datalist(output_directory).keys() - january_entries.keys())
        == 8
    )


def test_carried_label_is_not_assigned_to_new_image_at_same_path(export_table, tmp_path, output_directory):
    rows = write_monthly_images(tmp_path, 1, range(4))
    export_table(rows)
    before = read_directory(output_directory)
    write_dicom(tmp_path / "archive/1-0", make_noise_image(99), PatientID="another")
    export_table(rows[1:])
    assert read_directory(output_directory) == before

    assert "kept: 1-0: the file has changed" in export_table(rows)
    assert len(read_datalist(output_directory)) == 5


def test_withdrawn_label_removes_image(export_table, tmp_path, output_directory):
    rows = write_monthly_images(tmp_path, 1, range(4))
    export_table(rows)
    assert "held back: 1-0: " in export_table([["1-0", "uncertain"], *rows[1:]])
    assert len(read_datalist(output_directory)) == 3


def test_narrower_selection_deletes_no_image(tmp_path, output_directory, key):
    write_dicom(tmp_path / "source/volume", make_noise_image(0, (5, 32, 32)), Modality="CT")
    write_dicom(tmp_path / "source/x-ray", make_noise_image(1), Modality="DX")
    run_export(tmp_path / "source", output_directory, key, "--slice", "all")
    before = read_directory(output_directory)
    assert "no longer selected" in run_export(tmp_path / "source", output_directory, key, "--slice", "middle")
    assert "kept: volume: left out by" in run_export(
        tmp_path / "source", output_directory, key, "--where", "Modality=DX"
    )
    (tmp_path / "source/volume").write_bytes(bytes(128) + b"DICM")
    run_export(tmp_path / "source", output_directory, key, "--prune", status=3)
    assert read_directory(output_directory) == before


def test_corrupt_carried_image_is_repaired_or_reported(export_table, tmp_path, output_directory, key):
    rows = write_monthly_images(tmp_path, 1, range(4))
    export_table(rows)
    before = read_directory(output_directory)
    image = output_directory / f"images/{read_file_report(key, output_directory)['1-0']['id']}.png"
    image.write_bytes(b"")
    assert "encrypted again: 1" in export_table(rows[1:])
    assert read_directory(output_directory) == before
    image.write_bytes(b"")
    (tmp_path / "archive/1-0").unlink()
    assert "no longer listed" in export_table(rows[1:])
    assert len(read_directory(output_directory)) - 2 == len(read_datalist(output_directory)) == 3


def test_new_patient_at_same_path_does_not_replace_image(tmp_path, output_directory, key):
    for patient in range(2):
        save_image(tmp_path / "source/scan.png", make_noise_image(patient))
        (tmp_path / "labels.csv").write_text(f"file,label,patient\nscan.png,{('ill', 'well')[patient]},{patient}")
        run_export(tmp_path / "source", output_directory, key, "--labels", tmp_path / "labels.csv")
    assert sorted(label for _, label in read_datalist(output_directory).values()) == [0, 1]
