"""The reconstruction attacks of an attacker who knows the projection."""

import numpy as np
import torch
from scipy.stats import ortho_group
from torch.nn import functional as F

from monai_ppe.audit.attacks.feature_inversion import INVERSION_STEPS, invert_features
from monai_ppe.audit.attacks.learned_reconstruction import reconstruct_from_vectors
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.projection import LEVELS_PER_DEVIATION, ZERO_LEVEL, Projection

THUMBNAIL_LIMITS = {1: 8, 2: 10}  # px, by zones: no reconstruction may be closer than a thumbnail of this size
# The names are stored in report.json.
LEARNED = "Learned reconstruction"
GRADIENT_DESCENT = "Gradient descent"
_CONTROL_DEVIATION = 16  # gray levels


def to_vectors(ciphertext: np.ndarray) -> np.ndarray:
    """Convert (N, 1, s, s) ciphertext to (N, s * s) values in standard deviations."""
    return (ciphertext.reshape(len(ciphertext), -1).astype(np.float32) - ZERO_LEVEL) / LEVELS_PER_DEVIATION


def invert_ciphertext(
    ciphertext: np.ndarray,
    initial_images: np.ndarray,
    public_images: np.ndarray,
    encoder: Encoder,
    projection: Projection,
    step_count: int = INVERSION_STEPS,
) -> np.ndarray:
    """Refine `initial_images` by gradient descent, until they encrypt to `ciphertext`."""
    mean = torch.tensor(projection.mean)
    matrix = torch.tensor(projection.matrix)

    def compute_vectors(images: torch.Tensor) -> torch.Tensor:
        return (encoder.compute_features(images, projection.zones) - mean) @ matrix

    return invert_features(
        to_vectors(ciphertext), compute_vectors, initial_images, public_images, step_count=step_count
    )


def attack_control(images: np.ndarray, target_count: int, thumbnail_size: int) -> dict[str, np.ndarray]:
    """Run both attacks on a positive control: thumbnails, flattened and rotated as features are.

    Returns:
        Each attack's reconstructions of the first `target_count` images. Gradient descent starts from the mean image.
    """
    dimension = images.shape[1] * thumbnail_size**2
    rotation = torch.tensor(ortho_group.rvs(dimension, random_state=0), dtype=torch.float32)

    def compute_vectors(batch: torch.Tensor) -> torch.Tensor:
        return F.adaptive_avg_pool2d(batch, thumbnail_size).flatten(1) @ rotation / _CONTROL_DEVIATION

    all_vectors = torch.cat([compute_vectors(torch.tensor(image[None]).float()) for image in images]).numpy()
    vectors, public_vectors = np.split(all_vectors, [target_count])
    public_images = images[target_count:]
    (learned,) = reconstruct_from_vectors(vectors, public_vectors, public_images, step_count=0).values()
    mean_images = np.stack([compute_mean_image(public_images)] * target_count)
    return {LEARNED: learned, GRADIENT_DESCENT: invert_features(vectors, compute_vectors, mean_images, public_images)}


def compute_mean_image(images: np.ndarray) -> np.ndarray:
    return images.mean(0).round().astype(np.uint8)
