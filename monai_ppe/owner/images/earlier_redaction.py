"""Compare an image's redaction with one that it was sent with.

Two exports of an image that differ only in what is redacted isolate the tiles of the difference: subtracting one
multiset from the other leaves a small puzzle. So an image is sent again as it was, or not at all.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.letterbox import compute_image_region, letterbox_image
from monai_ppe.owner.images.preprocessing import ExclusionReason, PreparedImage, prepare_image


class Redaction(NamedTuple):
    """The boxes with which an image was sent, in a square of `size` pixels."""

    size: int
    boxes: tuple[Box, ...]
    is_aligned: bool = True  # False if it was sent flipped or shifted, as a volume's slice may be


def apply_earlier_redaction(image: PreparedImage, redaction: Redaction) -> PreparedImage:
    """Return the image with exactly the pixels that were sent."""
    mask = create_box_mask(redaction.boxes, (redaction.size, redaction.size))
    pixels = letterbox_image(image.original, redaction.size) * ~mask
    return replace(
        image, pixels=pixels, boxes=redaction.boxes, redacted_fraction=float(mask.mean()), exclusion_reason=None
    )


def reconcile_redaction(
    image: PreparedImage, earlier_redactions: Sequence[Redaction], redact_text: bool
) -> PreparedImage:
    """Return the image as it may be sent again, or with the reason to exclude it."""
    if any(not redaction.is_aligned and (redaction.boxes or image.boxes) for redaction in earlier_redactions):
        return replace(image, exclusion_reason=ExclusionReason.SENT_REORIENTED)
    if any(_has_unredacted_text(redaction, image) for redaction in earlier_redactions):
        return replace(image, exclusion_reason=ExclusionReason.SENT_WITH_TEXT)
    size = image.pixels.shape[-1]
    same_size = next((redaction for redaction in earlier_redactions if redaction.size == size), None)
    if same_size is None:
        return image
    if same_size.boxes and not redact_text:
        return replace(image, exclusion_reason=ExclusionReason.SENT_REDACTED)
    return apply_earlier_redaction(image, same_size)


def _has_unredacted_text(redaction: Redaction, image: PreparedImage) -> bool:
    """Return whether text that is found now is still found once the earlier boxes are applied."""
    size = image.pixels.shape[-1]
    _, height, width = image.original.shape
    earlier_mask = _compute_source_mask(redaction, height, width)
    uncovered_mask = _compute_source_mask(Redaction(size, image.boxes), height, width) & ~earlier_mask
    if not uncovered_mask.any():
        return False
    redacted_views = [view * ~earlier_mask for view in image.views]
    remaining_boxes = prepare_image(image.original, size=None, redact_text=True, views=redacted_views).boxes
    return any(uncovered_mask[box.slices].any() for box in remaining_boxes)


def _compute_source_mask(redaction: Redaction, height: int, width: int) -> np.ndarray:
    mask = create_box_mask(redaction.boxes, (redaction.size, redaction.size))
    image_region = mask[compute_image_region(height, width, redaction.size).slices]
    return cv2.resize(image_region.astype(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST).view(bool)
