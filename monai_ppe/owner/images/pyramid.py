"""An image pyramid, computed once and shared by letterboxing and text detection."""

import cv2
import numpy as np


class Pyramid:
    """Level 0 is a CHW image, and each further level holds the means of 2 x 2 pixels of the last."""

    def __init__(self, image: np.ndarray) -> None:
        self._levels = [np.ascontiguousarray(image)]

    def __getitem__(self, level: int) -> np.ndarray:
        while len(self._levels) <= level:
            self._levels.append(_downsample_by_two(self._levels[-1]))
        return self._levels[level]


def _downsample_by_two(image: np.ndarray) -> np.ndarray:
    """OpenCV downsamples much faster by 2 than by other factors. An odd last row or column is dropped."""
    height = image.shape[1] // 2
    width = image.shape[2] // 2
    halved = np.empty((len(image), height, width), image.dtype)
    for channel, target in zip(image, halved):
        cv2.resize(channel[: 2 * height, : 2 * width], (width, height), target, interpolation=cv2.INTER_AREA)
    return halved
