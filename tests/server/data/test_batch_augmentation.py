from dataclasses import replace

import numpy as np
import pytest
import torch

from monai_ppe.owner.transforms.public_augment import PlaintextAugmentation
from monai_ppe.server.data.augmentation import AUGMENTATIONS, BatchAugmentation, get_copy_count
from monai_ppe.server.data.exports import Exports
from monai_ppe.server.data.loader import BatchLoader
from monai_ppe.server.data.spec import EXAMPLE_CIPHER, DataSpec


def test_mix_weights_labels_by_pixel_fraction():
    images = torch.tensor([0, 200], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 1, 64, 64)
    torch.manual_seed(0)
    for _ in range(20):
        batch = BatchAugmentation("mix", DataSpec(replace(EXAMPLE_CIPHER, block_size=8)))(
            {"image": images, "label": torch.eye(2)}
        )
        kept = batch["image"][0][batch["image"][0] != 127.5]
        assert abs(kept.mean() / 200 - batch["label"][0, 1]) < 0.1


def test_mixup_interpolates_labels_and_inputs_equally():
    inputs = torch.tensor([0.0, 1.0]).view(2, 1, 1).expand(2, 3, 5)
    batch = BatchAugmentation("mixup", DataSpec())({"image": inputs, "label": torch.eye(2)})
    assert torch.allclose(batch["image"].mean((1, 2)), batch["label"][:, 1])


@pytest.mark.parametrize("name", [*AUGMENTATIONS, "qi"])
def test_augmentation_runs_on_the_meta_device(name, make_export, monkeypatch):
    """Tensors on the meta device have no values to read, and cannot be mixed with the host's."""
    data = make_export("block-scramble")
    monkeypatch.setenv("MONAI_PPE_PUBLIC_KEY_FILE", str(make_export.directory / "a.key"))
    monkeypatch.setattr("torch.distributions.Beta.sample", lambda beta: beta.mean)  # it has no meta kernel
    dataset = Exports(data).dataset("training", device="meta")
    augment = PlaintextAugmentation(data) if name == "qi" else BatchAugmentation(name, dataset.spec)
    np.random.seed(0)
    for batch in BatchLoader(dataset, batch_size=16, seed=0, copy_count=get_copy_count(augment)):
        if name == "affine":  # its input is a layout
            batch["image"] = batch["image"].float()
        augmented = augment(batch)
        assert augmented["image"].is_meta and augmented["image"].shape == batch["image"].shape
        assert augmented["label"].is_meta and augmented["label"].shape == batch["label"].shape
