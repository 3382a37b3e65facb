import csv
import re
import shlex
from collections import Counter
from importlib import import_module
from pathlib import Path

import pytest
from encoder_helpers import write_tiny_encoder
from helpers import (
    make_noise_image,
    read_directory,
    read_json,
    run_cli,
    run_cli_expecting_error,
    save_image,
    write_class_directories,
)
from volume_helpers import draw_phantom, write_nifti, write_series

from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Export
from monai_ppe.owner.export import ExportOptions, plan_export
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.workflows.trial import comparison, references, sampling, training
from monai_ppe.workflows.trial.loading import load_trial_dataset
from monai_ppe.workflows.trial.run import TrialOptions, run_trial


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch, inline_workers):
    load_config = training.load_training_config
    overrides = {"epochs": 4, "model_name": "test_efficientnet"}
    monkeypatch.setattr(training, "load_training_config", lambda name: load_config(name) | overrides)
    monkeypatch.setattr(training, "_CNN_EPOCHS", 1)
    monkeypatch.setattr(training, "_MIN_CNN_STEPS", 1)
    monkeypatch.setattr(references, "_MAX_STEP_COUNT", 5)
    monkeypatch.setattr("monai_ppe.audit.attacks.learned_reconstruction._MAX_EXAMPLE_COUNT", 100)
    monkeypatch.setattr("monai_ppe.core.metrics.RESAMPLE_COUNT", 50)
    monkeypatch.setattr(comparison, "_THUMBNAIL_SIZES", (4,))


def read_rows(directory):
    with open(directory / "trial.csv", newline="") as file:
        return {row["input"]: row for row in csv.DictReader(file)}


def read_commands(directory):
    page = (directory / "trial.html").read_text()
    return [command.replace("&#39;", "'") for command in re.findall("monai-ppe export ([^<]+)</pre>", page)]


@pytest.fixture(scope="module")
def volume_source(tmp_path_factory):
    """24 training, 8 validation and 2 test volumes of 4 to 6 slices. The first four are DICOM series."""
    source = tmp_path_factory.mktemp("volumes")
    lines = ["file,label,split"]
    for index, split in enumerate(["train"] * 24 + ["validation"] * 8 + ["test"] * 2):
        phantom = draw_phantom(index, shape=(4 + index % 3, 32, 32))
        phantom.values[index % 4, 8:24, 8:24] += 150 * (index % 2)
        if index < 4:
            name = f"series{index}"
            write_series(source / name, phantom, PatientID=name)
        else:
            name = write_nifti(source / f"{index}.nii", phantom).name
        lines.append(f"{name},{'lesion' if index % 2 else 'normal'},{split}")
    (source / "labels.csv").write_text("\n".join(lines))
    return source


def load_volumes(source, tmp_path, key, **options):
    options = {"labels": source / "labels.csv", "windows": ("soft-tissue",), "keep_text": True} | options
    return load_trial_dataset(
        ExportOptions(source=source, output_directory=tmp_path / "out", key_file=key, **options), 32
    )


