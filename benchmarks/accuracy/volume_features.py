"""Writes a `features` export of prepared volumes with `export`'s own steps, so that all folds share one encoding."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_ppe.core.cipher_spec import Depth
from monai_ppe.core.files import encode_png
from monai_ppe.core.manifest import DATALIST, IMAGES, Manifest, get_image_path
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import load_encoder
from monai_ppe.owner.features.feature_cipher import describe_projection
from monai_ppe.owner.features.projection import MAX_FIT_IMAGE_COUNT, fit_projection
from monai_ppe.owner.features.samples import SampleFeatures, project_samples
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION


def write_feature_export(
    directory: Path,
    secret: Secret,
    samples: Sequence[SampleFeatures],
    labels: Sequence[int],
    indices_by_split: Mapping[str, Sequence[int]],
    size: int,
    depth: Depth,
) -> None:
    """Fit a projection for private data on the training split, and write every sample under it."""
    max_row_count = math.ceil(MAX_FIT_IMAGE_COUNT / len(indices_by_split["training"]))
    rows_by_sample = [samples[index].select_rows(max_row_count) for index in indices_by_split["training"]]
    projection = fit_projection(
        np.concatenate(rows_by_sample),
        secret=secret,
        encoder=load_encoder(),
        channels=1,
        size=size,
        zones=1,
        is_volume=True,
        groups=np.arange(len(rows_by_sample)).repeat([len(rows) for rows in rows_by_sample]),
    )
    (directory / IMAGES).mkdir(parents=True, exist_ok=True)
    for index, sample in enumerate(project_samples(projection, samples)):
        get_image_path(directory, f"{index:032x}").write_bytes(encode_png(sample.pixels, compress=False))
    datalist = {
        split: [{"image": f"{IMAGES}/{index:032x}.png", "label": labels[index]} for index in indices]
        for split, indices in indices_by_split.items()
    }
    (directory / DATALIST).write_text(json.dumps(datalist))
    Manifest(
        cipher=replace(describe_projection(projection, PREPROCESSING_VERSION), depth=depth),
        classes=["negative", "positive"],
        class_tags=["negative", "positive"],
        named_classes=True,
        multi_label=False,
        key_fingerprint=secret.fingerprint,
        text_blanked=False,
    ).write(directory)
