"""Combine the features of several crops of one image, given the projection and each crop's position."""

import numpy as np

from benchmarks.security.feature_sets import FeatureSet
from monai_ppe.audit.attacks.learned_reconstruction import reconstruct_from_vectors
from monai_ppe.audit.equivalent_resolution import ReconstructionQuality, compute_equivalent_resolution, resize_images

COPY_COUNTS = (1, 2, 16)
_TARGET_COUNT = 16
_PUBLIC_COUNT = 1500
_CROP_FRACTION = 0.5  # of the image's width
_CROP_WEIGHTS = (0.1, 0.3, 1.0)  # relative to the whole image's; the best one counts, which favors the attacker


def measure_crops(feature_set: FeatureSet, zone_counts: list[int]) -> dict[tuple[int, int], ReconstructionQuality]:
    """Return the quality by (zones, copies). The first copy is the whole image, and the others are random crops."""
    target_rows, public_rows = feature_set.split_targets(_TARGET_COUNT)
    originals = feature_set.images[target_rows]
    public_images = feature_set.images[public_rows[:_PUBLIC_COUNT]]
    rng = np.random.default_rng(0)
    crop_size = int(_CROP_FRACTION * feature_set.size)
    corners = rng.integers(feature_set.size - crop_size + 1, size=(max(COPY_COUNTS) - 1, 2))
    windows = [np.s_[..., top : top + crop_size, left : left + crop_size] for top, left in corners]
    # Each target's crops, and then one crop of each public image.
    crops = [image[window] for image in originals for window in windows]
    crops += [image[windows[index % len(windows)]] for index, image in enumerate(public_images)]
    crop_images = resize_images(np.stack(crops), feature_set.size)
    crop_features = feature_set.encoder.encode(crop_images, zones=2)
    crop_count = _TARGET_COUNT * len(windows)

    qualities = {}
    for zones in zone_counts:
        projection = feature_set.fit_projection(public_rows, zones)
        vectors, public_vectors = (
            projection.project(feature_set.get_raw_features(rows, zones)).pixels
            for rows in (target_rows, public_rows[:_PUBLIC_COUNT])
        )
        (wholes,) = reconstruct_from_vectors(vectors, public_vectors, public_images, step_count=0).values()
        raw_features = crop_features
        if zones == 1:
            raw_features = feature_set.encoder.remove_grid(crop_features, feature_set.channels, feature_set.size)
        vectors, public_vectors = np.split(projection.project(raw_features).pixels, [crop_count])
        (parts,) = reconstruct_from_vectors(vectors, public_vectors, crop_images[crop_count:], step_count=0).values()
        parts = resize_images(parts, crop_size).reshape(_TARGET_COUNT, len(windows), -1, crop_size, crop_size)
        for copy_count in COPY_COUNTS:
            blends = [_blend_crops(wholes, parts, windows[: copy_count - 1], weight) for weight in _CROP_WEIGHTS]
            qualities[zones, copy_count] = max(compute_equivalent_resolution(originals, blend) for blend in blends)
    return qualities


def _blend_crops(wholes: np.ndarray, parts: np.ndarray, windows: list[tuple], crop_weight: float) -> np.ndarray:
    totals = wholes.astype(np.float32)
    weights = np.ones_like(totals)
    for index, window in enumerate(windows):
        totals[window] += crop_weight * parts[:, index]
        weights[window] += crop_weight
    return np.rint(totals / weights).astype(np.uint8)
