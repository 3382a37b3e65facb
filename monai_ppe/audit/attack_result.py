"""Run one attack, score its reconstructions, and decide whether it recovered an image."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from monai_ppe.audit.attack_registry import Attack
from monai_ppe.audit.sample import AuditSample
from monai_ppe.audit.scores import Scores, compute_detail_limit, score_reconstruction
from monai_ppe.audit.shifted_copies import get_shifted_copy_limits
from monai_ppe.core.blocks import ORIENTATION_COUNT, group_blocks_by_zone
from monai_ppe.jigsaw.adjacency_metrics import MEAN_NC_LIMIT, WORST_NC_LIMIT
from monai_ppe.jigsaw.solver import DEFAULT_PIECES_PER_AXIS, Layout, assemble_image, extract_oriented_tiles

REGION_LIMIT = 2500  # pixels in one correctly assembled region: enough for a face, even at a low Nc


@dataclass(frozen=True)
class ImageResult:
    """The result of one attack on one image."""

    id: str
    attack_name: str
    scores: Scores
    plaintext: np.ndarray
    ciphertext: np.ndarray
    reconstruction: np.ndarray  # as the attack returned it
    aligned_reconstruction: np.ndarray  # oriented and negated to match the original
    detail_limit: float

    @property
    def severity(self) -> float:
        """The largest ratio of a score to its limit. At 1 or more, this image counts as recovered."""
        nc_ratio = (self.scores.corrected_nc or 0) / WORST_NC_LIMIT
        region_ratio = (self.scores.region or 0) / REGION_LIMIT
        return max(nc_ratio, region_ratio, self.scores.detail / self.detail_limit)


@dataclass(frozen=True)
class AttackResult:
    """The result of one attack on all its target images."""

    attack: Attack
    image_results: list[ImageResult]
    seconds: float
    nc_limit: float

    @property
    def is_recovered(self) -> bool:
        mean_nc = np.mean([image_result.scores.corrected_nc or 0 for image_result in self.image_results])
        return bool(mean_nc >= self.nc_limit) or any(image_result.severity >= 1 for image_result in self.image_results)

    def to_dict(self) -> dict[str, Any]:
        """Return the attack's entry in `report.json`."""
        scores = [image_result.scores for image_result in self.image_results]
        return {
            "name": self.attack.name,
            "attacker_has": self.attack.attacker_knowledge,
            "recovered": self.is_recovered,
            **compute_mean_scores(scores),
            "worst_nc": max((image_scores.nc for image_scores in scores if image_scores.nc is not None), default=None),
            "worst_region": max(image_scores.region or 0 for image_scores in scores),
            "worst_detail": max(image_scores.detail for image_scores in scores),
            "seconds": self.seconds,
            "images": [{"id": image_result.id, **image_result.scores._asdict()} for image_result in self.image_results],
        }


def run_attack(attack: Attack, sample: AuditSample) -> AttackResult:
    if attack.uses_full_size:
        sample = sample.full_size
    start_time = time.perf_counter()
    output = attack.run(sample)
    seconds = time.perf_counter() - start_time

    block_size = _get_scored_block_size(sample) if attack.arranges_blocks else None
    visible_bits = sample.spec.visible_bits
    images = sample.load_images(output.ids)
    image_results = []
    for index, image_id in enumerate(output.ids):
        plaintext = images.plaintext[index]
        ciphertext = images.ciphertext[index]
        reconstruction = output.reconstructions[index]
        scores, aligned = score_reconstruction(plaintext, reconstruction, sample.mean_image, block_size, visible_bits)
        detail_limit = compute_detail_limit(scores.detail, aligned, sample.iterate_decoys(image_id), sample.mean_image)
        image_results.append(
            ImageResult(image_id, attack.name, scores, plaintext, ciphertext, reconstruction, aligned, detail_limit)
        )
    return AttackResult(attack, image_results, seconds, get_mean_nc_limit(sample))


def get_mean_nc_limit(sample: AuditSample) -> float:
    return MEAN_NC_LIMIT if sample.traits.has_shared_key else get_shifted_copy_limits(sample.spec).nc


def compute_baseline_scores(sample: AuditSample) -> dict[str, float | None]:
    """Score a random layout within each zone for Nc, Dc and Lc, and the mean image for SSIM."""
    block_size = _get_scored_block_size(sample)
    visible_bits = sample.spec.visible_bits
    rng = np.random.default_rng(0)
    scores = []
    for plaintext in sample.plaintext:
        baseline = score_reconstruction(plaintext, sample.mean_image, sample.mean_image, None).scores
        if block_size:
            shuffled = assemble_image(extract_oriented_tiles(plaintext, block_size), _create_random_layout(sample, rng))
            chance = score_reconstruction(plaintext, shuffled, sample.mean_image, block_size, visible_bits).scores
            baseline = chance._replace(ssim=baseline.ssim)
        scores.append(baseline)
    return compute_mean_scores(scores)


def compute_mean_scores(scores: Sequence[Scores]) -> dict[str, float | None]:
    means = {}
    for name in Scores._fields:
        values = [getattr(image_scores, name) for image_scores in scores]
        means[name] = None if values[0] is None else float(np.mean(values))
    return means


def _get_scored_block_size(sample: AuditSample) -> int | None:
    """Return the block size for adjacency scores, or None if blocks are single pixels or too numerous."""
    block_size = sample.spec.block_size
    is_scorable = sample.traits.moves_blocks or sample.spec.size // block_size <= DEFAULT_PIECES_PER_AXIS
    return block_size if block_size > 1 and is_scorable else None


def _create_random_layout(sample: AuditSample, rng: np.random.Generator) -> Layout:
    tiles_per_axis = sample.plaintext.shape[-1] // sample.spec.block_size
    cells_by_zone = group_blocks_by_zone(tiles_per_axis, tiles_per_axis, sample.spec.zones)
    pieces = np.empty(tiles_per_axis * tiles_per_axis, int)
    pieces[cells_by_zone] = rng.permuted(cells_by_zone, axis=1)
    orientation_count = ORIENTATION_COUNT if sample.traits.orients_blocks else 1
    orientations = rng.integers(orientation_count, size=(tiles_per_axis, tiles_per_axis))
    return Layout(pieces.reshape(tiles_per_axis, tiles_per_axis), orientations)
