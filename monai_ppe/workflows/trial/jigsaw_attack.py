"""The jigsaw attack on a scheme with a key for each image, which the learned attacker alone would rate as safe."""

import numpy as np

from monai_ppe.audit.attacks.jigsaws import SchemeTraits, solve_separately
from monai_ppe.audit.equivalent_resolution import ReconstructionQuality, compute_equivalent_resolution
from monai_ppe.audit.scores import score_reconstruction
from monai_ppe.jigsaw.solver import MAX_PIECES_PER_AXIS

_MAX_TARGET_COUNT = 8


def measure_jigsaw_attack(
    images: np.ndarray, ciphertext: np.ndarray, traits: SchemeTraits
) -> ReconstructionQuality | None:
    """Solve a few of the NCHW `ciphertext` of `images`. Return None if the solver does not apply to the scheme."""
    has_intact_blocks = traits.moves_blocks and not traits.shuffles_inside and traits.block_size > 1
    if not has_intact_blocks or images.shape[-1] // traits.block_size > MAX_PIECES_PER_AXIS:
        return None
    indices = np.random.default_rng(0).permutation(len(images))[:_MAX_TARGET_COUNT]
    originals = images[indices]
    mean_image = originals.mean(0)
    aligned_solutions = [
        score_reconstruction(original, solution, mean_image, block_size=None).aligned_reconstruction
        for original, solution in zip(originals, solve_separately(ciphertext[indices], traits))
    ]
    return compute_equivalent_resolution(originals, np.stack(aligned_solutions))
