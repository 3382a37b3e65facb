import numpy as np
import pytest
import torch

from monai_ppe import BlockOrient
from monai_ppe.server.data import loader
from monai_ppe.server.data.augmentation import BatchAugmentation, get_copy_count
from monai_ppe.server.data.exports import Exports
from monai_ppe.server.data.loader import BatchLoader


@pytest.mark.parametrize("seed", [0, None], ids=["training", "scoring"])
def test_ranks_partition_the_dataset(make_export, monkeypatch, seed):
    dataset = Exports(make_export()).dataset("all")
    seen = []
    monkeypatch.setattr(loader, "get_world_size", lambda: 2 if seed == 0 else 7)
    for rank in range(loader.get_world_size()):
        monkeypatch.setattr(loader, "get_rank", lambda rank=rank: rank)
        seen += [image_id for batch in loader.BatchLoader(dataset, 5, seed) for image_id in batch["id"]]
    assert sorted(seen) == sorted(dataset.ids)


def test_offline_epoch_contains_each_image_in_each_orientation(make_export):
    dataset = Exports(make_export("etc-gray")).dataset("validation")
    augment = BatchAugmentation("block-offline", dataset.spec)
    seen = []
    for batch in BatchLoader(dataset, batch_size=8, seed=0, copy_count=get_copy_count(augment)):
        for oriented, index, orientation in zip(augment(batch)["image"], batch["index"], batch["orientation"]):
            expected = BlockOrient(dataset.spec.cipher.block_size, int(orientation))(dataset[int(index)]["image"])
            assert torch.equal(oriented, expected)
            seen.append((int(index), int(orientation)))
    assert sorted(seen) == list(np.ndindex(len(dataset), 8))