def test_trial_compares_settings_stores_splits_and_suggests_valid_export_commands(tmp_path, key, monkeypatch):
    encoded_counts = []
    encode = Encoder.encode_with_feature_map

    def count_and_encode(encoder, images, zones):
        encoded_counts.append(len(images))
        return encode(encoder, images, zones)

    monkeypatch.setattr(Encoder, "encode_with_feature_map", count_and_encode)
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "my images", {"smooth": 70, "rough": 70})
    options = "--size", 32, "--classes", "smooth,rough", "--keep-text", "--scheme", "le"
    options += "--encoder", write_tiny_encoder(tmp_path / "weights")
    Path("my images/rough/truncated.png").write_bytes((tmp_path / "my images/rough/rough0.png").read_bytes()[:20])
    user_file = tmp_path / "trial/trial.json"
    user_file.parent.mkdir()
    user_file.write_text("mine")
    output = run_cli("trial", "my images", "--out", "trial", "--key-file", key, "--no-pretrained", *options, status=3)

    assert "failed: rough/truncated.png" in output
    assert "Files: 140 exported, 0 skipped, 0 held back, 1 failed." in output
    (dated_copy,) = user_file.parent.glob("trial-*")
    assert dated_copy.read_text() == "mine"
    report = read_json(tmp_path / "trial/trial.json")
    assert list(report["by_zones"]) == ["1", "2"] and report["zones"] == 1
    assert report["by_zones"]["1"]["auc"] > 0.9
    assert not any("not recorded" in caution for caution in report["cautions"])
    rows = read_rows(tmp_path / "trial")
    assert all(float(rows[name]["auc"]) > 0.9 for name in ("features, no zones", "thumbnail, 4 px", "plaintext"))
    assert [rows["le"][name] for name in ("kind", "attack", "equivalent_resolution")] == [
        "public only",
        "known plaintext",
        "32",
    ]
    assert rows["features, 2 zones"]["psnr"] and sum(encoded_counts) == 112 + 14
    assert not list(key.parent.glob("*projection*"))

    page = (tmp_path / "trial/trial.html").read_text()
    commands = read_commands(tmp_path / "trial")
    assert len(commands) == 4 and "--scheme le" not in page
    assert "rough/truncated.png" in page
    write_class_directories(tmp_path / "my images", {"smooth": 30, "rough": 30}, start=100)
    with plan_export(ExportOptions(source="my images", output_directory=tmp_path / "OUT", key_file=key)) as dry_run:
        splits = Counter(
            file.split for file in dry_run.list_files() if int(re.sub(r"\D", "", file.relative_path)) < 100
        )
    assert splits == {"training": 112, "validation": 14, "test": 14}  # as the trial recorded them
    for command, scheme in (commands[0], "tiles"), (commands[-1].replace("OUT", "OUT2"), "features"):
        arguments = shlex.split(command)
        run_cli("export", *arguments, status=3)
        manifest = Export(Path(arguments[1])).manifest
        assert (manifest.cipher.scheme, manifest.classes) == (scheme, ["smooth", "rough"])


@pytest.mark.parametrize(
    ("cause", "expected_reason"),
    [("offline", "could not be downloaded"), ("no pretrained", "--no-pretrained"), ("few images", "at least")],
)
def test_trial_completes_silently_and_reports_why_features_did_not_run(
    tmp_path, key, monkeypatch, capfd, cause, expected_reason
):
    def fail_download(*arguments, **keywords):
        raise ConnectionError("no route")

    import_module("timm")  # it binds these functions when it is imported, and would keep the mocks
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    source = write_class_directories(tmp_path / "source", {"smooth": 20, "rough": 20})
    options = TrialOptions(
        source={"source": source, "size": 16, "keep_text": True},
        output_directory=tmp_path / "trial",
        key_file=key,
        encoder=write_tiny_encoder(tmp_path) if cause == "few images" else None,
        pretrained=cause != "no pretrained",
    )
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)  # a progress bar appears only on a terminal
    result = run_trial(options)

    assert capfd.readouterr() == ("", "")
    assert [row.setting.name for row in result.rows] == ["tiles, no zones", "thumbnail, 4 px"]
    assert [row.setting.name for row in result.skipped_rows] == ["features, no zones", "features, 2 zones"]
    assert "features, 2 zones" in result.recommendation.cautions[-1]
    assert expected_reason in read_rows(tmp_path / "trial")["features, 2 zones"]["not_run"]
    assert expected_reason in (tmp_path / "trial/trial.html").read_text()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--scheme", "etc-grey"), "etc-grey"),
        (("--scheme", "etc", "--size", 40), "multiple of 16"),
        (("--encoder", "missing.safetensors"), "missing.safetensors"),
    ],
)
def test_invalid_option_is_rejected_before_any_output(tmp_path, options, expected):
    assert expected in run_cli_expecting_error("trial", tmp_path, "--out", tmp_path / "trial", *options)
    assert not (tmp_path / "trial").exists()


