"""Qi et al.'s augmentation, which precedes encryption. It needs the key, so it is for public data only."""

import os
from pathlib import Path
from typing import Any

import torch
from timm.data import Mixup

from monai_ppe.core.cipher_spec import KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Manifest
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.transforms.batch_augment import crop_and_flip, erase_randomly, rand_augment

KEY_VARIABLE = "MONAI_PPE_PUBLIC_KEY_FILE"


class PlaintextAugmentation:
    """Decrypts a training batch, augments it as ConvMixer's recipe does, and encrypts it again, on its device.

    The key's path comes from the environment variable `MONAI_PPE_PUBLIC_KEY_FILE`, so that no config contains it.

    Args:
        dataset_dir: a single-label export under a shared key.

    Raises:
        PPEError: the export has per-image keys or volumes, or is multi-label; or its key is not available.
    """

    def __init__(self, dataset_dir: str) -> None:
        manifest = Manifest.read(Path(dataset_dir))
        if manifest.cipher.key_scope is KeyScope.IMAGE or KEY_VARIABLE not in os.environ:
            raise PPEError(
                f"This recipe needs a --public-data export with a shared key, and that key in {KEY_VARIABLE}."
            )
        if manifest.cipher.is_volume:
            raise PPEError("This recipe needs 2-D images; use --augmentation mix for volumes.")
        if manifest.multi_label:
            raise PPEError("This recipe needs one class for each image; use --augmentation mix for several findings.")
        secret = Secret.load(Path(os.environ[KEY_VARIABLE]), manifest.key_fingerprint)
        self.cipher = Cipher.from_spec(secret, manifest.cipher)
        self.mix = Mixup(mixup_alpha=0.5, cutmix_alpha=0.5, label_smoothing=0, num_classes=len(manifest.classes))

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        images = self.cipher.unscramble(batch["image"])
        images = crop_and_flip(images, min_area=0.75)
        images = rand_augment(images)
        images = erase_randomly(images, probability=0.25)
        labels = batch["label"]
        if len(images) % 2 == 0:  # timm mixes pairs
            mixed, labels = self.mix(images.float(), labels.argmax(1))
            images = mixed.round_().to(torch.uint8)
        return batch | {"image": self.cipher.scramble(images), "label": labels}
