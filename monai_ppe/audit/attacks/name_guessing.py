"""Guess a burned-in name: render each candidate in the known font and position, and search for its traces."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.covariance import LedoitWolf

from monai_ppe.audit.attacks.jigsaws import to_grayscale
from monai_ppe.core.blocks import to_blocks
from monai_ppe.jigsaw.solver import build_bag

_FONT_SIZE = 14
_MAX_PIXELS_PER_CANDIDATE = 400
_NOISE_LEVEL = 2.0  # gray levels
_TEXT_VALUE = 255


class TextOrientation(NamedTuple):
    angle: float = 0  # degrees, counterclockwise
    is_flipped: bool = False


class _MaskTiles(NamedTuple):
    zone_indices: np.ndarray
    alphas: np.ndarray  # (tiles, pixels)


def generate_fixed_length_names(count: int, rng: np.random.Generator) -> list[str]:
    """Return random names of 11 capitals."""
    return ["".join(rng.choice(list("ABDEGHKLMNOPRSTUVZ"), 11)) for _ in range(count)]


def render_name(name: str, size: int, orientation: TextOrientation) -> np.ndarray:
    """Return the name's uint8 alpha mask, of shape (1, `size`, `size`).

    A rotated name starts near the border and points at the center, so it stays inside the image at every angle.
    """
    top = (size - _FONT_SIZE) // 2 if orientation.angle else size // 8
    layer = Image.new("L", (size, size))
    ImageDraw.Draw(layer).text((size // 16, top), name, 255, ImageFont.load_default(_FONT_SIZE))
    alpha_mask = np.asarray(layer)
    if orientation.angle:
        rotation = cv2.getRotationMatrix2D((size / 2, size / 2), orientation.angle, scale=1)
        alpha_mask = cv2.warpAffine(alpha_mask, rotation, (size, size))
    if orientation.is_flipped:
        alpha_mask = cv2.flip(alpha_mask, 1)
    return alpha_mask[None]


def burn_text(image: np.ndarray, alpha_mask: np.ndarray) -> np.ndarray:
    """Composite white text, given by a uint8 alpha mask, over a uint8 image."""
    return np.rint(image + alpha_mask / 255 * (_TEXT_VALUE - image)).astype(np.uint8)


def compute_candidate_costs(
    ciphertext: np.ndarray, alpha_masks: Sequence[np.ndarray], block_size: int, zones: int
) -> np.ndarray:
    """Return a cost for each candidate's uint8 alpha mask of shape (1, H, W). A lower cost is a better match."""
    zone_images = to_blocks(to_grayscale(ciphertext), ciphertext.shape[-1] // zones)
    bags = [_extract_inverted_tiles(zone, block_size) for zone in zone_images.reshape(-1, *zone_images.shape[2:])]
    selected = [_select_high_contrast_tiles(mask, block_size, zones) for mask in alpha_masks]
    candidate_indices = np.repeat(np.arange(len(alpha_masks)), [len(tiles.alphas) for tiles in selected])
    zone_indices = np.concatenate([tiles.zone_indices for tiles in selected])
    alphas = np.concatenate([tiles.alphas for tiles in selected])
    tile_costs = np.zeros(len(alphas))
    for zone_index in np.unique(zone_indices):
        is_in_zone = zone_indices == zone_index
        unique_alphas, inverse = np.unique(alphas[is_in_zone], axis=0, return_inverse=True)  # candidates share glyphs
        chunks = np.array_split(unique_alphas, len(unique_alphas) // 32 + 1)
        unique_costs = np.concatenate([_compute_tile_costs(chunk, bags[zone_index]) for chunk in chunks])
        tile_costs[is_in_zone] = unique_costs[inverse]
    tile_counts = np.bincount(candidate_indices, minlength=len(alpha_masks))
    return np.bincount(candidate_indices, tile_costs, len(alpha_masks)) / np.maximum(tile_counts, 1)


def compute_signature_costs(vectors: np.ndarray, offsets: np.ndarray, public_vectors: np.ndarray) -> np.ndarray:
    """Return (vectors, candidates) costs by linear discriminant analysis. A lower cost is a better match.

    Args:
        vectors: (N, K), the features of images with an unknown name.
        offsets: (candidates, backgrounds, K), the change that each candidate makes to the features of other images.
        public_vectors: (M, K), the features of images without a name.
    """
    signatures = offsets.mean(1)
    variations = (offsets - signatures[:, None]).reshape(-1, offsets.shape[-1])
    covariance = LedoitWolf(store_precision=False).fit(public_vectors).covariance_ + np.cov(variations.T)
    filters = np.linalg.lstsq(covariance, signatures.T)[0].T
    return (signatures * filters).sum(1) - 2 * (vectors - public_vectors.mean(0)) @ filters.T


def _select_high_contrast_tiles(alpha_mask: np.ndarray, block_size: int, zones: int) -> _MaskTiles:
    _, pixel_rows, pixel_columns = np.nonzero(alpha_mask)
    blocks = to_blocks(alpha_mask, block_size)
    tiles_per_axis = len(blocks)
    tile_indices = np.unique(pixel_rows // block_size * tiles_per_axis + pixel_columns // block_size)
    rows, columns = np.divmod(tile_indices, tiles_per_axis)
    alphas = blocks[rows, columns].reshape(len(tile_indices), block_size**2) / np.float32(255)
    contrasts = np.ptp(alphas, axis=1)
    selected_count = min(_MAX_PIXELS_PER_CANDIDATE // block_size**2, np.count_nonzero(contrasts))
    selected = np.argsort(-contrasts)[:selected_count]
    zone_indices = rows * zones // tiles_per_axis * zones + columns * zones // tiles_per_axis
    return _MaskTiles(zone_indices[selected], alphas[selected])


def _extract_inverted_tiles(zone: np.ndarray, block_size: int) -> np.ndarray:
    """Return _TEXT_VALUE minus each of the zone's textured tiles, in every orientation."""
    tiles = build_bag(zone, block_size).oriented_tiles.reshape(-1, block_size**2).astype(np.float32)
    return _TEXT_VALUE - tiles[np.ptp(tiles, axis=1) > 2 * _NOISE_LEVEL]


def _compute_tile_costs(alphas: np.ndarray, bag: np.ndarray) -> np.ndarray:
    """Over a constant background, an inverted tile is a multiple of (1 - alpha). Score the best such fit in `bag`."""
    if not len(bag):
        return np.zeros(len(alphas))
    pixel_count = alphas.shape[1]
    templates = (1 - alphas) / np.linalg.norm(1 - alphas, axis=1, keepdims=True)
    residuals = np.square(bag).sum(1) - np.square(templates @ bag.T)
    best_indices = residuals.argmin(1)
    best_residuals = np.maximum(residuals[np.arange(len(best_indices)), best_indices], 0)
    noise_energy = _NOISE_LEVEL**2 * pixel_count
    tile_energies = bag[best_indices].var(1) * pixel_count
    return np.log((best_residuals + noise_energy / 8) / (tile_energies + noise_energy))
