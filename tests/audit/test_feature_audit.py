"""`monai-ppe audit` on a `features` export."""

import shutil
from types import SimpleNamespace

import pytest
from conftest import create_seeded_key
from feature_export_helpers import write_feature_export
from helpers import make_noise_image, read_json, run_cli, run_cli_expecting_error, save_image

from monai_ppe.audit import scores
from monai_ppe.audit.features import audit_result, known_projection, sample
from monai_ppe.core.manifest import Export


@pytest.fixture(scope="module")
def exported(tmp_path_factory, inline_workers):
    directory = tmp_path_factory.mktemp("features")
    key = create_seeded_key(directory / "keys/owner.key")
    write_feature_export(directory, key)
    return SimpleNamespace(directory=directory / "out", key=key, source=directory / "source")


@pytest.fixture
def source(exported, tmp_path):
    """The source directory, which is restored after the test."""
    backup = shutil.copytree(exported.source, tmp_path / "backup")
    yield exported.source
    shutil.copytree(backup, exported.source, dirs_exist_ok=True)


@pytest.mark.parametrize(("limit", "status", "verdict"), [(8, 0, "not recovered"), (0, 4, "recovered")])
def test_report_has_both_attackers_and_verdict_follows_limit(exported, tmp_path, monkeypatch, limit, status, verdict):
    monkeypatch.setattr(audit_result, "TRAINING_STEPS", 0)
    monkeypatch.setattr(audit_result, "INVERSION_STEPS", 1)
    monkeypatch.setattr(scores, "DETAIL_LIMIT", 1.1)  # the images have no detail but their blocks' edges
    monkeypatch.setattr(audit_result, "_BASELINE_FACTOR", 0)
    monkeypatch.setitem(known_projection.THUMBNAIL_LIMITS, 1, limit)
    run_cli("audit", exported.directory, "--key-file", exported.key, "--out", tmp_path, status=status)

    report = read_json(tmp_path / "report.json")
    assert report["verdict"] == verdict
    assert report["originals"] == {"read": 120, "unavailable": 0}
    assert report["redrawn"]["psnr"] > report["without_ciphertext"]["psnr"]
    assert all(attack["control"]["psnr"] > attack["psnr"] for attack in report["known_projection"].values())
    assert report["unknown_projection"]["Third moments"]["control"]["trials"] == 30
    assert "Guessing a burned-in name from a list" in report["not_tried"]
    page = (tmp_path / "report.html").read_text()
    assert "patient images" in page and "Gradient descent" in page and "Pairwise distances" in page


def test_missing_and_changed_originals_are_skipped(exported, source):
    missing_path, changed_path = sorted(source.glob("train/dark/*"))[:2]
    missing_path.unlink()
    save_image(changed_path, make_noise_image(0))
    loaded = sample.load_feature_sample(Export(exported.directory), exported.key, None, None)
    assert (len(loaded.originals), loaded.unavailable_count, len(loaded.ciphertext)) == (118, 2, 120)
    expected = loaded.cipher.scramble(loaded.originals[-4:]).astype(int)
    assert abs(loaded.ciphertext[114:118] - expected).max() <= 1


def test_deleted_source_is_an_error_and_writes_nothing(exported, source, tmp_path):
    shutil.rmtree(source)
    message = run_cli_expecting_error("audit", exported.directory, "--key-file", exported.key, "--out", tmp_path / "a")
    assert "0 of the required 32" in message and str(source) in message and "Restore the source" in message
    assert not (tmp_path / "a").exists()
