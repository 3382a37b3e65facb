"""Invert a known encoder and projection by gradient descent on the image (Mahendran and Vedaldi, 2015)."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd
from torch.nn import functional as F

from monai_ppe.audit.attacks.training import to_uint8_images, to_unit_tensor
from monai_ppe.core.progress import track_progress

INVERSION_STEPS = 100
_BASIS_SIZE = 56  # px
_BASIS_COUNT = 200
_MAX_BASIS_IMAGE_COUNT = 1500
_COEFFICIENT_LEARNING_RATE = 0.03  # standard deviations
_PIXEL_LEARNING_RATE = 0.001  # of the value range
_COEFFICIENT_PENALTY = 1.0
_VARIATION_PENALTY = 20.0
_MIN_LEVEL_SIZE = 14  # px


def invert_features(
    vectors: np.ndarray,
    compute_vectors: Callable[[torch.Tensor], torch.Tensor],
    initial_images: np.ndarray,
    public_images: np.ndarray,
    *,
    step_count: int = INVERSION_STEPS,
) -> np.ndarray:
    """Return NCHW uint8 images whose vectors are close to `vectors`.

    Each image is its initial value plus principal components of public images, under a Gaussian prior, plus a
    Laplacian pyramid. The total variation of that change is penalized.

    Args:
        vectors: (N, K), with a mean variance of 1.
        compute_vectors: maps float NCHW images in gray levels to such vectors, differentiably.
        initial_images: NCHW uint8, such as the learned reconstructions.
        public_images: NCHW uint8 images of the same kind.
    """
    initial = to_unit_tensor(initial_images)
    image_count, channels, size, _ = initial.shape
    targets = torch.from_numpy(vectors)
    basis = _compute_image_basis(public_images)
    coefficients = torch.zeros(image_count, len(basis), requires_grad=True)
    level_sizes = [size >> level for level in range(max(1, (size // _MIN_LEVEL_SIZE).bit_length()))]
    pyramid = [torch.zeros(image_count, channels, edge, edge, requires_grad=True) for edge in level_sizes]

    def render_images() -> torch.Tensor:
        levels = [torch.tensordot(coefficients, basis, 1), *pyramid]
        return initial + sum(F.interpolate(level, size, mode="bilinear") for level in levels)

    optimizer = torch.optim.Adam(
        [{"params": [coefficients], "lr": _COEFFICIENT_LEARNING_RATE}, {"params": pyramid, "lr": _PIXEL_LEARNING_RATE}],
        betas=(0.9, 0.99),
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.1, step_count)
    for _ in track_progress(range(step_count), "inverting the encoder", unit="steps"):
        images = render_images()
        feature_errors = (compute_vectors(255 * images.clamp(0, 1)) - targets).square().mean(1)
        variations = sum((images - initial).diff(dim=axis).abs().mean((1, 2, 3)) for axis in (2, 3))
        priors = _COEFFICIENT_PENALTY * coefficients.square().mean(1) + _VARIATION_PENALTY * variations
        optimizer.zero_grad()
        # The root keeps the gradient's scale steady while the error falls by orders of magnitude.
        ((feature_errors + 1e-6).sqrt() + priors).sum().backward()
        optimizer.step()
        schedule.step()
    return to_uint8_images(render_images())


def _compute_image_basis(public_images: np.ndarray) -> torch.Tensor:
    """Return principal components as small images, each scaled by its standard deviation."""
    size = min(_BASIS_SIZE, public_images.shape[-1])
    images = public_images[:_MAX_BASIS_IMAGE_COUNT]
    thumbnails = torch.stack([F.adaptive_avg_pool2d(to_unit_tensor(image), size) for image in images])
    centered = (thumbnails - thumbnails.mean(0)).flatten(1).numpy()
    _, singular_values, directions = randomized_svd(
        centered, min(_BASIS_COUNT, *centered.shape), n_iter=1, random_state=0
    )
    basis = singular_values[:, None] * directions / len(images) ** 0.5
    return torch.from_numpy(basis).unflatten(1, thumbnails.shape[1:])
