import numpy as np
import torch
from helpers import make_smooth_image

from monai_ppe import Cipher, Plan, Scheme
from monai_ppe.owner.cipher.schemes import SCHEMES
from monai_ppe.workflows.trial import evaluation
from monai_ppe.workflows.trial.dataset import TrialDataset


def shuffle_blocks(stream, geometry):
    identity = np.arange(geometry.values)[None]
    return Plan(source=stream.permutation(geometry.blocks), variant=np.zeros(geometry.blocks, int), moves=identity)


def test_plugin_with_large_blocks_and_a_key_for_each_image_is_reassembled(key, monkeypatch):
    monkeypatch.setitem(SCHEMES, "shuffle", Scheme("shuffle", block_size=8, draw=shuffle_blocks, key_per_image=True))
    monkeypatch.setattr(evaluation.training, "_train_and_predict", lambda *arguments: np.full((4, 2), 0.5))
    monkeypatch.setattr("monai_ppe.core.metrics.RESAMPLE_COUNT", 20)
    labels = torch.eye(2).repeat(2, 1)
    dataset = TrialDataset(
        images=np.stack([make_smooth_image(seed, size=32) for seed in range(8)]),
        slice_counts=[1] * 8,
        volume_settings=None,
        training_labels=labels,
        validation_labels=labels,
        validation_groups=list("abcd"),
        classes=["a", "b"],
        multi_label=False,
    )
    row = evaluation.evaluate_public_scheme(dataset, Cipher(key, "shuffle"), pretrained=False)
    assert row.attack == "jigsaw" and row.equivalent_resolution >= 16
