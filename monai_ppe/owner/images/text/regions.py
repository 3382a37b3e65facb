"""Connected components of a thresholded logit map."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from monai_ppe.owner.images.boxes import Box


class Region(NamedTuple):
    box: Box
    area: int
    peak: float  # the maximum logit
    label: int
    label_map: np.ndarray  # of `box`

    def compute_points(self) -> np.ndarray:
        """Return the (x, y) indices of the region's logits, with shape (area, 2)."""
        rows, columns = np.nonzero(self.label_map == self.label)
        return np.stack([columns + self.box.left, rows + self.box.top], axis=1)


def find_regions(logits: np.ndarray, threshold: float) -> list[Region]:
    """Return the connected regions in which `logits` exceeds `threshold`."""
    mask = (logits > threshold).view(np.uint8)
    left, top, width, height = cv2.boundingRect(mask)
    if not width:
        return []
    # OpenCV numbers the regions in blocks of 2 x 2, so an even corner keeps their order.
    crop = Box(top - top % 2, left - left % 2, top + height, left + width)
    count, label_map = cv2.connectedComponents(mask[crop.slices])
    bounds = np.zeros((count, 4), np.int64)
    areas = np.zeros(count, np.int64)
    peaks = np.full(count, -np.inf)
    _accumulate_statistics(np.ascontiguousarray(logits[crop.slices]), label_map, bounds, areas, peaks)
    statistics = enumerate(zip(map(Box._make, bounds.tolist()), areas.tolist(), peaks.tolist()))
    return [
        Region(box.translate(crop.top, crop.left), area, peak, label, label_map[box.slices])
        for label, (box, area, peak) in statistics
        if label
    ]


@njit(cache=True, nogil=True)
def _accumulate_statistics(
    logits: np.ndarray, label_map: np.ndarray, bounds: np.ndarray, areas: np.ndarray, peaks: np.ndarray
) -> None:
    """OpenCV's `connectedComponentsWithStats` takes ten times as long as its labeling alone."""
    for y in range(label_map.shape[0]):
        for x in range(label_map.shape[1]):
            label = label_map[y, x]
            if not label:
                continue
            if not areas[label]:
                bounds[label, 0] = y
                bounds[label, 1] = x
            bounds[label, 1] = min(bounds[label, 1], x)
            bounds[label, 2] = y + 1
            bounds[label, 3] = max(bounds[label, 3], x + 1)
            areas[label] += 1
            peaks[label] = max(peaks[label], logits[y, x])
