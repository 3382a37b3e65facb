"""Read each selected frame of a file as a 2-D sample."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from monai_ppe.core.approved_settings import DEFAULT_SCHEME
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.export.minhash import compute_minhash_features, is_enlarged_mask
from monai_ppe.owner.export.sample_reader import (
    FileJob,
    PlaintextFrame,
    Preview,
    ReadFrame,
    compute_content_hash,
    create_excluded_frame,
    serialize_boxes,
)
from monai_ppe.owner.export.volume_hashes import compute_slice_hash, is_distinctive
from monai_ppe.owner.images.earlier_redaction import Redaction, apply_earlier_redaction, reconcile_redaction
from monai_ppe.owner.images.letterbox import convert_channels, letterbox_image
from monai_ppe.owner.images.preprocessing import PreparedImage, prepare_image
from monai_ppe.owner.images.readers.common import Slices
from monai_ppe.owner.images.volumes import SliceWindows, prepare_frames
from monai_ppe.owner.index.exports import LegacyCipher
from monai_ppe.owner.index.frames import CiphertextRecord, Frame
from monai_ppe.owner.index.lookup_keys import format_id_key
from monai_ppe.owner.index.slices import SliceRecord
from monai_ppe.owner.sources.base import ImageSource, ScannedFile


@dataclass(frozen=True, kw_only=True)
class ImageReader:
    """Implements `SampleReader`."""

    source: ImageSource
    secret: Secret
    spec: CipherSpec
    slices: str | None
    slice_windows: SliceWindows
    redact_text: bool
    is_private: bool
    is_frozen: bool
    legacy_ciphers: list[LegacyCipher]

    def read_frames(self, job: FileJob) -> Iterator[ReadFrame]:
        for image in self._prepare_images(job.file, job.file.frame_indices or self.slices, self.redact_text):
            if job.earlier_redactions is None:
                yield self._create_frame(job.file, image)
            elif redactions := job.earlier_redactions.get(image.frame):
                yield self._create_frame(job.file, self._reconcile_image(image, redactions))

    def read_preview(self, file: ScannedFile, index: int | None = None, *, find_text: bool = True) -> Preview:
        if index is None and file.frame_indices:
            index = file.frame_indices[len(file.frame_indices) // 2]
        image = next(
            self._prepare_images(file, "middle" if index is None else (index,), find_text and self.redact_text)
        )
        return Preview(letterbox_image(image.original, self.spec.size), image.boxes, image.exclusion_reason)

    def _prepare_images(self, file: ScannedFile, slices: Slices, redact_text: bool) -> Iterator[PreparedImage]:
        content = self.source.open(file.source_uri)
        return prepare_frames(content, self.slice_windows, size=self.spec.size, redact_text=redact_text, slices=slices)

    def _reconcile_image(self, image: PreparedImage, redactions: Sequence[Redaction]) -> PreparedImage:
        """A frozen export keeps each image's redaction, regardless of the text that is detected now."""
        if self.is_frozen:
            return apply_earlier_redaction(image, redactions[0])
        return reconcile_redaction(image, redactions, self.redact_text)

    def _create_frame(self, file: ScannedFile, image: PreparedImage) -> ReadFrame:
        content_hash = compute_content_hash(self.secret, image.displayed)
        if image.exclusion_reason:
            return create_excluded_frame(image.frame, content_hash, image.exclusion_reason)
        plaintext = convert_channels(image.pixels, self.spec.channels)
        frame = Frame(
            index=image.frame,
            content_hash=content_hash,
            legacy_keys=self._compute_legacy_keys(image),
            slices=self._describe_slice(file, image),
        )
        has_features = self.is_private and not is_enlarged_mask(image.original, self.spec.size)
        record = CiphertextRecord(
            id="",
            checksum="",
            boxes=serialize_boxes(image.boxes),
            redacted_fraction=image.redacted_fraction,
            review_priority=image.review_priority,
            is_converted_to_gray=len(image.pixels) > len(plaintext),
            minhash_features=compute_minhash_features(image.pixels) if has_features else None,
        )
        return PlaintextFrame(frame, record, plaintext)

    def _describe_slice(self, file: ScannedFile, image: PreparedImage) -> tuple[SliceRecord, ...]:
        """The hash of a windowed slice's real values identifies it in another file format, as it does in a volume."""
        if image.plane is None:
            return ()
        record = SliceRecord(
            file.source_uri,
            file.relative_path,
            image.frame,
            file.identity,
            content_hash=compute_slice_hash(self.secret, image.plane.values, image.plane.rescale),
            boxes=serialize_boxes(image.boxes),
            is_distinctive=is_distinctive(image.plane.values),
        )
        return (record,)

    def _compute_legacy_keys(self, image: PreparedImage) -> tuple[str, ...]:
        """An index of format 1 or 2 stores only ids, so compute the image's id under each legacy cipher."""
        keys = []
        for legacy in self.legacy_ciphers:
            is_relevant = legacy.spec.scheme in (self.spec.scheme, DEFAULT_SCHEME)
            if legacy.spec.channels != len(image.displayed) or not is_relevant:
                continue
            pixels = image.pixels
            if image.plane or legacy.spec.size != self.spec.size or legacy.keep_text == self.redact_text:
                pixels = prepare_image(image.displayed, size=legacy.spec.size, redact_text=not legacy.keep_text).pixels
            legacy_cipher = Cipher.from_spec(self.secret, legacy.spec)
            keys.append(format_id_key(legacy_cipher.encrypt(pixels[None]).ids[0]))
        return tuple(keys)
