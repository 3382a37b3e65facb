"""`monai-ppe decrypt`."""

import numpy as np
import pytest
from conftest import create_seeded_key
from helpers import (
    make_noise_image,
    read_directory,
    run_cli,
    run_cli_expecting_error,
    run_export,
    save_image,
    write_class_directories,
)
from PIL import Image


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"Ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_decrypt_reports_wrong_key_and_corrupt_files(source, output_directory, key, tmp_path):
    run_export(source, output_directory, key)
    create_seeded_key(tmp_path / "other.key")
    command, image = (
        ("decrypt", output_directory, tmp_path / "plaintext", "--key-file", key),
        next((output_directory / "images").iterdir()),
    )
    assert "Wrong key" in run_cli_expecting_error(*command[:-1], tmp_path / "other.key")
    assert "inside the export" in run_cli_expecting_error(
        "decrypt", output_directory, output_directory / "plaintext", "--key-file", key
    )
    save_image(image, np.array(Image.open(image))[::-1])
    assert "altered" in run_cli_expecting_error(*command) and len(list((tmp_path / "plaintext").iterdir())) == 19
    image.unlink()
    assert "is missing" in run_cli_expecting_error(*command)
    (output_directory / "datalist.json").write_text(
        (output_directory / "datalist.json").read_text().replace("images/", "../", 1)
    )
    assert "invalid entry" in run_cli_expecting_error(*command)
    (output_directory / "manifest.json").write_text('{"format_version": 99}')
    assert "format version 99" in run_cli_expecting_error(*command)


def test_decrypt_overwrites_edited_file_only_with_force(source, output_directory, key, tmp_path):
    run_export(source, output_directory, key)
    command = ("decrypt", output_directory, tmp_path / "plaintext", "--key-file", key)
    run_cli(*command)
    run_cli(*command)
    decrypted = read_directory(tmp_path / "plaintext")
    edited_file = save_image(next((tmp_path / "plaintext").iterdir()), make_noise_image(5))
    assert "--force" in run_cli_expecting_error(*command)
    assert np.array_equal(Image.open(edited_file), make_noise_image(5))
    run_cli(*command, "--force")
    assert read_directory(tmp_path / "plaintext") == decrypted
