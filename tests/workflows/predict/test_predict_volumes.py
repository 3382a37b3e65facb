"""`predict` with a model of volumes, and an export of volumes under `features`."""

import numpy as np
import pydicom
import pytest
from encoder_helpers import write_tiny_encoder
from feature_export_helpers import SIZE, export_features
from helpers import (
    make_noise_image,
    read_csv,
    read_file_report,
    run_cli,
    run_cli_expecting_error,
    run_export,
    save_image,
)
from volume_helpers import draw_phantom, write_nifti, write_series

import monai_ppe as ppe
from monai_ppe.core.manifest import Export
from monai_ppe.owner.export import feature_steps
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.checkpoint import save_model
from monai_ppe.server.models.classifier import Classifier

pytestmark = pytest.mark.usefixtures("inline_workers")


def save_untrained_model(path, export, network, **settings):
    cipher = export.manifest.cipher
    spec = DataSpec(
        cipher=cipher,
        classes=["normal", "lesion"],
        class_tags=["a", "b"],
        named_classes=True,
        text_blanked=False,
        key_fingerprint=export.manifest.key_fingerprint if cipher.is_features else None,
    )
    model = Classifier(network, spec, **settings).eval()
    save_model(path, model)
    return model


def test_predict_uses_the_models_windows_and_reports_its_key_slices(tmp_path, key, monkeypatch):
    paths = write_series(tmp_path / "source", draw_phantom(shape=(6, 32, 32)))
    run_export(tmp_path / "source", tmp_path / "out", key, "--window", "lung", "--depth", 8, "--keep-text")
    export = Export(tmp_path / "out")
    model = save_untrained_model(tmp_path / "model.pt", export, "zonenet2", width=2)
    save_image(tmp_path / "source/photo.png", make_noise_image(0))
    weights = np.eye(8, dtype=np.float32)[:, [3, 3]]  # after one slice of padding, the third file
    monkeypatch.setattr(Classifier, "compute_slice_weights", lambda *_: weights)
    arguments = ("predict", tmp_path / "source", "--model", tmp_path / "model.pt", "--key-file", key)
    arguments += ("--out", tmp_path / "a.csv")

    assert "omit --slice" in run_cli_expecting_error(*arguments, "--slice", "all")
    assert "reads the windows -600,1500" in run_cli_expecting_error(*arguments, "--window", "bone")
    output = run_cli(*arguments, "--explain", tmp_path / "why", "--dicom", tmp_path / "reports")
    assert "Classified 1 volumes" in output and "1 files were skipped" in output
    (row,) = read_csv(tmp_path / "a.csv")
    assert [row["id"]] == export.ids
    assert float(row["probability_lesion"]) == pytest.approx(model.classify(export.read(row["id"]))["lesion"], abs=1e-3)
    assert len(list((tmp_path / "why").glob("*.png"))) == 1

    (report,) = map(pydicom.dcmread, (tmp_path / "reports").rglob("*.dcm"))
    references = [element.value for element in report.iterall() if element.keyword == "ReferencedSOPInstanceUID"]
    counts = [references.count(pydicom.dcmread(path).SOPInstanceUID) for path in paths]
    assert min(counts) >= 1 and np.argmax(counts) == 2


def test_predict_applies_the_window_of_a_model_of_slices(tmp_path, key):
    write_nifti(tmp_path / "source/a.nii", draw_phantom(shape=(3, 32, 32)))
    run_export(tmp_path / "source", tmp_path / "out", key, "--slice", "all", "--window", "soft-tissue", "--keep-text")
    export = Export(tmp_path / "out")
    save_untrained_model(tmp_path / "model.pt", export, "zonenet2", width=2)
    options = ("--model", tmp_path / "model.pt", "--key-file", key, "--out", tmp_path / "a.csv", "--slice", "all")
    run_cli("predict", tmp_path / "source", *options)
    assert {row["id"] for row in read_csv(tmp_path / "a.csv")} == set(export.ids)


def test_features_are_fitted_on_training_slices_with_content(tmp_path, key, monkeypatch):
    for seed in range(8):
        split = "train" if seed < 6 else "val"
        phantom = draw_phantom(seed, shape=(20, SIZE, SIZE), noise=40)
        phantom.values[:2] = -1000
        write_nifti(tmp_path / f"source/{split}/class{seed % 2}/{seed}.nii", phantom)
    row_counts = []

    def fit_and_count(raw_features, fit=feature_steps.fit_projection, **settings):
        row_counts.append(len(raw_features))
        return fit(raw_features, **settings)

    monkeypatch.setattr(feature_steps, "fit_projection", fit_and_count)
    options = ("--window", "soft-tissue", "--depth", 24, "--encoder", write_tiny_encoder(tmp_path))
    assert "holds 8 volumes" in export_features(tmp_path / "source", tmp_path / "out", key, *options)
    assert row_counts == [6 * 18]

    export = Export(tmp_path / "out")
    image_id = read_file_report(key, tmp_path / "out")["val/class0/6.nii"]["id"]
    ciphertext = export.read(image_id)
    assert ciphertext.any(axis=(0, 1, 2)).tolist() == [False] * 4 + [True] * 18 + [False] * 2
    path = tmp_path / "source/val/class0/6.nii"
    loaded = ppe.LoadEncrypted(key, like=export.directory, keep_text=True)(path)
    assert loaded.meta["id"] == image_id and np.abs(np.asarray(loaded, int) - ciphertext).max() <= 1

    save_untrained_model(tmp_path / "model.pt", export, "feature_head")
    run_cli("predict", path, "--model", tmp_path / "model.pt", "--key-file", key, "--out", tmp_path / "a.csv")
    assert [row["id"] for row in read_csv(tmp_path / "a.csv")] == [image_id]
