"""Score a reconstruction against the original, up to rotation, flipping and negation of the whole image."""

from collections.abc import Iterable
from heapq import nsmallest
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from skimage.metrics import structural_similarity

from monai_ppe.audit.attacks.jigsaws import to_grayscale
from monai_ppe.core.blocks import ORIENTATION_COUNT, apply_orientation, from_blocks, hash_vectors, to_blocks
from monai_ppe.core.cipher_spec import BYTE_BITS, clear_masked_bits
from monai_ppe.jigsaw.adjacency_metrics import compare_adjacencies, find_textured_blocks
from monai_ppe.jigsaw.edge_costs import compute_distance_terms
from monai_ppe.jigsaw.solver import compute_tile_hashes, extract_oriented_tiles

DETAIL_LIMIT = 0.5
_MIN_DETAIL_GAIN = 0.25  # over the Detail that other patients' images score, as a fraction of the gap to 1
_MAX_DECOY_COUNT = 8


class Scores(NamedTuple):
    """Only `ssim` and `detail` exist without a block size. Flat blocks are excluded from the others.

    The field names are keys in `report.json`.
    """

    nc: float | None  # neighbor comparison: the fraction of true adjacencies found
    dc: float | None  # direct comparison: the fraction of blocks at their true position
    lc: float | None  # largest component: the fraction of blocks in the largest correctly assembled region
    ssim: float
    detail: float  # the correlation with the original's fine detail, after projecting out the mean image's
    region: float | None = None  # the pixels of the distinct blocks in a correctly assembled region, at most
    corrected_nc: float | None = None  # Nc without the matches that need no information about the layout


class ScoredReconstruction(NamedTuple):
    scores: Scores
    aligned_reconstruction: np.ndarray  # oriented and negated to match the original


def score_reconstruction(
    original: np.ndarray,
    reconstruction: np.ndarray,
    mean_image: np.ndarray,
    block_size: int | None,
    visible_bits: int = BYTE_BITS,
) -> ScoredReconstruction:
    """Compute SSIM and Detail, and the jigsaw scores unless `block_size` is None."""
    target = to_grayscale(original)
    variants = _list_variants(reconstruction)
    gray_variants = [to_grayscale(variant) for variant in variants]
    similarities = [_compute_ssim(target, variant) for variant in gray_variants]
    detail = compute_detail(original, reconstruction, mean_image, visible_bits)
    scores = Scores(nc=None, dc=None, lc=None, ssim=max(similarities), detail=detail)
    if block_size is not None:
        scores = _add_jigsaw_scores(scores, original, reconstruction, block_size, visible_bits)
    return ScoredReconstruction(scores, variants[int(np.argmax(similarities))])


def compute_detail(
    original: np.ndarray, reconstruction: np.ndarray, mean_image: np.ndarray, visible_bits: int = BYTE_BITS
) -> float:
    """Return the correlation with the original's fine detail, after projecting out the mean image's."""
    mean_detail = _extract_fine_detail(to_grayscale(mean_image))
    # With masked bits, recovering only the visible bits also counts.
    true_details = [
        _project_out(_extract_fine_detail(to_grayscale(image)), mean_detail)
        for image in (original, clear_masked_bits(original, visible_bits))
    ]
    gray = to_grayscale(reconstruction)
    reconstructed_details = [
        _project_out(_extract_fine_detail(apply_orientation(gray, orientation)), mean_detail)
        for orientation in range(ORIENTATION_COUNT)
    ]
    correlations = [
        _compute_correlation(true_detail, reconstructed_detail)
        for true_detail in true_details
        for reconstructed_detail in reconstructed_details
    ]
    return max(map(abs, correlations))


def compute_detail_limit(
    detail: float, reconstruction: np.ndarray, decoys: Iterable[np.ndarray], mean_image: np.ndarray
) -> float:
    """Return the Detail at which `reconstruction` counts as recovered.

    That is `DETAIL_LIMIT`, unless the reconstruction also matches the nearest of `decoys`, which are other patients'
    images: structure that they share is no leak. `decoys` is not read if `detail` is under `DETAIL_LIMIT`.
    """
    if detail < DETAIL_LIMIT:
        return DETAIL_LIMIT
    values = reconstruction.astype(np.float32)
    nearest_decoys = nsmallest(_MAX_DECOY_COUNT, decoys, key=lambda decoy: np.abs(decoy - values).sum())
    chance = max((compute_detail(decoy, reconstruction, mean_image) for decoy in nearest_decoys), default=0)
    return max(DETAIL_LIMIT, chance + _MIN_DETAIL_GAIN * (1 - chance))


