"""Compare a slice's redaction with those that it was sent with, in any window. See `images.earlier_redaction`."""

from collections.abc import Collection, Sequence

from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.earlier_redaction import Redaction

_TOLERANCE = 2  # px, by which a box around the same text may differ between windows


def reconcile_boxes(boxes: Collection[Box], earlier_redactions: Sequence[Redaction], size: int) -> set[Box] | None:
    """Return the boxes with which a slice may be sent again, or None if it must be withheld.

    Args:
        boxes: the text that is found now, in a square of `size` pixels.
        earlier_redactions: how the slice was sent before.
        size: the height and width of an output slice.
    """
    if not all(_is_covered(boxes, redaction, size) for redaction in earlier_redactions):
        return None
    return set(next((redaction.boxes for redaction in earlier_redactions if redaction.size == size), boxes))


def _is_covered(boxes: Collection[Box], redaction: Redaction, size: int) -> bool:
    if not redaction.is_aligned:
        return not boxes and not redaction.boxes
    shape = (size, size)
    resized_boxes = (box.resize((redaction.size, redaction.size), shape) for box in redaction.boxes)
    earlier_mask = create_box_mask((box.expand(_TOLERANCE, _TOLERANCE).clip(*shape) for box in resized_boxes), shape)
    return all(earlier_mask[box.slices].all() for box in boxes)
