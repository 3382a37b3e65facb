import numpy as np
import pytest
import torch
from helpers import (
    make_smooth_image,
)
from torchvision.transforms import InterpolationMode, v2

from monai_ppe.owner.transforms import batch_augment
from monai_ppe.owner.transforms.public_augment import PlaintextAugmentation
from monai_ppe.server.data.exports import Exports


@pytest.mark.parametrize("name", batch_augment.OPERATIONS)
def test_batched_operation_matches_torchvision(name):
    images = torch.tensor(np.stack([make_smooth_image(seed, channels=3) for seed in range(3)]))
    signs = [1, -1, 1]
    names = np.array([name, name, "Identity"])
    actual = batch_augment.apply_operations(images, names, np.array(signs) * 9 / 30)
    reference = v2.RandAugment()
    get_magnitudes, is_signed = reference._AUGMENTATION_SPACE[name]
    magnitudes = get_magnitudes(31, 64, 64)
    for image, changed, sign in zip(images[:2], actual, signs):
        magnitude = 0.0 if magnitudes is None else float(magnitudes[9]) * (sign if is_signed else 1)
        expected = reference._apply_image_or_video_transform(
            image, name, magnitude, InterpolationMode.NEAREST, {"others": None}
        )
        differs = (changed.int() - expected.int()).abs() > 1
        assert differs.float().mean() < 0.01
        assert abs((changed == 0).float().mean() - (expected == 0).float().mean()) < 0.02
    assert torch.equal(actual[2], images[2])


def test_output_is_the_ciphertext_of_augmented_plaintext(make_export, monkeypatch):
    data = make_export("block-scramble")
    monkeypatch.setenv("MONAI_PPE_PUBLIC_KEY_FILE", str(make_export.directory / "a.key"))
    augment = PlaintextAugmentation(data)
    smooth = torch.tensor(
        np.stack([make_smooth_image(seed, 32, len(Exports(data).dataset("test")[0]["image"])) for seed in range(8)])
    )
    np.random.seed(0)
    batch = augment({"image": augment.cipher.scramble(smooth), "label": torch.eye(2).repeat(4, 1)})
    plain = augment.cipher.unscramble(batch["image"])

    def compute_roughness(images):
        return images.float().diff().abs().mean()

    assert not torch.equal(plain, smooth) and compute_roughness(plain) < compute_roughness(batch["image"]) / 3
    assert torch.allclose(batch["label"].sum(1), torch.ones(8))
