"""Read the files of a volume as one sample, with a record of each slice."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec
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
from monai_ppe.owner.export.volume_hashes import compute_slice_hashes, compute_volume_hash, is_distinctive
from monai_ppe.owner.images.volumes import (
    PreparedVolume,
    SliceSource,
    Volume,
    VolumeSettings,
    prepare_volume,
    prepare_volume_for_spec,
    read_volume,
)
from monai_ppe.owner.images.volumes.intensity import select_windows
from monai_ppe.owner.index.frames import CiphertextRecord, Frame
from monai_ppe.owner.index.slices import SliceRecord
from monai_ppe.owner.sources.base import ImageSource, ScannedFile
from monai_ppe.owner.sources.series import open_volume_files

_PREVIEW_CANDIDATE_COUNT = 16  # evenly spaced slices, among which the default preview is chosen

type _FrameHashes = dict[SliceSource, str]


@dataclass(frozen=True, kw_only=True)
class VolumeReader:
    """Implements `SampleReader`. A volume is frame 0 of the file that represents it."""

    source: ImageSource
    secret: Secret
    spec: CipherSpec
    redact_text: bool
    is_private: bool

    def read_frames(self, job: FileJob) -> Iterator[ReadFrame]:
        frame_hashes: _FrameHashes = {}

        def hash_frame(source: SliceSource, pixels: np.ndarray) -> None:
            frame_hashes[source] = compute_content_hash(self.secret, pixels)

        volume = read_volume(open_volume_files(self.source, job.file), on_frame=hash_frame)
        prepared = prepare_volume_for_spec(
            volume,
            self.spec,
            redact_text=self.redact_text,
            thread_count=job.thread_count,
            earlier_redactions=job.earlier_redactions,
        )
        records = list(self._describe_slices(job.file, volume, prepared, frame_hashes))
        del volume  # the encryption needs the memory
        content_hash = compute_volume_hash(self.secret, (record.content_hash for record in records))
        if prepared.exclusion_reason:
            yield create_excluded_frame(0, content_hash, prepared.exclusion_reason)
            return
        stacked_boxes = [
            box.translate(index * self.spec.size, 0) for index, boxes in enumerate(prepared.boxes) for box in boxes
        ]
        record = CiphertextRecord(
            id="",
            checksum="",
            boxes=serialize_boxes(stacked_boxes),
            redacted_fraction=prepared.redacted_fraction,
            review_priority=prepared.review_priority,
            is_converted_to_gray=False,
            minhash_features=None,
        )
        frame = Frame(index=0, content_hash=content_hash, slices=tuple(records))
        yield PlaintextFrame(frame, record, prepared.get_plaintext(self.spec.channels))

    def read_preview(self, file: ScannedFile, index: int | None = None, *, find_text: bool = True) -> Preview:
        """By default a slice with much content. Text is not searched, since that would take the whole volume."""
        volume = read_volume(open_volume_files(self.source, file))
        depth, requested_windows = VolumeSettings.from_spec(self.spec)
        windows = select_windows(volume, requested_windows)
        if index is None and depth is None:
            stride = max(1, len(volume.voxels) // _PREVIEW_CANDIDATE_COUNT)
            volume = replace(volume, voxels=volume.voxels[::stride], steps=volume.steps * [[stride], [1], [1]])
        slices = prepare_volume(volume, size=self.spec.size, redact_text=False, windows=windows, depth=depth).pixels
        if index is None:
            index = int(np.argmax([np.count_nonzero(pixels) for pixels in slices]))
        return Preview(slices[index].copy())

    def _describe_slices(
        self, file: ScannedFile, volume: Volume, prepared: PreparedVolume, frame_hashes: _FrameHashes
    ) -> Iterator[SliceRecord]:
        def create_record(source: SliceSource) -> SliceRecord:
            member = file.volume_files[source.file_index]
            return SliceRecord(member.source_uri, member.relative_path, source.frame, member.identity)

        for index, content_hash in enumerate(compute_slice_hashes(self.secret, volume)):
            source = volume.get_sources(range(index, index + 1))[0]
            if content_hash is None:
                yield create_record(source)
                continue
            boxes = prepared.slice_boxes[index]
            has_features = self.is_private and not is_enlarged_mask(volume.voxels[index], self.spec.size)
            yield create_record(source)._replace(
                content_hash=content_hash,
                frame_hash=None if volume.is_resliced else frame_hashes.get(source),
                boxes=None if boxes is None else serialize_boxes(boxes),
                is_aligned=prepared.is_aligned,
                is_distinctive=is_distinctive(volume.voxels[index]),
                minhash_features=compute_minhash_features(prepared.slices[index]) if has_features else None,
            )
        if volume.is_resliced:
            planes = np.moveaxis(volume.voxels, volume.stored_axis, 0)
            for source, plane in zip(volume.sources, planes):
                yield create_record(source)._replace(
                    frame_hash=frame_hashes.get(source), is_distinctive=is_distinctive(plane)
                )
