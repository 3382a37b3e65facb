"""Locking, repair and resumption of an export's directory."""

import errno
import os
import signal
import subprocess
import sys
import time

import pytest
from conftest import create_seeded_key
from helpers import (
    make_noise_image,
    read_directory,
    run_export,
    save_image,
    write_class_directories,
)
from PIL import Image

from monai_ppe import PPEError
from monai_ppe.core.manifest import Export
from monai_ppe.owner.export import pipeline


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("step", ["scan_files", "publish_export"])
def test_concurrent_export_under_another_key_is_rejected(source, output_directory, key, tmp_path, monkeypatch, step):
    create_seeded_key(tmp_path / "other.key")
    original_step = getattr(pipeline, step)
    errors = []

    def run_with_concurrent_export(*arguments):
        monkeypatch.undo()
        errors.append(run_export(source, output_directory, tmp_path / "other.key", status=1))
        original_step(*arguments)

    monkeypatch.setattr(pipeline, step, run_with_concurrent_export)
    run_export(source, output_directory, key)
    assert "under another key" in errors[0]
    assert len(read_directory(output_directory)) - 2 == len(Export(output_directory).ids) == 20


@pytest.mark.parametrize("name", ["images/*", "datalist.json", "manifest.json"])
def test_export_repairs_zero_filled_file(source, output_directory, key, name):
    run_export(source, output_directory, key)
    before = read_directory(output_directory)
    corrupt_file = next(output_directory.glob(name))
    corrupt_file.write_bytes(bytes(corrupt_file.stat().st_size))
    run_export(source, output_directory, key)
    assert read_directory(output_directory) == before


def test_killed_export_resumes_to_identical_bytes(tmp_path, output_directory, key):
    source = write_class_directories(tmp_path / "source", {"a": 100, "b": 100})
    command = [sys.executable, "-m", "monai_ppe", "export", source, output_directory, "--key-file", key, "--size", "32"]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not any(output_directory.glob("*/*.staged")):
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    with pytest.raises(PPEError, match="unfinished"):
        Export(output_directory)
    with pytest.raises(OSError, match="cannot identify"):
        Image.open(next(output_directory.glob("*/*.staged")))
    run_export(source, output_directory, key)
    run_export(source, tmp_path / "uninterrupted", key)
    assert read_directory(output_directory) == read_directory(tmp_path / "uninterrupted")


def test_full_disk_keeps_published_export_and_next_run_resumes(source, output_directory, key, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run_export(source, output_directory, key)
    before = read_directory(output_directory)
    save_image(source / "ill/new.png", make_noise_image(99))
    with monkeypatch.context() as patch:
        patch.setattr("monai_ppe.owner.export.publish.write_datalist", raise_disk_full)
        assert "No space left" in run_export(source, output_directory, key, status=1)
    assert before.items() <= read_directory(output_directory).items()
    next(output_directory.glob("*/*.staged")).write_bytes(b"")
    run_export(source, output_directory, key)
    assert len(read_directory(output_directory)) - 2 == len(Export(output_directory).ids) == 21
