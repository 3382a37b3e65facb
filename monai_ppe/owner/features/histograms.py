"""Joint histograms of 2 px tiles, which hold the texture and color statistics that an encoder ignores."""

import numpy as np
import torch

_BRIGHTNESS_BIN_COUNT = 16
_DETAIL_BIN_COUNT = 12
_MAX_EDGE = 64  # gray levels; stronger edges share the last bin
_MAX_CHROMA = 64
_EPSILON = 1e-6  # keeps the fourth root differentiable at an empty bin
_MIN_NEUTRAL_TILE_FRACTION = 0.98  # of a gray image, which may have colored annotations


def compute_histograms(images: torch.Tensor) -> torch.Tensor:
    """Return the fourth roots of joint histograms of the tiles' brightness with their edges and their color.

    A tile is divided linearly between the nearest bins, so the result is differentiable.

    Args:
        images: float, (N, 1 or 3, H, W), in gray levels from 0 to 255.

    Returns:
        float, (N, bins).
    """
    height, width = images.shape[2] // 2 * 2, images.shape[3] // 2 * 2
    a, b, c, d = (images[:, :, row:height:2, column:width:2].flatten(2) for row in (0, 1) for column in (0, 1))
    means = (a + b + c + d) / 4
    stronger_edge = torch.maximum((a + b - c - d).mean(1).abs(), (a - b + c - d).mean(1).abs()) / 2
    diagonal_edge = (a - b - c + d).mean(1).abs() / 2
    details = [_compress_range(edge, _MAX_EDGE) for edge in (stronger_edge, diagonal_edge)]
    if images.shape[1] == 3:
        red, green, blue = means.unbind(1)
        for chroma in (red - green, blue - green):
            details.append((chroma / (2 * _MAX_CHROMA) + 0.5).clamp(0, 1))
    brightness = means.mean(1) / 255
    histograms = torch.cat([_compute_joint_histogram(brightness, detail) for detail in details], 1)
    return (histograms + _EPSILON) ** 0.25


def find_gray_images(raw_features: np.ndarray) -> np.ndarray:
    """Return whether each 3-channel image is gray, by the two chroma histograms at the end of its `raw_features`."""
    shape = (2, _BRIGHTNESS_BIN_COUNT, _DETAIL_BIN_COUNT)
    fractions = raw_features[:, -np.prod(shape) :].reshape(-1, *shape) ** 4
    center = _DETAIL_BIN_COUNT // 2
    neutral_fractions = fractions[..., center - 1 : center + 1].sum(axis=(2, 3))
    return neutral_fractions.min(axis=1) >= _MIN_NEUTRAL_TILE_FRACTION


def _compress_range(values: torch.Tensor, maximum: float) -> torch.Tensor:
    return (values.log1p() / torch.tensor(maximum).log1p()).clamp(max=1)


def _compute_joint_histogram(brightness: torch.Tensor, detail: torch.Tensor) -> torch.Tensor:
    rows = _compute_bin_weights(brightness, _BRIGHTNESS_BIN_COUNT)
    columns = _compute_bin_weights(detail, _DETAIL_BIN_COUNT)
    return (rows @ columns.mT).flatten(1) / brightness.shape[1]


def _compute_bin_weights(values: torch.Tensor, bin_count: int) -> torch.Tensor:
    centers = torch.arange(bin_count, device=values.device)[:, None]
    return (1 - (values[:, None] * (bin_count - 1) - centers).abs()).clamp(min=0)
