"""The counts in the summary of an export and of a dry run."""

import shutil

import pytest
from encoder_helpers import write_tiny_encoder
from feature_export_helpers import SIZE, write_feature_source
from helpers import make_noise_image, save_image, write_class_directories, write_dicom
from volume_helpers import draw_phantom, write_series

from monai_ppe.owner.export import ExportOptions, pipeline, plan_export, publish, run_export

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"ill": 3, "well": 3})


@pytest.fixture
def create_options(tmp_path, key):
    defaults = {"source": tmp_path / "source", "output_directory": tmp_path / "out", "size": 32, "public_data": True}
    return lambda **values: ExportOptions(key_file=key, **defaults | values)


def get_changes(summary):
    """Return the nonzero counts, by name."""
    assert summary.total_count == summary.new_count + summary.unchanged_count + summary.changed_count
    names = ("new", "unchanged", "replaced", "relabeled", "removed")
    return {name: count for name in names if (count := getattr(summary, f"{name}_count"))}


def plan_changes(options):
    with plan_export(options) as plan:
        return get_changes(plan.create_summary())


def assert_changes(options, **expected):
    assert plan_changes(options) == expected
    assert get_changes(run_export(options)) == expected


def test_summary_has_counts_classes_and_separate_warnings(source, create_options):
    (source / "ill/notes.txt").write_text("text")
    (source / "ill/corrupt.png").write_bytes((source / "ill/ill0.png").read_bytes()[:20])
    save_image(source / "unsorted.png", make_noise_image(9))
    summary = run_export(create_options())
    assert (summary.exported_file_count, summary.skipped_file_count) == (6, 1)
    assert (summary.excluded_file_count, summary.failed_count) == (1, 1)
    assert summary.classes == ["ill", "well"]
    assert sum(summary.split_counts.values()) == 6 and sum(summary.class_counts["ill"].values()) == 3
    assert summary.info_lines[0] == "Images: 6 new, 0 unchanged, 0 changed, 0 removed."
    assert summary.warnings[0].startswith("Patient ids are missing")
    assert not set(summary.warnings) & set(summary.info_lines)


def test_changes_are_relative_to_last_run(source, create_options):
    options = create_options()
    assert_changes(options, new=6)
    assert_changes(options, unchanged=6)
    (source / "ill/ill0.png").rename(source / "ill/renamed.png")
    assert_changes(options, unchanged=6)
    (source / "ill/ill1.png").rename(source / "well/ill1.png")
    save_image(source / "well/well0.png", make_noise_image(7))
    save_image(source / "well/added.png", make_noise_image(8))
    (source / "well/well1.png").unlink()
    assert_changes(options, new=1, unchanged=4, replaced=1, relabeled=1)
    assert_changes(create_options(prune=True, classes=("ILL", "WELL")), unchanged=6, removed=1)


def test_touched_file_is_unchanged_except_in_dry_run(source, create_options):
    run_export(create_options())
    (source / "ill/ill0.png").touch()
    assert plan_changes(create_options()) == {"unchanged": 5, "replaced": 1}
    assert get_changes(run_export(create_options())) == {"unchanged": 6}


def test_copied_source_is_unchanged_and_dropped_source_is_removed(tmp_path, source, create_options):
    run_export(create_options())
    copy = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    assert_changes(create_options(source=copy), unchanged=6)
    other = write_class_directories(tmp_path / "other", {"ill": 1, "well": 1}, start=10)
    assert_changes(create_options(source=other, prune=True, drop_sources=(str(copy),)), new=2, removed=6)


def test_other_instance_at_same_path_is_not_a_replacement(tmp_path, create_options):
    write_dicom(tmp_path / "source/image", make_noise_image(0))
    run_export(create_options())
    write_dicom(tmp_path / "source/image", make_noise_image(1))
    assert_changes(create_options(prune=True), new=1, removed=1)


@pytest.mark.parametrize(
    ("module", "step"), [(pipeline, "select_images"), (publish, "_write_images"), (pipeline, "write_report")]
)
def test_resumed_run_reports_changes_of_interrupted_run(source, create_options, monkeypatch, module, step):
    def interrupt(*_):
        raise KeyboardInterrupt

    def interrupt_export():
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(module, step, interrupt)
            run_export(options)

    options = create_options(prune=True)
    interrupt_export()
    assert_changes(options, new=6)
    (source / "ill/ill0.png").unlink()
    save_image(source / "well/well0.png", make_noise_image(7))
    interrupt_export()
    assert_changes(options, unchanged=4, replaced=1, removed=1)
    assert_changes(options, unchanged=5)


def test_series_that_gains_slices_is_replaced(tmp_path, create_options):
    write_series(tmp_path / "source/a", draw_phantom(0, shape=(5, 32, 32)), WindowCenter=40, WindowWidth=400)
    late_file = min((tmp_path / "source/a").iterdir())
    moved_file = late_file.rename(tmp_path / "late")
    options = create_options(folders="none")
    assert_changes(options, new=1)
    moved_file.rename(late_file)
    assert_changes(options, replaced=1)
    (tmp_path / "source/a").rename(tmp_path / "source/b")
    assert_changes(options, unchanged=1)


def test_features_are_counted_by_final_id(tmp_path, create_options):
    image_count = len(list(write_feature_source(tmp_path / "source").rglob("*.png")))
    options = create_options(scheme="features", size=SIZE, encoder=write_tiny_encoder(tmp_path))
    assert get_changes(run_export(options)) == {"new": image_count}
    next((tmp_path / "source").rglob("*.png")).touch()
    assert get_changes(run_export(options)) == {"unchanged": image_count}
