"""Express a reconstruction's quality as the size of the thumbnail that has the same PSNR."""

from typing import NamedTuple

import cv2
import numpy as np

_THUMBNAIL_SIZES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 56, 80, 112, 160)


class ReconstructionQuality(NamedTuple):
    psnr: float  # dB, the mean over the images
    thumbnail_size: int  # px


def resize_images(images: np.ndarray, size: int, interpolation: int = cv2.INTER_CUBIC) -> np.ndarray:
    """Resize square NCHW images to `size`."""
    return np.array(
        [[cv2.resize(plane, (size, size), interpolation=interpolation) for plane in image] for image in images]
    )


def create_thumbnails(images: np.ndarray, size: int) -> np.ndarray:
    """Downsample square NCHW images to `size`."""
    return resize_images(images, size, cv2.INTER_AREA)


def reduce_resolution(image: np.ndarray, size: int) -> np.ndarray:
    """Downsample a square CHW image to `size`, and upsample it bicubically to its original size."""
    return resize_images(create_thumbnails(image[None], size), image.shape[-1])[0]


def compute_mean_psnr(originals: np.ndarray, reconstructions: np.ndarray) -> float:
    squared_errors = np.square(originals.astype(np.float32) - reconstructions).mean((1, 2, 3))
    quantization_variance = 1 / 12
    return float(np.mean(10 * np.log10(255**2 / (squared_errors + quantization_variance))))


def compute_equivalent_resolution(originals: np.ndarray, reconstructions: np.ndarray) -> ReconstructionQuality:
    """`originals` and `reconstructions` are NCHW uint8 arrays."""
    image_size = originals.shape[-1]
    sizes = [size for size in _THUMBNAIL_SIZES if size < image_size] + [image_size]
    psnr = compute_mean_psnr(originals, reconstructions)
    psnr_by_size = []
    for size in sizes:
        reduced = np.stack([reduce_resolution(image, size) for image in originals])
        psnr_by_size.append(compute_mean_psnr(originals, reduced))
        if psnr_by_size[-1] > psnr:  # no larger size affects the interpolation
            break
    thumbnail_size = np.interp(psnr, np.maximum.accumulate(psnr_by_size), sizes[: len(psnr_by_size)])
    return ReconstructionQuality(psnr, round(float(thumbnail_size)))
