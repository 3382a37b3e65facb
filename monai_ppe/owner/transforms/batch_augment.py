"""torchvision's random crop, RandAugment and erasing, for a whole (N, C, H, W) uint8 batch of square images.

Each image gets its own random parameters. NumPy samples them on the host, so nothing synchronizes with the device.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as vision

_BOX_ATTEMPT_COUNT = 10
_MAX_MAGNITUDE = 30


class _Boxes(NamedTuple):
    """One rectangle for each image, in fractions of its size. `is_valid` is False where every attempt failed."""

    left: np.ndarray
    top: np.ndarray
    width: np.ndarray
    height: np.ndarray
    is_valid: np.ndarray


def crop_and_flip(images: torch.Tensor, min_area: float) -> torch.Tensor:
    """Resize a random crop of each image to the full size, and flip it horizontally with probability 0.5.

    Args:
        images: the batch.
        min_area: the crop's minimum area, as a fraction of the image.

    Returns:
        A new batch.
    """
    boxes = _sample_boxes(len(images), areas=(min_area, 1), aspects=(3 / 4, 4 / 3))
    matrices = np.zeros((len(images), 2, 3))
    matrices[:, 0, 0] = boxes.width * np.random.choice([-1, 1], len(images))
    matrices[:, 1, 1] = boxes.height
    matrices[:, 0, 2] = 2 * boxes.left + boxes.width - 1
    matrices[:, 1, 2] = 2 * boxes.top + boxes.height - 1
    return _warp_images(images, matrices, mode="bilinear", padding="border")


def erase_randomly(images: torch.Tensor, probability: float) -> torch.Tensor:
    """Set a random rectangle to zero.

    Args:
        images: the batch.
        probability: the probability of erasing in each image.

    Returns:
        A new batch.
    """
    boxes = _sample_boxes(len(images), areas=(0.02, 0.33), aspects=(0.3, 3.3))
    is_selected = np.random.random(len(images)) < probability
    size = images.shape[-1]
    erased = images.clone()
    for index in np.flatnonzero(is_selected & boxes.is_valid).tolist():
        rows = slice(round(boxes.top[index] * size), round((boxes.top + boxes.height)[index] * size))
        columns = slice(round(boxes.left[index] * size), round((boxes.left + boxes.width)[index] * size))
        erased[index, :, rows, columns].zero_()
    return erased


def rand_augment(images: torch.Tensor, operation_count: int = 2, magnitude: int = 9) -> torch.Tensor:
    """Apply RandAugment (Cubuk et al., 2020), with torchvision's 14 operations.

    Args:
        images: the batch.
        operation_count: the number of operations for each image.
        magnitude: from 0 to 30, as in torchvision.

    Returns:
        A new batch.
    """
    for _ in range(operation_count):
        names = np.random.choice(OPERATIONS, len(images))
        strengths = np.random.choice([-1, 1], len(images)) * magnitude / _MAX_MAGNITUDE
        images = apply_operations(images, names, strengths)
    return images


def apply_operations(images: torch.Tensor, names: np.ndarray, strengths: np.ndarray) -> torch.Tensor:
    """Apply one operation to each image. Images with the same operation are processed together.

    Args:
        images: the batch.
        names: a name in `OPERATIONS` for each image.
        strengths: a strength from -1 to 1 for each image.

    Returns:
        A new batch.
    """
    augmented = images.clone()
    warped_indices = np.flatnonzero(np.isin(names, list(_AFFINE_OPERATIONS)))
    if len(warped_indices):
        device_indices = _copy_to_device(warped_indices, images)
        matrices = np.array([_AFFINE_OPERATIONS[names[index]](strengths[index]) for index in warped_indices])
        is_translation = np.isin(names[warped_indices], ["TranslateX", "TranslateY"])
        pixel_size = 2 / images.shape[-1]
        shifts = matrices[is_translation, :, 2]
        matrices[is_translation, :, 2] = np.trunc(shifts / pixel_size) * pixel_size  # whole pixels, as in torchvision
        augmented.index_copy_(
            0,
            device_indices,
            _warp_images(images.index_select(0, device_indices), matrices, mode="nearest", padding="zeros"),
        )
    for name, operation in _COLOR_OPERATIONS.items():
        selected_indices = np.flatnonzero(names == name)
        if len(selected_indices):
            device_indices = _copy_to_device(selected_indices, images)
            augmented.index_copy_(
                0, device_indices, operation(images.index_select(0, device_indices), strengths[selected_indices])
            )
    return augmented


def _sample_boxes(box_count: int, areas: tuple[float, float], aspects: tuple[float, float]) -> _Boxes:
    area = np.random.uniform(*areas, (box_count, _BOX_ATTEMPT_COUNT))
    min_log_aspect, max_log_aspect = np.log(aspects)
    aspect = np.exp(np.random.uniform(min_log_aspect, max_log_aspect, (box_count, _BOX_ATTEMPT_COUNT)))
    widths = np.sqrt(area * aspect)
    heights = np.sqrt(area / aspect)
    is_inside = (widths <= 1) & (heights <= 1)
    first_valid = np.arange(box_count), is_inside.argmax(1)
    is_valid = is_inside.any(1)
    width = np.where(is_valid, widths[first_valid], 1)
    height = np.where(is_valid, heights[first_valid], 1)
    return _Boxes(np.random.uniform(0, 1 - width), np.random.uniform(0, 1 - height), width, height, is_valid)


def _copy_to_device(values: np.ndarray, reference: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(values).to(reference.device, non_blocking=True)


def _warp_images(images: torch.Tensor, matrices: np.ndarray, mode: str, padding: str) -> torch.Tensor:
    """Each 2 x 3 matrix maps an output pixel to its source, in coordinates from -1 to 1."""
    size = images.shape[-1]
    centers = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    per_column, per_row, shift = _copy_to_device(matrices.astype(np.float32), images)[..., None, None].unbind(2)
    # This is `affine_grid`, whose matrix product takes several times as long.
    grid = (per_column * centers + (per_row * centers[:, None] + shift)).permute(0, 2, 3, 1)
    return F.grid_sample(images.float(), grid, mode, padding, align_corners=False).round_().byte()


def _create_rotation_matrix(strength: float) -> list[list[float]]:
    angle = math.radians(30 * strength)
    return [[math.cos(angle), -math.sin(angle), 0], [math.sin(angle), math.cos(angle), 0]]


_SHEAR = 0.3  # about the top left corner
_SHIFT = 2 * 150 / 331
_AFFINE_OPERATIONS: dict[str, Callable[[float], list[list[float]]]] = {
    "ShearX": lambda strength: [[1, _SHEAR * strength, _SHEAR * strength], [0, 1, 0]],
    "ShearY": lambda strength: [[1, 0, 0], [_SHEAR * strength, 1, _SHEAR * strength]],
    "TranslateX": lambda strength: [[1, 0, -_SHIFT * strength], [0, 1, 0]],
    "TranslateY": lambda strength: [[1, 0, 0], [0, 1, -_SHIFT * strength]],
    "Rotate": _create_rotation_matrix,
}


def _extrapolate(degenerate: torch.Tensor, images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    """Move each image away from its degenerate version, or towards it if the strength is negative."""
    factors = _copy_to_device((1 + 0.9 * strengths).astype(np.float32), images).view(-1, 1, 1, 1)
    return torch.lerp(degenerate, images.float(), factors).clamp_(0, 255).byte()


def _convert_to_gray(images: torch.Tensor) -> torch.Tensor:
    return vision.rgb_to_grayscale(images).float()


def _adjust_brightness(images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    return _extrapolate(torch.zeros((), device=images.device), images, strengths)


def _adjust_saturation(images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    return _extrapolate(_convert_to_gray(images), images, strengths)


def _adjust_contrast(images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    return _extrapolate(_convert_to_gray(images).mean((1, 2, 3), keepdim=True), images, strengths)


def _adjust_sharpness(images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    """The blur weights a pixel by 5 and its eight neighbors by 1 each, and leaves the border unchanged."""
    blurred = images.float()
    neighborhood_sums = F.avg_pool2d(blurred, 3, stride=1, divisor_override=1)
    blurred[..., 1:-1, 1:-1].mul_(4).add_(neighborhood_sums).div_(13).round_()
    return _extrapolate(blurred, images, strengths)


def _posterize(images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    dropped_bits = np.rint(4 * np.abs(strengths)).astype(np.uint8)
    return images & _copy_to_device(np.uint8(255) << dropped_bits, images).view(-1, 1, 1, 1)


def _solarize(images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    thresholds = _copy_to_device((255 * (1 - np.abs(strengths))).astype(np.float32), images).view(-1, 1, 1, 1)
    return torch.where(images >= thresholds, 255 - images, images)


def _autocontrast(images: torch.Tensor, strengths: np.ndarray) -> torch.Tensor:
    minimum = images.amin((2, 3), keepdim=True)
    value_range = images.amax((2, 3), keepdim=True) - minimum
    stretched = (images - minimum) * 255.0 / value_range.clamp(min=1)
    return torch.where(value_range > 0, stretched.byte(), images)


_COLOR_OPERATIONS: dict[str, Callable[[torch.Tensor, np.ndarray], torch.Tensor]] = {
    "Brightness": _adjust_brightness,
    "Color": _adjust_saturation,
    "Contrast": _adjust_contrast,
    "Sharpness": _adjust_sharpness,
    "Posterize": _posterize,
    "Solarize": _solarize,
    "AutoContrast": _autocontrast,
    "Equalize": lambda images, strengths: vision.equalize(images),
}
OPERATIONS = ("Identity", *_AFFINE_OPERATIONS, *_COLOR_OPERATIONS)
