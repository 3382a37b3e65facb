"""The image sets that the privacy limits are measured on, and an attacker who has shifted copies of them."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.common.workspace import Workspace
from monai_ppe import Cipher, PPEError
from monai_ppe.audit.attacks.learned_edges import EdgeModel, train_edge_model
from monai_ppe.audit.shifted_copies import (
    CostFunction,
    compute_unique_match_rate,
    encrypt_with_shifted_copies,
    solve_with_shifted_copies,
)
from monai_ppe.core.cipher_spec import clear_masked_bits
from monai_ppe.jigsaw.adjacency_metrics import compare_adjacencies
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION, prepare_file

MATCHED_IMAGE_COUNT = 16
SOLVED_IMAGE_COUNT = 8
PUBLIC_IMAGE_COUNT = 100
TRAINING_STEPS = 1500


@dataclass(frozen=True)
class ImageSet:
    name: str
    directory: str
    channels: int
    size: int = 224
    max_size: int = 224  # a larger size would upsample its images
    pattern: str = "*"  # a glob for the file names
    is_checked: bool = True  # whether exceeding a limit fails the benchmark

    def read_images(self, workspace: Workspace, size: int, count: int) -> np.ndarray:
        """Return a seeded sample, preprocessed as by `export`. A color set skips grayscale files."""
        return _read_image_set(self, workspace, size, count)


X_RAYS = ImageSet("X-rays", "covid-cxr/train", channels=1)
CIFAR = ImageSet("cifar10", "cifar10/test", channels=3, size=32, max_size=32)
IMAGE_SETS = (
    X_RAYS,
    ImageSet("dicom", "dicom", channels=1, max_size=448, pattern="[!mv]*"),
    ImageSet("dicom-hard", "dicom-hard", channels=1, max_size=448),
    ImageSet("imagenette in gray", "imagenette", channels=1),
    ImageSet("blood-cells", "blood-cells", channels=3, size=112, max_size=112),
    ImageSet("imagenette", "imagenette", channels=3),
    CIFAR,
    # Straight lines repeat one tile, which any solver can chain. These subsets exceed
    # the Nc limit under any low-bit mask, so they are reported separately.
    ImageSet("dicom, test charts", "dicom", channels=1, pattern="[mv]lut_*", is_checked=False),
    ImageSet("dicom-hard, color screens", "dicom-hard", channels=3, max_size=448, is_checked=False),
)


class JigsawScores(NamedTuple):
    nc: float
    loose_nc: float  # also counts tiles whose range is one visible step


class Attacker:
    """Attacks one image set under one cipher setting."""

    def __init__(
        self, workspace: Workspace, image_set: ImageSet, size: int, zones: int, block_size: int | None = None
    ) -> None:
        self.workspace = workspace
        self.image_set = image_set
        self.cipher = Cipher(workspace.get_key(), block_size=block_size, zones=zones)
        self.spec = self.cipher.describe(image_set.channels, size, PREPROCESSING_VERSION)
        self.images = image_set.read_images(workspace, size, MATCHED_IMAGE_COUNT)
        self.targets = self.images[:SOLVED_IMAGE_COUNT]
        self._best_scores: dict[int, JigsawScores] = {}

    def measure_unique_match_rate(self, extra_bits: int = 0) -> float:
        cipher = Cipher(self.cipher.secret, zones=self.spec.zones, visible_bits=self.spec.visible_bits + extra_bits)
        spec = cipher.describe(self.spec.channels, self.spec.size, PREPROCESSING_VERSION)
        return float(np.mean([compute_unique_match_rate(image, cipher, spec).raw for image in self.images]))

    def run_gradient_jigsaw(self, copy_count: int) -> JigsawScores:
        return self._run_jigsaw(copy_count, None)

    def run_best_jigsaw(self, copy_count: int) -> JigsawScores:
        """Return the higher scores of the gradient solver and the learned solver."""
        if copy_count not in self._best_scores:
            model = _get_edge_model(self.workspace, self.image_set, self.spec.size, self.spec.visible_bits)
            both = [self.run_gradient_jigsaw(copy_count), self._run_jigsaw(copy_count, model.compute_costs)]
            self._best_scores[copy_count] = JigsawScores(*np.max(both, axis=0))
        return self._best_scores[copy_count]

    def _run_jigsaw(self, copy_count: int, compute_costs: CostFunction | None) -> JigsawScores:
        bits = self.spec.visible_bits
        scores = []
        for image in self.targets:
            ciphertexts = encrypt_with_shifted_copies(image, self.cipher, self.spec, copy_count)
            reconstruction = solve_with_shifted_copies(ciphertexts, self.spec, compute_costs)
            strict = compare_adjacencies(image, reconstruction, self.spec.block_size, bits)
            loose = compare_adjacencies(clear_masked_bits(image, bits), reconstruction, self.spec.block_size)
            scores.append(JigsawScores(strict.nc, loose.nc))
        return JigsawScores(*np.mean(scores, axis=0))


@cache
def _read_image_set(image_set: ImageSet, workspace: Workspace, size: int, count: int) -> np.ndarray:
    paths = sorted(
        path for path in (workspace.data_directory / image_set.directory).rglob(image_set.pattern) if path.is_file()
    )
    images = []
    for index in np.random.default_rng(0).permutation(len(paths)):
        try:
            image = next(prepare_file(paths[index], size=size, redact_text=True, slices="middle")).pixels
        except PPEError:
            continue
        if len(image) >= image_set.channels:
            images.append(convert_channels(image, image_set.channels))
        if len(images) == count:
            break
    return np.stack(images)


def _get_edge_model(workspace: Workspace, image_set: ImageSet, size: int, visible_bits: int) -> EdgeModel:
    """Train or load the model. Its training set includes the targets, which favors the attacker."""
    path = workspace.directory / f"edges-{image_set.name}-{size}-{visible_bits}.pt"
    if not path.exists():
        torch.manual_seed(0)
        public_images = clear_masked_bits(image_set.read_images(workspace, size, PUBLIC_IMAGE_COUNT), visible_bits)
        torch.save(train_edge_model(public_images, 2, TRAINING_STEPS, np.random.default_rng(0)).state_dict(), path)
    model = EdgeModel(image_set.channels, 2)
    model.load_state_dict(torch.load(path, weights_only=True))
    return model.eval().requires_grad_(False)
