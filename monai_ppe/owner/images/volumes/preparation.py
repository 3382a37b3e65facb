"""Preprocess a volume for encryption: window it, redact its text, letterbox its slices, and set its depth."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.earlier_redaction import Redaction
from monai_ppe.owner.images.preprocessing import (
    MAX_CONTENT_LOSS,
    MIN_CONTENT_LEVEL,
    ExclusionReason,
    compute_content_loss,
)
from monai_ppe.owner.images.volumes.depth import plan_slabs, reduce_slabs
from monai_ppe.owner.images.volumes.earlier_redaction import reconcile_boxes
from monai_ppe.owner.images.volumes.intensity import select_windows
from monai_ppe.owner.images.volumes.orientation import compute_tilt_offsets
from monai_ppe.owner.images.volumes.settings import VolumeSettings
from monai_ppe.owner.images.volumes.slice_stack import SliceStack, render_stack
from monai_ppe.owner.images.volumes.volume import SliceSource, Volume
from monai_ppe.owner.images.volumes.windows import Window

type SliceRedactions = Mapping[int, Sequence[Redaction]]  # by the index in `Volume.voxels`


@dataclass(frozen=True, kw_only=True, eq=False)
class PreparedVolume:
    """One preprocessed volume, which may be encrypted if `exclusion_reason` is None."""

    pixels: np.ndarray  # uint8 (D, C, size, size), redacted and letterboxed
    boxes: tuple[tuple[Box, ...], ...]  # for each slice, the redacted regions in the coordinates of `pixels`
    sources: tuple[tuple[SliceSource, ...], ...]  # for each slice, the frames that it comes from; none for padding
    windows: tuple[Window, ...]  # the windows that were applied
    redacted_fraction: float  # of the voxels of `pixels`
    content_loss: float  # the redacted fraction of the content, over all slices
    review_priority: float  # 0 to 1: the need for manual review, as in `PreparedImage`
    exclusion_reason: ExclusionReason | None
    slices: np.ndarray  # like `pixels`, before the depth is set
    slice_boxes: tuple[tuple[Box, ...] | None, ...]  # the redacted regions of `slices`; None if one is withheld
    is_aligned: bool  # each of `slices` has the geometry of its frame as a 2-D image

    def get_plaintext(self, channels: int) -> np.ndarray:
        """Return a view of `pixels` as (C, H, W, D). One channel is repeated if `channels` is 3."""
        plaintext = np.moveaxis(self.pixels, 0, -1)
        return plaintext if len(plaintext) == channels else np.broadcast_to(plaintext, (channels, *plaintext.shape[1:]))


def prepare_volume(
    volume: Volume,
    *,
    size: int,
    redact_text: bool,
    windows: Sequence[Window] = (),
    depth: int | None = None,
    thread_count: int = 1,
    earlier_redactions: SliceRedactions | None = None,
) -> PreparedVolume:
    """Preprocess a volume without modifying it. Only the slices in progress are held at the source's resolution.

    Args:
        volume: the result of `read_volume`.
        size: the height and width of an output slice.
        redact_text: whether to detect and redact burned-in text.
        windows: one for each channel. By default a CT volume's own window, and a robust range for other modalities.
        depth: the number of output slices. By default every slice is kept, up to `MAX_DEPTH`.
        thread_count: the number of slices to prepare concurrently. The result does not depend on it.
        earlier_redactions: how slices were sent before. Each is redacted that way again. One that was sent with text
            that is found now is withheld: it becomes black, with the rest of its slab.

    Returns:
        The sample, with its redaction and the origin of each slice.

    Raises:
        WindowRequiredError: if a CT volume has no window.
        PPEError: if `depth` or the gantry tilt is past its limit.
    """
    slabs = plan_slabs(len(volume.voxels), depth)
    windows = select_windows(volume, windows)
    stack = render_stack(volume, windows, size, redact_text, thread_count)
    content_loss = _measure_content_loss(stack)
    withheld_indices = _apply_earlier_redactions(stack, earlier_redactions or {}, size)
    # Redact before the reduction too, in which the text of one slab would influence the pixels of the next.
    _redact_slices(stack.pixels, stack.boxes)
    pixels = reduce_slabs(stack.pixels, slabs)
    boxes = tuple(tuple(sorted({box for index in slab for box in stack.boxes[index]})) for slab in slabs)
    redacted_fraction = _redact_slices(pixels, boxes)

    exclusion_reason = None
    withheld_slab_count = sum(not withheld_indices.isdisjoint(slab) for slab in slabs)
    if stack.is_constant:
        exclusion_reason = ExclusionReason.CONSTANT
    elif content_loss > MAX_CONTENT_LOSS:
        exclusion_reason = ExclusionReason.CONTENT_LOST
    elif not redact_text and any(boxes):
        exclusion_reason = ExclusionReason.SENT_REDACTED
    elif withheld_slab_count > MAX_CONTENT_LOSS * sum(map(bool, slabs)):
        exclusion_reason = ExclusionReason.SENT_WITH_TEXT
    elif redact_text and volume.declares_text and not any(boxes):
        exclusion_reason = ExclusionReason.TEXT_NOT_FOUND
    needs_review = exclusion_reason or withheld_indices
    return PreparedVolume(
        pixels=pixels,
        boxes=boxes,
        sources=tuple(map(volume.get_sources, slabs)),
        windows=windows,
        redacted_fraction=redacted_fraction,
        content_loss=content_loss,
        review_priority=1.0 if needs_review else max(stack.text_score, content_loss / MAX_CONTENT_LOSS),
        exclusion_reason=exclusion_reason,
        slices=stack.pixels,
        slice_boxes=tuple(
            None if index in withheld_indices else tuple(sorted(boxes)) for index, boxes in enumerate(stack.boxes)
        ),
        is_aligned=not volume.is_reoriented and not compute_tilt_offsets(volume).any(),
    )


def prepare_volume_for_spec(
    volume: Volume,
    spec: CipherSpec,
    *,
    redact_text: bool,
    thread_count: int = 1,
    earlier_redactions: SliceRedactions | None = None,
) -> PreparedVolume:
    """Call `prepare_volume` with the size, the windows and the depth of an export or a model."""
    settings = VolumeSettings.from_spec(spec)
    return prepare_volume(
        volume,
        size=spec.size,
        redact_text=redact_text,
        windows=settings.windows,
        depth=settings.depth,
        thread_count=thread_count,
        earlier_redactions=earlier_redactions,
    )


def _apply_earlier_redactions(stack: SliceStack, earlier_redactions: SliceRedactions, size: int) -> set[int]:
    """Replace `stack.boxes` in place, and return the indices of the withheld slices."""
    withheld_indices = set()
    for index, boxes in enumerate(stack.boxes):
        if index in earlier_redactions:
            reconciled_boxes = reconcile_boxes(boxes, earlier_redactions[index], size)
            if reconciled_boxes is None:
                withheld_indices.add(index)
            stack.boxes[index] = {Box(0, 0, size, size)} if reconciled_boxes is None else reconciled_boxes
    return withheld_indices


def _redact_slices(slices: np.ndarray, boxes_by_slice: Sequence[Collection[Box]]) -> float:
    """Blacken the boxes in place, and return the redacted fraction."""
    fractions = np.zeros(len(slices))
    for index, boxes in enumerate(boxes_by_slice):
        if boxes:
            mask = create_box_mask(boxes, slices.shape[2:])
            slices[index] *= ~mask
            fractions[index] = np.count_nonzero(mask) / mask.size
    return float(fractions.mean())


def _measure_content_loss(stack: SliceStack) -> float:
    """Return the mean loss of the slices, weighted by their content, so that a nearly empty slice decides nothing."""
    if not any(stack.boxes):
        return 0.0
    losses = [
        compute_content_loss(create_box_mask(boxes, pixels.shape[1:]), pixels, stack.region) if boxes else 0.0
        for pixels, boxes in zip(stack.pixels, stack.boxes)
    ]
    content_areas = [np.count_nonzero(pixels >= MIN_CONTENT_LEVEL) for pixels in stack.pixels]
    return float(np.dot(losses, content_areas) / max(1, sum(content_areas)))
