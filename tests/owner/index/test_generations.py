"""An index that is older than the key's last export is detected, and is used only after `accept-index`."""

import shutil

import pytest
from helpers import STORED, read_directory, run_cli, run_cli_expecting_error, run_export, write_class_directories

pytestmark = pytest.mark.usefixtures("inline_workers")


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"ill": 5, "well": 5})


@pytest.fixture(params=["new key", "key of format 1"])
def versioned_key(request, key):
    if request.param == "key of format 1":
        shutil.copy(STORED / "v1/public-test-secret.json", key)
        key.with_name("owner.key.generation").unlink()
    return key


def test_outdated_index_is_rejected_until_accepted(source, versioned_key, tmp_path):
    index = versioned_key.with_name("owner.key.index")
    run_export(source, tmp_path / "first", versioned_key)
    backup = index.read_bytes()
    write_class_directories(source, {"ill": 5, "well": 5}, start=5)
    run_export(source, tmp_path / "first", versioned_key)
    assert "nothing was changed" in run_cli("accept-index", "--key-file", versioned_key)

    index.write_bytes(backup)
    before = read_directory(versioned_key.parent)
    for directory, options in (("first", []), ("second", []), ("second", ["--dry-run"])):
        assert "is not the latest" in run_export(source, tmp_path / directory, versioned_key, *options, status=1)
    assert "accept-index" in run_cli_expecting_error(
        "ledger", "--key-file", versioned_key, "--out", tmp_path / "ledger.html"
    )
    assert read_directory(versioned_key.parent) == before and not (tmp_path / "second").exists()

    run_cli("accept-index", "--key-file", versioned_key)
    for _ in range(2):
        assert "Some splits are unknown" in run_export(source, tmp_path / "second", versioned_key)


def test_diverged_index_is_rejected(source, key, tmp_path):
    copy = shutil.copytree(key.parent, tmp_path / "copy") / key.name
    run_export(source, tmp_path / "first", key)
    for _ in range(2):
        run_export(source, tmp_path / "second", copy)
    shutil.copy(f"{copy}.index", key.parent)
    assert "is not the latest" in run_export(source, tmp_path / "third", key, status=1)


@pytest.mark.parametrize("suffixes", [[""], ["", ".index"], ["", ".generation"]], ids=str)
def test_key_without_index_or_counter_only_decrypts(source, key, tmp_path, suffixes):
    run_export(source, tmp_path / "first", key)
    for suffix in suffixes:
        shutil.copy(f"{key}{suffix}", tmp_path)
    copy = tmp_path / key.name
    assert "accept-index" in run_export(source, tmp_path / "second", copy, status=1)
    run_cli("decrypt", tmp_path / "first", tmp_path / "plaintext", "--key-file", copy)
    run_cli("accept-index", "--key-file", copy)
    assert "Some splits are unknown" in run_export(source, tmp_path / "second", copy)


def test_index_newer_than_counter_is_accepted(source, key, tmp_path):
    counter = key.with_name("owner.key.generation")
    run_export(source, tmp_path / "out", key)
    earlier = counter.read_bytes()
    run_export(source, tmp_path / "out", key)
    counter.write_bytes(earlier)
    assert "unknown" not in run_export(source, tmp_path / "out", key)


def test_restored_key_directory_is_detected_by_unknown_export(source, key, tmp_path):
    shutil.copytree(key.parent, tmp_path / "backup")
    run_export(source, tmp_path / "out", key)
    restored = tmp_path / "backup" / key.name
    assert "accept-index --force" in run_export(source, tmp_path / "out", restored, status=1)
    run_cli("accept-index", "--key-file", restored, "--force")
    assert "Some splits are unknown" in run_export(source, tmp_path / "second", restored)