def test_failed_trial_stores_no_split(tmp_path, key):
    source = write_class_directories(tmp_path / "source", {"clear": 10, "opacity": 10})
    key_files = read_directory(key.parent)
    options = "--out", tmp_path / "trial", "--key-file", key, "--size", 32
    assert "opacty" in run_cli_expecting_error("trial", source, *options, "--classes", "clear,opacty")
    assert read_directory(key.parent) == key_files


def test_trial_rejects_unlabeled_images(tmp_path):
    for index in range(4):
        save_image(tmp_path / f"source/{index}.png", make_noise_image(index))
    assert "needs labels" in run_cli_expecting_error("trial", tmp_path / "source", "--out", tmp_path / "trial")


def test_trial_scores_volumes_under_approved_settings_and_suggests_a_valid_command(
    tmp_path, key, monkeypatch, volume_source
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sampling, "_MAX_SLICE_COUNTS", {"training": 119, "validation": 119})
    monkeypatch.setattr(sampling, "_MIN_REDUCED_DEPTH", 5)
    options = "--labels", volume_source / "labels.csv", "--window", "soft-tissue", "--size", 32, "--keep-text"
    encoder = write_tiny_encoder(tmp_path / "weights")
    run_cli("trial", volume_source, "--out", "trial", "--key-file", key, "--encoder", encoder, *options)

    rows = read_rows(tmp_path / "trial")
    assert list(rows) == ["tiles, no zones", "features, no zones", "thumbnail, 4 px", "histogram", "plaintext"]
    assert all(float(row["auc"]) > 0.8 for row in rows.values())
    assert "24 training volumes" in (tmp_path / "trial/trial.html").read_text()
    assert read_json(tmp_path / "trial/trial.json")["reduced_depth"] == 5
    run_cli("export", *shlex.split(read_commands(tmp_path / "trial")[0]))
    spec = Export(tmp_path / "OUT").manifest.cipher
    assert (spec.scheme, spec.depth, spec.windows) == ("tiles", 5, "40,400")


def test_padding_is_dropped_and_windows_become_channels(tmp_path, key, volume_source):
    dataset, _ = load_volumes(volume_source, tmp_path, key, depth=9, windows=("soft-tissue", "bone"))
    assert Counter(dataset.slice_counts) == {4: 11, 5: 11, 6: 10}
    assert dataset.images.shape == (159, 3, 32, 32)


def test_explicit_depth_is_kept_and_fewer_volumes_are_drawn(tmp_path, key, monkeypatch, volume_source):
    monkeypatch.setattr(sampling, "_MAX_SLICE_COUNTS", {"training": 60, "validation": 60})
    monkeypatch.setattr(sampling, "_MIN_REDUCED_DEPTH", 2)
    dataset, summary = load_volumes(volume_source, tmp_path, key, depth="all")
    assert summary.reduced_depth is None and max(dataset.slice_counts) == 6
    assert 54 < dataset.training_slice_count <= 60
    assert f"{dataset.training_count} of the 24 training volumes" in summary.notes[0]


def test_slices_are_windowed_as_in_their_volumes(tmp_path, key, volume_source):
    volumes, _ = load_volumes(volume_source, tmp_path, key)
    slices, _ = load_volumes(volume_source, tmp_path, key, slices="middle")
    assert not slices.is_volume and len(slices.images) == 32
    assert {image.tobytes() for image in slices.images} <= {image.tobytes() for image in volumes.images}


@pytest.mark.parametrize("slices", [None, "middle"])
def test_ct_without_a_window_is_rejected_with_the_option(tmp_path, key, volume_source, slices):
    with pytest.raises(PPEError, match="--window"):
        load_volumes(volume_source, tmp_path, key, windows=(), slices=slices)
