"""Opening an index that is missing or corrupt."""

import pytest
from helpers import read_directory, run_export, write_class_directories


@pytest.fixture
def source(tmp_path):
    return write_class_directories(tmp_path / "source", {"ill": 10, "well": 10})


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.mark.parametrize("byte_count", [None, 0, 50, 8192, -4096, -1])
def test_corrupt_index_is_reported_and_export_is_unchanged(source, output_directory, key, byte_count):
    run_export(source, output_directory, key)
    before = read_directory(output_directory)
    index = key.with_name("owner.key.index")
    if byte_count is None:
        index.unlink()
    else:
        index.write_bytes(index.read_bytes()[:byte_count])
    for directory in (output_directory, output_directory.with_name("second")):
        assert "Restore it from your backup" in run_export(source, directory, key, status=1)
    assert read_directory(output_directory) == before
