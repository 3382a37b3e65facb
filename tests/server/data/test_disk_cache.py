import errno
import os
import shutil
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from monai_ppe.server.data import stores
from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.data.spec import EXAMPLE_CIPHER, DataSpec

SAMPLE_COUNT = 9
INDICES = [8, 0, 3, 4, 7]
GIB = 2**30


@pytest.fixture(autouse=True)
def use_small_chunks_and_a_large_disk(monkeypatch):
    monkeypatch.setattr(stores, "_CHUNK_PIXELS", 2 * 8 * 8)
    set_free_space(monkeypatch, [100 * GIB])


def set_free_space(monkeypatch, byte_counts):
    """Each query of the free space returns the next of `byte_counts`, and then the last one."""

    def get_disk_usage(directory):
        return SimpleNamespace(free=byte_counts.pop(0) if len(byte_counts) > 1 else byte_counts[0])

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)


def extract_features(pixels):
    return pixels[:, :, :2].float() / 2


def create_dataset(kind, **options):
    torch.manual_seed(0)
    samples = torch.randint(1, 256, (SAMPLE_COUNT, 1, 8, 8), dtype=torch.uint8)
    if kind == "volumes":
        samples = [torch.randint(1, 256, (1, 8, 8, 1 + index % 4), dtype=torch.uint8) for index in range(SAMPLE_COUNT)]
    spec = DataSpec(cipher=replace(EXAMPLE_CIPHER, size=8, depth="all" if kind == "volumes" else None))
    options.setdefault("feature_extractor", extract_features)
    return ImageDataset(samples, torch.ones(SAMPLE_COUNT, 2), list(map(str, range(SAMPLE_COUNT))), spec, **options)


def read_features(dataset):
    batch = dataset.get_batch(INDICES)
    return batch["image"] if batch["has_features"] else extract_features(batch["image"])


@pytest.mark.parametrize("kind", ["images", "volumes"])
@pytest.mark.parametrize("cache_bytes", [0, 300])
def test_disk_cache_equals_memory_cache_and_leaves_no_file(kind, cache_bytes, tmp_path):
    extractor = Mock(side_effect=extract_features)
    dataset = create_dataset(kind, cache_gb=cache_bytes / GIB, cache_dir=tmp_path / "run", feature_extractor=extractor)
    extractor.reset_mock()
    assert dataset.is_cached and dataset.has_features
    assert read_features(dataset).equal(read_features(create_dataset(kind)))
    assert not extractor.called
    assert not any((tmp_path / "run").iterdir())


@pytest.mark.parametrize("kind", ["images", "volumes"])
@pytest.mark.parametrize(
    "free_gibibytes", [[3], [100, 49], [100, 100, 100, 49]], ids=["small", "filled at once", "filled later"]
)
def test_reserved_space_limits_the_cache_without_changing_the_features(
    kind, free_gibibytes, tmp_path, monkeypatch, caplog
):
    set_free_space(monkeypatch, [count * GIB for count in free_gibibytes])
    dataset = create_dataset(kind, cache_gb=0, cache_dir=tmp_path)
    assert not dataset.is_cached and f"cache_dir {tmp_path} cannot hold" in caplog.text
    assert read_features(dataset).equal(read_features(create_dataset(kind)))


@pytest.mark.parametrize("kind", ["images", "volumes"])
def test_write_error_disables_the_cache(kind, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(errno.EDQUOT, "Disk quota exceeded")))
    dataset = create_dataset(kind, cache_gb=0, cache_dir=tmp_path)
    assert not dataset.is_cached and "Disk quota exceeded" in caplog.text
    assert read_features(dataset).equal(read_features(create_dataset(kind)))


@pytest.mark.parametrize("kind", ["images", "volumes"])
def test_pixels_are_never_copied_to_disk(kind, tmp_path):
    dataset = create_dataset(kind, cache_gb=0, cache_dir=tmp_path / "run", feature_extractor=None)
    assert not dataset.is_cached and not (tmp_path / "run").exists()
