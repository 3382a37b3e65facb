"""A model from the server never raises what an export or a transform reveals."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from helpers import (
    STORED,
    make_noise_image,
    make_smooth_image,
    read_directory,
    run_cli,
    run_cli_expecting_error,
    run_export,
    save_image,
    write_class_directories,
)

from monai_ppe import Cipher, LoadEncrypted, PerceptualDecrypt, PPEError
from monai_ppe.core.manifest import Export
from monai_ppe.owner import export as exporting

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return save_image(tmp_path / "source/a.png", make_smooth_image(0, 32, grain=1)[0]).parent


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def make_spec(key, size=32, channels=1, **settings):
    return Cipher(key, **settings).describe(channels, size, 1)


def make_model(spec):
    return SimpleNamespace(spec=SimpleNamespace(cipher=spec, text_blanked=False, key_fingerprint=None))


@pytest.mark.parametrize("settings", [{"zones": 2}, {"size": 226}, {"channels": 3}], ids=str)
def test_export_requires_explicit_revealing_setting_on_first_use(source, key, tmp_path, settings):
    spec = make_spec(key, **settings)
    ((name, value),) = settings.items()

    def export_like(directory, **user_settings):
        like = exporting.ModelInput(spec)
        options = {
            "source": source,
            "output_directory": tmp_path / directory,
            "key_file": key,
            "like": like,
            **user_settings,
        }
        exporting.run_export(exporting.ExportOptions(**options))

    run_export(source, tmp_path / "public", key, f"--{name}", value, "--public-data")
    with pytest.raises(PPEError, match=f"asks for --{name} {value}"):
        export_like("first")
    assert not (tmp_path / "first").exists()
    export_like("first", **settings)
    export_like("second")
    assert getattr(Export(tmp_path / "second").manifest.cipher, name) == value


@pytest.mark.parametrize(
    "settings",
    [{"zones": 2}, {"size": 448}, {"scheme": "etc"}, {"block_size": 4, "visible_bits": 5}, {"visible_bits": 8}],
    ids=str,
)
def test_transform_requires_explicit_revealing_setting(key, settings):
    spec = make_spec(key, **settings)
    name, value = next(iter(settings.items()))
    with pytest.raises(PPEError, match=f"asks for {name}={value!r}"):
        LoadEncrypted(key, like=make_model(spec))
    expected = LoadEncrypted(key, like=spec).cache_key
    assert LoadEncrypted(key, like=make_model(spec), **settings).cache_key == expected
    assert repr(PerceptualDecrypt(key, like=make_model(spec)).encryption.cipher) in expected


def test_transform_accepts_exported_settings_and_still_redacts(source, key, tmp_path):
    run_export(source, tmp_path / "out", key, "--zones", 2, "--keep-text")
    model = make_model(Export(tmp_path / "out").manifest.cipher)
    encryption = LoadEncrypted(key, like=model).encryption
    assert encryption.redact_text and encryption.cipher.zones == 2


def test_like_copies_all_cipher_settings(source, output_directory, key, tmp_path):
    save_image(source / "a.png", make_noise_image(0, (64, 64)))
    run_export(source, tmp_path / "first", key, "--size", 64, "--zones", 2, "--channels", 3)
    cipher = Export(tmp_path / "first").manifest.cipher
    options = exporting.ExportOptions(
        source=source, output_directory=output_directory, key_file=key, like=exporting.ModelInput(cipher)
    )
    exporting.run_export(options)
    assert read_directory(output_directory) == read_directory(tmp_path / "first")
    with pytest.raises(ValueError, match="reads zones 2, not 4; omit --zones"):
        exporting.run_export(replace(options, zones=4))
    with pytest.raises(ValueError, match="not for private data"):
        exporting.run_export(replace(options, like=exporting.ModelInput(replace(cipher, visible_bits=8))))


def test_like_reads_settings_from_checkpoint(output_directory, key, tmp_path):
    from monai_ppe.server.models.checkpoint import save_model
    from monai_ppe.server.training.network_setup import create_classifier

    source = write_class_directories(tmp_path / "source", {"a": 2, "b": 2})
    run_export(source, tmp_path / "first", key, "--size", 64, "--zones", 2)
    save_model(tmp_path / "model.pt", create_classifier("zonenet", str(tmp_path / "first")))
    run_cli("export", source, output_directory, "--key-file", key, "--like", tmp_path / "model.pt")
    assert read_directory(output_directory) == read_directory(tmp_path / "first")


def test_like_rejects_model_with_4_px_tiles(source, output_directory, key):
    save_image(source / "a.png", make_noise_image(0))
    assert "tiles of 4 px" in run_cli_expecting_error(
        "export", source, output_directory, "--key-file", key, "--like", STORED / "v2/model.pt"
    )
    assert not output_directory.exists()
