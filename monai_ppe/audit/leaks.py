"""Attacks that extract information without reconstructing an image."""

import io
from collections import Counter
from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from monai_ppe.audit.attacks.name_guessing import (
    TextOrientation,
    burn_text,
    compute_candidate_costs,
    generate_fixed_length_names,
    render_name,
)
from monai_ppe.audit.attacks.retrieval import compute_similarities
from monai_ppe.audit.image_store import get_sample_id
from monai_ppe.audit.preconditions import require_condition, require_intact_tiles, require_multiple_images
from monai_ppe.audit.sample import AuditSample
from monai_ppe.core.cipher_spec import clear_masked_bits
from monai_ppe.jigsaw.solver import MAX_PIECES_PER_AXIS
from monai_ppe.owner.images.letterbox import letterbox_image
from monai_ppe.owner.images.preprocessing import prepare_image
from monai_ppe.owner.index import get_sidecar_path

CANDIDATE_COUNT = 300
MIN_NAME_IMAGE_SIZE = 128  # px
_UPSCALED_SIZE = 1024
_NAME_ORIENTATIONS = (
    TextOrientation(30),
    TextOrientation(135, is_flipped=True),
    TextOrientation(247),
    TextOrientation(300, is_flipped=True),
)


class Leak(NamedTuple):
    found: int
    trials: int
    chance: float  # the success rate of a random guess


def guess_names(sample: AuditSample) -> Leak:
    """Burn a synthetic name into sampled images, apply this export's settings, and pick the name from a list.

    Each image gets a horizontal name: half at the export's size, and half upscaled to 1,024 px, so that the exported
    name is too small to read. Each of _NAME_ORIENTATIONS adds one trial at the export's size.
    """
    require_intact_tiles(sample)
    spec = sample.spec
    # A large image is cropped to its top left corner.
    size = min(spec.size, max(1, 2 * MAX_PIECES_PER_AXIS // spec.block_size) * spec.block_size * spec.zones)
    require_condition(size >= MIN_NAME_IMAGE_SIZE, "the images are too small to hold a name")
    images = [sample.decrypt_image(image_id)[:, :size, :size] for image_id in sample.target_ids]
    batches = [
        (images[::2], size, TextOrientation()),
        (images[1::2], max(size, _UPSCALED_SIZE), TextOrientation()),
        *(([image], size, orientation) for image, orientation in zip(cycle(images), _NAME_ORIENTATIONS)),
    ]
    rng = np.random.default_rng(0)
    names = generate_fixed_length_names(CANDIDATE_COUNT, rng)

    successes = []
    for batch, source_size, orientation in batches:
        alpha_masks = [letterbox_image(render_name(name, source_size, orientation), size) for name in names]
        for image in batch:
            true_index = int(rng.integers(CANDIDATE_COUNT))
            source = burn_text(
                letterbox_image(image, source_size), render_name(names[true_index], source_size, orientation)
            )
            plaintext = prepare_image(source, size=size, redact_text=sample.manifest.text_blanked).pixels
            ciphertext = clear_masked_bits(sample.cipher.scramble(plaintext[None])[0], spec.visible_bits)
            costs = compute_candidate_costs(ciphertext, alpha_masks, spec.block_size, spec.zones)
            successes.append(np.count_nonzero(costs <= costs[true_index]) == 1)
    return Leak(int(sum(successes)), trials=len(successes), chance=1 / CANDIDATE_COUNT)


def find_known_images(sample: AuditSample) -> Leak:
    """Membership inference: the attacker has a JPEG copy of an image, and searches for it in the export."""
    require_intact_tiles(sample)
    require_multiple_images(sample)
    ids, descriptors = sample.descriptors
    queries = np.stack(
        [sample.compute_descriptor(_apply_jpeg_compression(sample.decrypt_image(image_id))) for image_id in ids[:100]]
    )
    successes = compute_similarities(queries, descriptors).argmax(1) == np.arange(len(queries))
    return Leak(int(successes.sum()), trials=len(successes), chance=1 / len(ids))


def find_same_patient(sample: AuditSample) -> Leak:
    """Re-identification: match each image to its nearest neighbor. The index is used only to score the matches."""
    require_intact_tiles(sample)
    require_condition(get_sidecar_path(sample.cipher.secret, "index").exists(), "the index is not beside the key")
    ids, descriptors = sample.descriptors
    patients = np.array([sample.patients[image_id] for image_id in ids])
    return match_patients(descriptors, patients, np.array(list(map(get_sample_id, ids))))


def match_patients(descriptors: np.ndarray, patients: np.ndarray, sample_ids: np.ndarray) -> Leak:
    """Count the samples whose nearest neighbor has the same patient, among those of patients with several samples.

    The arguments have a row for each image or slice. The server knows which slices form a volume, so their descriptors
    are averaged. Raises `AttackNotApplicableError` if no patient has several samples.
    """
    unique_ids, first_rows = np.unique(sample_ids, return_index=True)
    descriptors = np.stack([descriptors[sample_ids == sample_id].mean(0) for sample_id in unique_ids])
    patients = patients[first_rows]
    image_counts = Counter(patients.tolist())
    query_indices = np.flatnonzero([image_counts[patient] > 1 for patient in patients])
    require_condition(len(query_indices) and len(image_counts) > 1, "no two samples are known to be of one patient")

    similarities = compute_similarities(descriptors, descriptors)
    np.fill_diagonal(similarities, -np.inf)
    successes = patients[similarities[query_indices].argmax(1)] == patients[query_indices]
    chance = np.mean([(image_counts[patient] - 1) / (len(patients) - 1) for patient in patients[query_indices]])
    return Leak(int(successes.sum()), trials=len(query_indices), chance=float(chance))


def _apply_jpeg_compression(image: np.ndarray) -> np.ndarray:
    buffer = io.BytesIO()
    Image.fromarray(cv2.merge(list(image))).save(buffer, "JPEG", quality=95)
    return np.atleast_3d(np.array(Image.open(buffer))).transpose(2, 0, 1)


NAMES = "Guessing a burned-in name from a list"
KNOWN_IMAGE = "Finding a known image"
SAME_PATIENT = "Finding the same patient again"
LEAKS: dict[str, Callable[[AuditSample], Leak]] = {
    NAMES: guess_names,
    KNOWN_IMAGE: find_known_images,
    SAME_PATIENT: find_same_patient,
}
