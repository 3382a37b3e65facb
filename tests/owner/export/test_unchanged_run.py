"""A rerun is skipped only if it would change nothing."""

import os
import shutil
from dataclasses import replace

import pytest
from helpers import make_noise_image, read_directory, save_image, write_class_directories

from monai_ppe.owner.export import ExportOptions, run_export
from monai_ppe.owner.sources import directory_source

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def options(tmp_path, key):
    """The options of a finished export, with one file that has no row."""
    source = write_class_directories(tmp_path / "source", {"ill": 2, "well": 2})
    labels = tmp_path / "labels.csv"
    labels.write_text("file,label\nill0,ill\nill1,ill\nwell0,well\nabsent,well\n")
    output_directory = tmp_path / "out"
    options = ExportOptions(
        source=source, output_directory=output_directory, key_file=key, labels=labels, size=32, public_data=True
    )
    run_export(options)
    return options


def is_skipped(summary):
    return summary.notes[0].startswith("Nothing has changed")


def test_unchanged_rerun_writes_nothing_and_equals_full_rerun(tmp_path, options):
    before = read_directory(tmp_path)
    summary = run_export(options)
    assert is_skipped(summary) and read_directory(tmp_path) == before
    (options.source / "ill/ill0.png").touch()
    full_summary = run_export(options)
    assert not is_skipped(full_summary) and summary.causes and summary.warnings
    assert replace(summary, notes=[]) == replace(full_summary, notes=[])


def flip_last_bit(path):
    """Keep the file's size and modification time."""
    info, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    os.utime(path, ns=(info.st_atime_ns, info.st_mtime_ns))


CHANGES = {
    "added file": lambda options: save_image(options.source / "well/absent.png", make_noise_image(9)),
    "deleted file": lambda options: (options.source / "ill/ill0.png").unlink(),
    "edited label": lambda options: options.labels.write_text(options.labels.read_text().replace("1,ill", "1,well")),
    "corrupt image": lambda options: flip_last_bit(min(options.output_directory.glob("images/*"))),
    "missing image": lambda options: min(options.output_directory.glob("images/*")).unlink(),
    "missing manifest": lambda options: (options.output_directory / "manifest.json").unlink(),
    "untracked file": lambda options: (options.output_directory / "images/notes.txt").touch(),
    "missing report": lambda options: shutil.rmtree(next(options.key_file.parent.glob("*.reports"))),
    "other export": lambda options: run_export(replace(options, output_directory=options.source.with_name("other"))),
}


@pytest.mark.parametrize("change", CHANGES)
def test_rerun_after_change_is_not_skipped(options, change):
    CHANGES[change](options)
    assert not is_skipped(run_export(options))


def test_two_unchanged_exports_of_one_key_are_both_skipped(options):
    other_options = replace(options, output_directory=options.source.with_name("other"))
    run_export(other_options)
    assert not is_skipped(run_export(options))
    assert is_skipped(run_export(other_options)) and is_skipped(run_export(options))

    other_labels = options.labels.with_name("other.csv")
    other_labels.write_text(options.labels.read_text().replace("1,ill", "1,well"))
    assert run_export(replace(other_options, labels=other_labels)).relabeled_count == 1
    assert not is_skipped(run_export(options))


def test_rerun_with_other_options_is_not_skipped(options):
    assert run_export(replace(options, classes=("ILL", "WELL"))).classes == ["ILL", "WELL"]


def test_failed_file_is_read_again(options):
    (options.source / "corrupt.png").write_bytes(b"")
    assert run_export(options).failed_count == 1
    assert not is_skipped(run_export(options))


def test_repair_is_reported_once(options):
    CHANGES["missing image"](options)
    assert any("encrypted again" in warning for warning in run_export(options).warnings)
    summary = run_export(options)
    assert is_skipped(summary) and not any("encrypted again" in warning for warning in summary.warnings)


def test_files_with_equal_size_and_times_have_distinct_signatures():
    infos = [os.stat_result((0, inode, 0, 0, 0, 0, 100, 0, 0, 0)) for inode in (1, 2)]
    assert len(set(map(directory_source._format_signature, infos))) == 2