def _list_variants(image: np.ndarray) -> list[np.ndarray]:
    oriented = [apply_orientation(image, orientation) for orientation in range(ORIENTATION_COUNT)]
    return [variant for oriented_image in oriented for variant in (oriented_image, ~oriented_image)]


def _add_jigsaw_scores(
    scores: Scores, original: np.ndarray, reconstruction: np.ndarray, block_size: int, visible_bits: int
) -> Scores:
    if visible_bits == BYTE_BITS:  # compare in grayscale, since some schemes reorder the channels
        original = to_grayscale(original)
        reconstruction = _snap_to_true_blocks(original, to_grayscale(reconstruction), block_size)
    else:
        original = clear_masked_bits(original, visible_bits)
        reconstruction = np.broadcast_to(clear_masked_bits(reconstruction, visible_bits), original.shape)
    adjacencies = compare_adjacencies(original, reconstruction, block_size, visible_bits)
    is_textured = find_textured_blocks(original, block_size, visible_bits)
    textured_count = max(1, int(is_textured.sum()))

    position_matches = [
        to_blocks(variant == original, block_size).all((2, 3, 4)) for variant in _list_variants(reconstruction)
    ]
    correct_count = max(int((matches & is_textured).sum()) for matches in position_matches)

    first, second = adjacencies.pairs[adjacencies.is_correct].T
    correct_graph = coo_array((np.ones(len(first)), (first, second)), shape=(is_textured.size, is_textured.size))
    _, region_labels = connected_components(correct_graph, directed=False)
    largest_region = int(np.bincount(region_labels).max()) if len(first) else 0
    # A chain of equal blocks is no region of the original, so each distinct block counts once.
    block_hashes = compute_tile_hashes(extract_oriented_tiles(reconstruction, block_size))
    distinct_labels, _ = np.unique([region_labels.astype(np.uint64), block_hashes], axis=1)
    distinct_count = int(np.bincount(distinct_labels.astype(int)).max()) if len(first) else 0
    return scores._replace(
        nc=adjacencies.nc,
        corrected_nc=adjacencies.corrected_nc,
        dc=correct_count / textured_count,
        lc=largest_region / textured_count,
        region=distinct_count * block_size**2,
    )


def _snap_to_true_blocks(original: np.ndarray, reconstruction: np.ndarray, block_size: int) -> np.ndarray:
    """Replace each block with the nearest true block, so that a few wrong pixels cannot hide a correct layout."""
    true_blocks = extract_oriented_tiles(original, block_size, with_negation=True).reshape(-1, block_size**2)
    blocks = to_blocks(reconstruction, block_size)
    flat = blocks.reshape(-1, block_size**2).copy()
    inexact = np.flatnonzero(~np.isin(hash_vectors(flat), hash_vectors(true_blocks)))
    queries, keys = compute_distance_terms(flat[inexact] - np.float32(128), true_blocks - np.float32(128))
    for start in range(0, len(inexact), 256):
        chunk = slice(start, start + 256)
        flat[inexact[chunk]] = true_blocks[(queries[chunk] @ keys.T).argmin(1)]
    return from_blocks(flat.reshape(blocks.shape))


def _compute_ssim(a: np.ndarray, b: np.ndarray) -> float:
    largest_odd_window = (a.shape[-1] - 1) | 1
    planes = a[0].astype(np.float32), b[0].astype(np.float32)
    return float(structural_similarity(*planes, data_range=255, win_size=min(7, largest_odd_window)))


def _extract_fine_detail(image: np.ndarray) -> np.ndarray:
    """Band-pass from one pixel to about 1/20 of the image size, with soft clipping so that borders do not dominate."""
    values = image[0].astype(np.float32)
    outer_sigma = max(1.5, image.shape[-1] / 75)
    band = cv2.GaussianBlur(values, (0, 0), outer_sigma / 3) - cv2.GaussianBlur(values, (0, 0), outer_sigma)
    flat_band = band.ravel().astype(float)
    return np.tanh(flat_band / (np.abs(flat_band).mean() + 0.01))


def _project_out(values: np.ndarray, direction: np.ndarray) -> np.ndarray:
    return values - direction * (values @ direction) / (direction @ direction + 1e-9)


def _compute_correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-3))
