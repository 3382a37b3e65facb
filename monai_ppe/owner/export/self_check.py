"""Step: before anything is written, try to solve a sample of the images as jigsaws.

The verdict does not depend on the key: neither does the sample, and the solver takes only a multiset of tiles.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from statistics import fmean

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec, clear_masked_bits
from monai_ppe.core.errors import PPEError
from monai_ppe.jigsaw.adjacency_metrics import MEAN_NC_LIMIT, WORST_NC_LIMIT, compare_adjacencies, is_over_nc_limits
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encryptor import Encryptor
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.sources.base import ScannedFile

_RANDOM_SAMPLE_SIZE = 6
_SMALLEST_SAMPLE_SIZE = 2
_FAST_PUZZLE_TILES_PER_AXIS = 32


def run_self_check(context: ExportContext, encryptor: Encryptor) -> None:
    """Attack a random sample of the pending files, and the smallest ones, since upscaling helps the solver."""
    if context.options.public_data or context.is_frozen:
        return
    score_file = partial(_score_file, encryptor)
    random_scores = _score_files(context.pool, score_file, context.files.draw_pending_files(), _RANDOM_SAMPLE_SIZE)
    if not random_scores:
        return
    smallest_scores = _score_files(
        context.pool, score_file, context.files.list_pending_smaller_than(encryptor.spec.size), _SMALLEST_SAMPLE_SIZE
    )
    scores = random_scores | smallest_scores
    worst_path = max(scores, key=scores.__getitem__)
    mean_nc = fmean(random_scores.values())
    description = (
        f"{mean_nc:.0%} of the tile adjacencies, and {scores[worst_path]:.0%} in the worst of {len(scores)} images"
    )
    if is_over_nc_limits(mean_nc, scores[worst_path]):
        raise PPEError(
            f"Self-check failed, and nothing was written: a jigsaw solver found {description} (the limits are "
            f"{MEAN_NC_LIMIT:.0%} and {WORST_NC_LIMIT:.0%}; the worst is {worst_path}). Use a smaller --size if it "
            "enlarges your images, or fewer --zones, or --block-size 1."
        )
    context.notes.append(f"Self-check passed: a jigsaw solver found {description}.")


def _score_files(
    pool: ProcessPool, score_file: Callable[[ScannedFile], float], files: Iterator[ScannedFile], count: int
) -> dict[str, float]:
    """Return the corrected Nc of the first `count` exportable files, by relative path."""
    scores: dict[str, float] = {}
    while batch := list(islice(files, count - len(scores))):
        for file, score in pool.map(score_file, batch, len(batch), "self-check"):
            if not isinstance(score, PPEError):
                scores[file.relative_path] = score
    return scores


def _score_file(encryptor: Encryptor, file: ScannedFile) -> float:
    image = encryptor.reader.read_preview(file)
    if image.exclusion_reason:
        raise PPEError(image.exclusion_reason.reason)
    return _compute_jigsaw_nc(
        convert_channels(image.redact_boxes(image.boxes), encryptor.spec.channels), encryptor.spec
    )


def _compute_jigsaw_nc(image: np.ndarray, spec: CipherSpec) -> float:
    """Run the jigsaw solver on the tiles of a center crop of a square uint8 CHW image, and return the corrected Nc.

    A small crop is faster and easier to solve, so a zone-sized crop is tried only if the small one reaches the limit.
    """
    # Imported here, so that only worker processes load the solver.
    from monai_ppe.jigsaw.solver import MAX_PIECES_PER_AXIS, crop_center, solve_by_gradient

    zone_tiles_per_axis = spec.zone_size // spec.block_size
    for max_tiles_per_axis in (_FAST_PUZZLE_TILES_PER_AXIS, MAX_PIECES_PER_AXIS):
        crop = crop_center(image, spec.block_size, min(zone_tiles_per_axis, max_tiles_per_axis))
        solution = solve_by_gradient(clear_masked_bits(crop, spec.visible_bits), spec.block_size)
        nc = compare_adjacencies(crop, solution, spec.block_size, spec.visible_bits).corrected_nc
        if nc < MEAN_NC_LIMIT:
            break
    return nc
