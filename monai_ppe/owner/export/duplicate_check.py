"""Step: exclude an image that would leak together with one that was ever sent under the key."""

from collections.abc import Sequence
from typing import NamedTuple

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.local_edits import LOCAL_EDIT, LocalEditDetector
from monai_ppe.owner.export.minhash import MIN_SHARED_FEATURES
from monai_ppe.owner.index.candidates import Candidate
from monai_ppe.owner.index.image_hashes import HashedImage, MinHashFeatures, Overlap, unpack_features
from monai_ppe.owner.index.lookup_keys import (
    format_id_key,
    format_legacy_instance_key,
    format_legacy_origin_key,
    format_origin_key,
)
from monai_ppe.owner.index.slices import SliceRecord


class _Part(NamedTuple):
    """What is compared with everything that was sent: a sample as a whole, or one slice of a volume."""

    record: SliceRecord
    keys: list[str]
    legacy_keys: list[str]
    features: MinHashFeatures


def exclude_duplicates(context: ExportContext, spec: CipherSpec) -> None:
    """Among copies that are all new, the first by relative path is exported."""
    if context.options.public_data:
        return
    edit_detector = LocalEditDetector(context.index, spec)
    image_hashes = context.index.image_hashes
    for image in context.candidates.list_unrecorded_images(spec):
        assert image.id is not None
        parts = _list_parts(context, image, image.id)
        if not context.index.sent.is_sent(image.id) and _exclude_if_leaking(context, spec, edit_detector, image, parts):
            continue
        new_parts = [part for part in parts if part.features or not image_hashes.has_all_keys(part.keys, spec)]
        for part in new_parts:
            image_hashes.add_image(HashedImage(part.record.relative_path, spec), part.keys, part.features)
        if new_parts:
            context.frames.drop_features(image.id)


def _exclude_if_leaking(
    context: ExportContext, spec: CipherSpec, edit_detector: LocalEditDetector, image: Candidate, parts: list[_Part]
) -> bool:
    """Return whether the image was excluded."""
    for part in parts:
        overlaps = _find_overlaps(context, part.features)
        if risk := _find_leak_risk(context, spec, part.keys + part.legacy_keys, overlaps):
            context.candidates.exclude_image(image.row_id, risk)
            return True
        if earlier_uris := edit_detector.find_earlier_uris(image, part.record, overlaps, len(part.features)):
            context.candidates.exclude_image(image.row_id, LOCAL_EDIT)
            for source_uri in earlier_uris:
                context.candidates.drop_carried_image(source_uri, image.frame)
            return True
    return False


def _list_parts(context: ExportContext, image: Candidate, image_id: str) -> list[_Part]:
    whole = SliceRecord(
        image.source_uri,
        image.relative_path,
        image.frame,
        image.identity,
        content_hash=image.content_hash,
        minhash_features=context.frames.get_ciphertext(image_id).minhash_features,
    )
    slices = context.frames.list_slices(image_id, image.source_uri)
    return [_create_part(whole, [format_id_key(image_id)], image.legacy_keys), *map(_create_part, slices)]


def _create_part(record: SliceRecord, extra_keys: Sequence[str] = (), extra_legacy_keys: Sequence[str] = ()) -> _Part:
    origin = (record.source_uri, record.frame, record.identity.uid)
    legacy_keys = [format_legacy_origin_key(*origin), format_legacy_instance_key(record.identity.uid, record.frame)]
    return _Part(
        record,
        keys=[*record.hashes, *extra_keys, format_origin_key(*origin)],
        legacy_keys=[*extra_legacy_keys, *legacy_keys],
        features=unpack_features(record.minhash_features),
    )


def _find_overlaps(context: ExportContext, features: MinHashFeatures) -> list[Overlap]:
    overlaps = context.index.image_hashes.find_overlaps(features)
    return [overlap for overlap in overlaps if len(overlap.positions) >= MIN_SHARED_FEATURES]


def _find_leak_risk(
    context: ExportContext, spec: CipherSpec, keys: list[str], overlaps: list[Overlap]
) -> Problem | None:
    for sent_image in context.index.image_hashes.find_by_keys(keys):
        if risk := _find_cipher_conflict(sent_image, spec):
            return risk
    for overlap in overlaps:
        if risk := _find_cipher_conflict(overlap.image, spec) or _find_shift_conflict(overlap, spec):
            return risk
    return None


def _find_cipher_conflict(sent_image: HashedImage, spec: CipherSpec) -> Problem | None:
    """Return a problem if the two ciphers together leak equal pixels, at any offset."""
    sent_spec = sent_image.cipher
    if spec.is_features or sent_spec.is_features:  # features hold no tiles to intersect
        return None
    if spec.zones > 1 and not sent_spec.is_vetted:
        return Problem(
            FileStatus.EXCLUDED,
            cause="sent under an older cipher",
            reason=f"the image was sent as {sent_image.relative_path} under an older cipher with "
            f"{sent_spec.block_size} px tiles and no masked bits, and zones would reveal those tiles' positions",
            remedy="Export without --zones.",
        )
    max_zones = max(sent_spec.zones, spec.zones)
    min_zones = min(sent_spec.zones, spec.zones)
    if max_zones % min_zones:
        return Problem(
            FileStatus.EXCLUDED,
            cause="sent on another grid of zones",
            reason=f"the image was sent as {sent_image.relative_path} with {sent_spec.zones} zones, and with "
            f"{spec.zones} the two grids would cut each other into smaller zones",
            remedy=f"Export with --zones {sent_spec.zones}, or without zones.",
        )
    return None


def _find_shift_conflict(overlap: Overlap, spec: CipherSpec) -> Problem | None:
    sent_spec = overlap.image.cipher
    if sent_spec.is_features != spec.is_features:  # no tile can be matched with a feature
        shifted_count = 0
    elif spec.is_features or max(sent_spec.zones, spec.zones) > 1:
        # Any shift leaks: subtracting two zones' multisets leaves the tiles at their edge, and the features of several
        # crops are those of smaller regions.
        shifted_count = sum(sent_position != new_position for sent_position, new_position in overlap.positions)
    elif min(sent_spec.block_size, spec.block_size) > 1:
        shifted_count = sum(
            _compute_phase(sent_position) != _compute_phase(new_position)
            for sent_position, new_position in overlap.positions
        )
    else:
        shifted_count = 0
    if shifted_count < MIN_SHARED_FEATURES:
        return None
    leak = "where their features lie" if spec.is_features else "which tiles are adjacent"
    return Problem(
        FileStatus.EXCLUDED,
        cause="a shifted or cropped copy",
        reason=f"the image is a shifted or cropped copy of {overlap.image.relative_path}, and together they "
        f"would reveal {leak}",
        remedy="Remove this copy; the other one is already exported.",
    )


def _compute_phase(position: int) -> int:
    """Count the axes on which a position is half a tile off the grid. Such a tile overlaps two of the other copy."""
    return (position >> 16) % 2 + position % 2
