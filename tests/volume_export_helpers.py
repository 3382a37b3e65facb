"""Small exports of volumes, written without the export pipeline."""

import json
from dataclasses import replace

import numpy as np

from monai_ppe import Cipher
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.files import encode_png
from monai_ppe.core.manifest import DATALIST, IMAGES, Manifest, get_image_path

SIZE = 8
SPLIT_SIZES = {"training": 24, "validation": 8, "test": 8}
FEATURES_CIPHER = CipherSpec.for_features(
    size=16, channels=1, preprocessing_version=1, projection="0" * 16, component_count=SIZE**2
)


def draw_volume(rng, has_lesion):
    """Return (D, 1, SIZE, SIZE) noise with 3 to 7 slices, and the index of the slice that may have a lesion."""
    slices = rng.normal(100, 10, (rng.integers(3, 8), 1, SIZE, SIZE))
    lesion_index = rng.integers(len(slices))
    slices[lesion_index, :, 2:6, 2:6] += 100 * has_lesion
    return slices.clip(0, 255).astype(np.uint8), lesion_index


def write_volume_export(directory, key, scheme="tiles", windows="40,400"):
    """Return the lesion's slice index by id. Under `features`, the pixels stand in for the projected vectors."""
    cipher = Cipher(key, "plain" if scheme == "features" else scheme)
    spec = FEATURES_CIPHER if scheme == "features" else cipher.describe(1, SIZE, 1)
    rng = np.random.default_rng(0)
    (directory / IMAGES).mkdir(parents=True)
    datalist = {split: [] for split in SPLIT_SIZES}
    lesion_indices = {}
    for split, volume_count in SPLIT_SIZES.items():
        for label in [0, 1] * (volume_count // 2):
            slices, lesion_index = draw_volume(rng, label)
            ciphertext, (volume_id, *_) = cipher.encrypt(slices)
            get_image_path(directory, volume_id).write_bytes(encode_png(np.moveaxis(ciphertext, 0, -1)))
            datalist[split].append({"image": f"{IMAGES}/{volume_id}.png", "label": label})
            if label:
                lesion_indices[volume_id] = lesion_index
    (directory / DATALIST).write_text(json.dumps(datalist))
    Manifest(
        cipher=replace(spec, depth="all", windows=windows),
        classes=["normal", "lesion"],
        class_tags=["a", "b"],
        named_classes=True,
        multi_label=False,
        key_fingerprint="0" * 16,
        text_blanked=False,
    ).write(directory)
    return lesion_indices
