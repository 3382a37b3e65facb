"""Preprocess a file for encryption: decode it, redact its text, and letterbox it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.letterbox import compute_image_region, letterbox_box, letterbox_image
from monai_ppe.owner.images.pyramid import Pyramid
from monai_ppe.owner.images.readers import read_displayed
from monai_ppe.owner.images.readers.common import Slices, Source
from monai_ppe.owner.images.readers.real_values import StoredPlane

# Increment this whenever decoding, redaction or resizing changes its output: an export never mixes two versions.
PREPROCESSING_VERSION = 3

MAX_CONTENT_LOSS = 0.25
MIN_CONTENT_LEVEL = 16  # gray levels above black


class ExclusionReason(StrEnum):
    """Why an image must not be exported. The values are stored in the index."""

    CONSTANT = "blank"
    CONTENT_LOST = "content lost"
    TEXT_NOT_FOUND = "text not found"
    SENT_WITH_TEXT = "already sent with its text"
    SENT_REDACTED = "already sent redacted"
    SENT_REORIENTED = "already sent in a volume"

    @property
    def reason(self) -> str:
        """A one-line message with the cause and the remedy."""
        return _REASONS[self]


_REASONS = {
    ExclusionReason.CONSTANT: "The image is constant once read; check it in a viewer, and correct its window.",
    ExclusionReason.CONTENT_LOST: (
        f"Redaction would erase over {MAX_CONTENT_LOSS:.0%} of the image's content; crop the text, or remove the file."
    ),
    ExclusionReason.TEXT_NOT_FOUND: (
        "BurnedInAnnotation is YES, but no text was found; review the image, erase any name, and set that tag to NO."
    ),
    ExclusionReason.SENT_WITH_TEXT: (
        "The image was already sent with text that is now found, and a redacted copy would isolate that text's tiles. "
        "Check whether the text names a patient; if so, prune the earlier export and ask the server to delete it."
    ),
    ExclusionReason.SENT_REDACTED: (
        "The image was already sent with its text redacted, and a copy with the text would isolate that text's tiles; "
        "export it without --keep-text."
    ),
    ExclusionReason.SENT_REORIENTED: (
        "The image was already sent as a flipped or shifted slice of a volume, and a copy with its text redacted "
        "differently would isolate that text's tiles; use the export of the volume."
    ),
}


@dataclass(frozen=True)
class PreparedImage:
    """One preprocessed frame, which may be encrypted if `exclusion_reason` is None."""

    pixels: np.ndarray  # CHW, redacted and letterboxed
    original: np.ndarray  # CHW, at the source's resolution, with its text; it never leaves the owner
    displayed: np.ndarray  # like `original`, but in the file's own window; its hash identifies the image
    views: Sequence[np.ndarray]  # the CHW images, of the size of `original`, in which text is searched
    frame: int  # the frame's stored index
    boxes: tuple[Box, ...]  # the redacted regions, in the coordinates of `pixels`
    redacted_fraction: float  # of the area of `pixels`
    content_loss: float  # the redacted fraction of the solid, non-black areas away from the edges
    review_priority: float  # 0 to 1: the need for manual review, due to lost content or possibly remaining text
    exclusion_reason: ExclusionReason | None
    plane: StoredPlane | None = None  # the values of `original`, if fixed windows were applied


def prepare_file(
    source: Source, *, size: int | None, redact_text: bool, slices: Slices = None
) -> Iterator[PreparedImage]:
    """Yield the selected frames of a file's path or content. Raises `PPEError` if the file cannot be read."""
    for frame in read_displayed(source, slices):
        yield prepare_image(
            frame.pixels,
            size=size,
            redact_text=redact_text,
            frame=frame.stored_index,
            declares_text=frame.declares_text,
        )


def prepare_image(
    image: np.ndarray,
    *,
    size: int | None,
    redact_text: bool,
    frame: int = 0,
    declares_text: bool = False,
    views: Sequence[np.ndarray] | None = None,
) -> PreparedImage:
    """Preprocess a uint8 or uint16 CHW image without modifying it. If `size` is None, it is not resized.

    Text is searched in each of `views`, which have the image's height and width; by default in the image itself.
    """
    pyramid = Pyramid(image)
    views = [_convert_to_8_bit(image)] if views is None else views
    boxes: tuple[Box, ...] = ()
    text_score = 0.0
    if redact_text:
        from monai_ppe.owner.images.text import find_text  # numba is slow to import, and many callers never need it

        detections = [find_text(pyramid if view is image else view) for view in views]
        boxes = tuple(sorted({box for detection in detections for box in detection.boxes}))
        text_score = max((detection.text_score for detection in detections), default=0.0)

    _, height, width = image.shape
    pixels = image
    region = Box(0, 0, height, width)
    if size is not None:
        region = compute_image_region(height, width, size)
        pixels = letterbox_image(pyramid, size)
        boxes = tuple(letterbox_box(box, height, width, size) for box in boxes)

    redacted_fraction = 0.0
    content_loss = 0.0
    if boxes:
        redaction_mask = create_box_mask(boxes, pixels.shape[1:])
        redacted_fraction = np.count_nonzero(redaction_mask) / redaction_mask.size
        content_loss = compute_content_loss(redaction_mask, pixels, region)
        pixels = pixels * ~redaction_mask

    exclusion_reason = None
    if is_constant(image):
        exclusion_reason = ExclusionReason.CONSTANT
    elif content_loss > MAX_CONTENT_LOSS:
        exclusion_reason = ExclusionReason.CONTENT_LOST
    elif redact_text and declares_text and not boxes:
        exclusion_reason = ExclusionReason.TEXT_NOT_FOUND
    return PreparedImage(
        pixels=pixels,
        original=image,
        displayed=image,
        views=views,
        frame=frame,
        boxes=boxes,
        redacted_fraction=float(redacted_fraction),
        content_loss=content_loss,
        review_priority=1.0 if exclusion_reason else max(text_score, content_loss / MAX_CONTENT_LOSS),
        exclusion_reason=exclusion_reason,
    )


def compute_content_loss(redaction_mask: np.ndarray, image: np.ndarray, region: Box) -> float:
    """Content is the solid, non-black area away from the edges, where scanners draw their panels."""
    is_foreground = (_convert_to_8_bit(image) >= MIN_CONTENT_LEVEL).any(axis=0)
    center = region.expand(-(region.height // 8), -(region.width // 8)).slices
    kernel = np.ones((max(image.shape) // 45 | 1,) * 2, np.uint8)
    is_solid = cv2.morphologyEx(is_foreground.view(np.uint8), cv2.MORPH_OPEN, kernel).view(bool)[center]
    if is_solid.any():
        return float(redaction_mask[center][is_solid].mean())
    return float(redaction_mask[is_foreground].mean()) if is_foreground.any() else 0.0


def is_constant(image: np.ndarray) -> bool:
    """Return whether each channel of a CHW image has a single value."""
    middle_row = image[:, image.shape[1] // 2]  # a fast check that usually suffices
    corner = image[:, :1, :1]
    return bool((middle_row == corner[:, 0]).all() and (image == corner).all())


def _convert_to_8_bit(image: np.ndarray) -> np.ndarray:
    if image.dtype == np.uint8:
        return image
    scale = np.float32(255 / max(1, image.max()))
    return (image * scale).astype(np.uint8)
