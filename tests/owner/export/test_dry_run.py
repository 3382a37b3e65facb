"""`export --dry-run`."""

import pytest
from conftest import create_seeded_key
from helpers import SAMPLES, read_directory, read_file_report, run_export, write_class_directories

from monai_ppe.owner.export import ExportOptions, plan_export

pytestmark = pytest.mark.usefixtures("inline_workers")


def read_count_lines(output):
    lines = output[output.index("Images: ") :].splitlines()
    return lines[:3]


def test_dry_run_writes_nothing_and_matches_export(tmp_path):
    key = tmp_path / "key"
    create_seeded_key(key)
    table = tmp_path / "reports.csv"
    table.write_text((SAMPLES / "reports.csv").read_text() + "00099999,000999,01/03/2026,clear\n")
    options = ["--labels", table, "--where", "ViewPosition=PA,AP"]
    for _ in range(2):  # before the key has an index, and after
        before = read_directory(tmp_path)
        planned = run_export(SAMPLES / "studies", tmp_path / "out", key, *options, "--dry-run")
        assert read_directory(tmp_path) == before
        actual = run_export(SAMPLES / "studies", tmp_path / "out", key, *options)
        assert read_count_lines(actual) == read_count_lines(planned.replace("would hold", "holds"))
    for part in ("Files by modality: ", "LL 0 of ", "Class opacity: ", "00099999"):
        assert part in planned


def test_dry_run_predicts_splits_and_pruned_count(tmp_path, key):
    source = write_class_directories(tmp_path / "source", {"ill": 15, "well": 15})
    output_directory = tmp_path / "out"
    with plan_export(ExportOptions(source=source, output_directory=output_directory, key_file=key)) as plan:
        planned = {file.relative_path: file.split for file in plan.list_files()}
    assert not output_directory.exists()
    run_export(source, output_directory, key)
    assert planned == {file: row["split"] for file, row in read_file_report(key, output_directory).items()}
    (source / "ill/ill0.png").unlink()
    assert "0 new, 29 unchanged, 0 changed, 1 removed." in run_export(
        source, output_directory, key, "--dry-run", "--prune"
    )
