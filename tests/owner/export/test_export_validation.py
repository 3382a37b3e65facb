"""Invalid options, unsafe paths and incompatible settings are rejected before anything is written."""

import shutil
from dataclasses import replace

import pytest
from conftest import create_seeded_key
from helpers import make_noise_image, read_directory, run_export, save_image, write_class_directories

from monai_ppe import register_scheme
from monai_ppe.owner.cipher import schemes

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"Ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_existing_export_rejects_other_key_or_settings(source, output_directory, key, tmp_path, monkeypatch):
    run_export(source, output_directory, key, "--classes", "well,ill")
    before = read_directory(output_directory)
    create_seeded_key(tmp_path / "other.key")
    assert "another key" in run_export(source, output_directory, tmp_path / "other.key", status=1)
    assert "size 32, not 64" in run_export(source, output_directory, key, "--size", 64, status=1)
    assert "zones 1, not 2" in run_export(source, output_directory, key, "--zones", 2, status=1)
    assert "channels 1, not 3" in run_export(source, output_directory, key, "--channels", 3, status=1)
    assert "without --keep-text" in run_export(source, output_directory, key, "--keep-text", status=1)
    assert "well,ill, in that order" in run_export(source, output_directory, key, "--classes", "ill,well", status=1)
    with monkeypatch.context() as patch:
        patch.setattr("monai_ppe.owner.export.compatibility.PREPROCESSING_VERSION", 99)
        assert "preprocessing_version" in run_export(source, output_directory, key, status=1)
    run_export(source, output_directory.rename(tmp_path / "moved"), key)
    (tmp_path / "moved").rename(output_directory)
    assert "accept-index" in run_export(source, output_directory, shutil.copy(key, tmp_path), status=1)
    assert read_directory(output_directory) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheme", "etc-gray"], "--public-data"),
        (["--scheme", "plain"], "--public-data"),
        (["--scheme", "rot13"], "Unknown scheme"),
        (["--size", 33], "not a multiple of block size 2"),
        (["--block-size", 4], "--public-data"),
        (["--size", 224, "--zones", 14], "the maximum is 8"),
        (["--zones", 4], "the minimum is 16 px"),
        (["--size", 224, "--zones", 5], "zones"),
        (["--zones", 0], "positive"),
        (["--where", "Modality"], "TAG=A,B"),
        (["--where", "Modallity=CR"], "did you mean Modality?"),
        (["--where", "PixelData=0"], "neither text nor a number"),
        (["--where", "Modality=CT"], "left out by --where Modality=CT"),
        (["--size", 100000], "--size must be"),
        (["--block-size", 0], "positive"),
        (["--classes", "a,A"], "repeated"),
        (["--classes", "cat,dog"], "not in --classes"),
        (["--slice", "top"], "--slice must be"),
        (["--labels", "missing.csv"], "missing.csv"),
    ],
)
def test_export_rejects_invalid_options(source, output_directory, key, options, message):
    assert message in run_export(source, output_directory, key, *options, status=1)
    assert not output_directory.exists()


def test_export_rejects_unsafe_output_directories(source, key, tmp_path):
    assert "key or its index is inside" in run_export(source, key.parent, key, status=1)
    assert "are nested" in run_export(source, source / "out", key, status=1)
    save_image(tmp_path / "holiday/a.png", make_noise_image(0))
    assert "not an export" in run_export(source, tmp_path / "holiday", key, status=1)


def test_plugin_scheme_requires_public_data(source, output_directory, key, monkeypatch):
    monkeypatch.setattr(schemes, "SCHEMES", dict(schemes.SCHEMES))
    identity_scheme = replace(schemes.find_scheme("tiles"), draw=schemes.find_scheme("plain").draw)
    with pytest.raises(ValueError, match="exists already"):
        register_scheme(identity_scheme)
    register_scheme(replace(identity_scheme, name="still"))
    write_class_directories(source, {"a": 2})
    assert "--public-data" in run_export(source, output_directory, key, "--scheme", "still", status=1)
    assert not output_directory.exists()
    assert "not protected" in run_export(source, output_directory, key, "--scheme", "still", "--public-data")
