"""Draw a volume's surface from the tissue area of each zone of each slice, which the zone's histogram gives.

A slice's outline is the zero level set of a field. The field starts as a prior, and is offset smoothly until it
encloses the known area in every zone.
"""

import cv2
import numpy as np

from monai_ppe.core.blocks import to_blocks

_TISSUE_LEVEL = 0.1  # of the range from the background to the brightest tissue
_ITERATION_COUNT = 12
_SMOOTHING_INTERVAL = 3  # iterations


def segment_tissue(slices: np.ndarray) -> np.ndarray:
    """Threshold DCHW uint8 `slices` to a DHW mask. The threshold depends only on their histogram."""
    brightness = slices.max(1)
    background, brightest = np.quantile(brightness, [0.01, 0.9999])
    return brightness > background + _TISSUE_LEVEL * (brightest - background)


def measure_areas(masks: np.ndarray, zones: int) -> np.ndarray:
    """Return (D, zones, zones): the fraction of each zone that DHW `masks` cover. Shuffling tiles preserves it."""
    return np.moveaxis(to_blocks(masks, masks.shape[-1] // zones).mean((-2, -1)), -1, 0)


def draw_outline(areas: np.ndarray, size: int, prior_masks: np.ndarray | None = None) -> np.ndarray:
    """Return (D, size, size) masks that have the given `areas`.

    Args:
        areas: the result of `measure_areas`.
        size: a multiple of the number of zones.
        prior_masks: another body, with the shape of the result. Without one, the outline is as smooth as possible.
    """
    rows, columns = np.indices((size, size), np.float32) - (size - 1) / 2
    circle = np.hypot(rows, columns) < size / 4
    masks = []
    for index, slice_areas in enumerate(areas):
        has_prior = prior_masks is not None and prior_masks[index].any()
        prior_field = _compute_signed_distance(prior_masks[index] if prior_masks is not None and has_prior else circle)
        masks.append(_fit_field(prior_field, slice_areas, is_smoothed=not has_prior) > 0)
    return np.stack(masks)


def _compute_signed_distance(mask: np.ndarray) -> np.ndarray:
    """The distance is positive inside `mask`."""
    inside, outside = (cv2.distanceTransform(side.astype(np.uint8), cv2.DIST_L2, 5) for side in (mask, ~mask))
    return (inside - outside).clip(-len(mask), len(mask))


def _fit_field(field: np.ndarray, areas: np.ndarray, *, is_smoothed: bool) -> np.ndarray:
    size = len(field)
    zone_size = size // len(areas)
    outside_counts = np.rint((1 - areas) * zone_size**2).astype(int)[..., None]
    for iteration in range(1, _ITERATION_COUNT + 1):
        values = np.sort(to_blocks(field[None], zone_size).reshape(*areas.shape, -1))
        # An empty or a full zone constrains only the sign of its values.
        padded = np.concatenate([np.minimum(values[..., :1] - 1, 0), values, np.maximum(values[..., -1:] + 1, 0)], -1)
        below, above = (np.take_along_axis(padded, outside_counts + step, -1)[..., 0] for step in (0, 1))
        levels = np.where(areas == 0, above, np.where(areas == 1, below, (below + above) / 2))
        field = field - cv2.resize(levels, (size, size), interpolation=cv2.INTER_LINEAR)
        if is_smoothed and iteration % _SMOOTHING_INTERVAL == 0 and iteration < _ITERATION_COUNT:
            field = cv2.GaussianBlur(_compute_signed_distance(field > 0), (0, 0), zone_size / 8)
    return field
