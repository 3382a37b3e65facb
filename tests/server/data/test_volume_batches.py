from dataclasses import replace

import pytest
import torch

from monai_ppe.server.data import stores
from monai_ppe.server.data.augmentation import BatchAugmentation
from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.data.loader import BatchLoader
from monai_ppe.server.data.padding import pad_volumes
from monai_ppe.server.data.spec import EXAMPLE_CIPHER, DataSpec
from monai_ppe.server.training.baseline import compute_volume_histograms

SPEC = DataSpec(cipher=replace(EXAMPLE_CIPHER, size=8, depth="all"))


def create_constant_volume(depth, value):
    return torch.full((1, 8, 8, depth), value, dtype=torch.uint8)


def test_deepest_volume_limits_the_batch_size(monkeypatch):
    monkeypatch.setattr(stores, "_MAX_VOLUME_BATCH_BYTES", 3 * 10 * 8 * 8)
    volumes = [create_constant_volume(depth, depth) for depth in range(1, 11)]
    dataset = ImageDataset(volumes, torch.ones(10, 2), list("abcdefghij"), SPEC, cache_gb=1000 / 2**30)
    batches = [batch["image"] for batch in BatchLoader(dataset, batch_size=32)]
    assert not dataset.is_cached and len(batches) == 4
    assert all(batch.equal(pad_volumes(volumes[3 * index : 3 * index + 3])) for index, batch in enumerate(batches))


@pytest.mark.parametrize("name", ["conventional", "mix", "mixup"])
def test_augmentation_treats_all_slices_alike_and_keeps_the_padding(name):
    torch.manual_seed(0)
    images = torch.randint(100, 200, (2, 1, 8, 8, 1), dtype=torch.uint8)
    volumes = pad_volumes([images[0].repeat(1, 1, 1, 2), images[1].repeat(1, 1, 1, 5)])
    augmentation = BatchAugmentation(name, SPEC)
    results = [augmentation({"image": volumes, "label": torch.eye(2)})["image"] for _ in range(6)]
    assert not all(result.equal(results[0]) for result in results)
    for shallow, deep in results:
        assert (shallow[..., :2] == shallow[..., :1]).all() and not shallow[..., 2:].any()
        assert (deep == deep[..., :1]).all()


def test_baseline_ignores_padding_and_keeps_one_slice_undiluted():
    volume = torch.cat([create_constant_volume(99, 100), create_constant_volume(1, 200)], -1)
    features = compute_volume_histograms(torch.nn.functional.pad(volume, (3, 3)), visible_bits=8)
    whole, maximum = features.view(2, 64)
    assert whole[[0, 25, 50]].square().tolist() == pytest.approx([0, 0.99, 0.01])
    assert maximum[[0, 25, 50]].tolist() == [0, 1, 1]
