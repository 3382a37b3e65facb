"""The files that an export writes for the server."""

import errno
import hashlib
import os

import pytest
from helpers import (
    make_noise_image,
    read_directory,
    read_json,
    run_export,
    save_image,
    write_class_directories,
    write_dicom,
)
from PIL import Image

from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index import open_index
from monai_ppe.owner.index.history import History

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def test_images_are_created_in_id_order(tmp_path, output_directory, key):
    """Any other order would reveal which slices share a volume, even of one that is added later."""
    for volume in range(3):
        write_dicom(tmp_path / f"source/{volume}", make_noise_image(volume, (20, 32, 32)))
        run_export(tmp_path / "source", output_directory, key, "--slice", "all", "--keep-text")
    times = [path.stat().st_ctime_ns for path in sorted(output_directory.glob("images/*"))]
    assert len(times) == 60 and times == sorted(times)


def test_images_are_rewritten_without_hard_links(source, output_directory, key, monkeypatch):
    def raise_unsupported(*arguments):
        raise OSError(errno.EPERM, os.strerror(errno.EPERM))

    run_export(source, output_directory, key, "--public-data")
    before = read_directory(output_directory / "images")
    save_image(source / "ill/new.png", make_noise_image(99))
    monkeypatch.setattr(os, "link", raise_unsupported)
    run_export(source, output_directory, key, "--public-data")
    after = read_directory(output_directory / "images")
    assert len(after) == 21 and before.items() < after.items()


def test_export_contains_no_identifiers(tmp_path, output_directory, key):
    secrets = ["ZYGOTE", "4711-0815", "19700101", "1.2.3.4.5.6", "lupus", "source", read_json(key)["secret"]]
    for index in range(6):
        tags = {"PatientName": secrets[0], "PatientID": f"{secrets[1]}{index}", "StudyDate": secrets[2]}
        write_dicom(
            tmp_path / f"source/lupus{index % 2}/ZYGOTE{index}",
            make_noise_image(index),
            StudyInstanceUID=secrets[3],
            **tags,
        )
    save_image(tmp_path / "source/lupus0/a.jpg", make_noise_image(9), comment="ZYGOTE", icc_profile=b"ZYGOTE" * 30)
    run_export(tmp_path / "source", output_directory, key)
    exported_bytes = b"".join(name.encode() + data for name, data in read_directory(output_directory).items())
    assert not [secret for secret in secrets if secret.encode() in exported_bytes]
    assert read_json(output_directory / "manifest.json")["classes"] == ["0", "1"]
    assert {path.name for path in output_directory.iterdir()} == {"images", "datalist.json", "manifest.json"}
    assert len({path.stat().st_mtime for path in (output_directory / "images").iterdir()}) == 1
    assert not any(Image.open(path).info for path in (output_directory / "images").iterdir())
    assert all(path.stat().st_mode & 0o077 == 0 for path in key.parent.rglob("*"))


def test_prune_keeps_untracked_files(source, output_directory, key):
    run_export(source, output_directory, key)
    untracked_files = [output_directory / "notes.partial", output_directory / f"images/{'0' * 32}.png"]
    for path in untracked_files:
        path.write_text("mine")
    assert "contains 2 untracked files" in run_export(source, output_directory, key, "--prune")
    assert [path.read_text() for path in untracked_files] == ["mine", "mine"]


def test_run_records_directory_digest(source, output_directory, key):
    run_export(source, output_directory, key)
    listing = "".join(
        f"{hashlib.sha256(data).hexdigest()}  ./{name}\n"
        for name, data in sorted(read_directory(output_directory).items())
    )
    with open_index(Secret.load(key), write=False) as index:
        (run,) = History(index).list_runs()
    assert run.directory_digest == hashlib.sha256(listing.encode()).hexdigest()
