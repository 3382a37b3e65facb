"""Read and prepare a source's images with a model's settings, in memory. This module must not import torch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.preprocessing import ExclusionReason
from monai_ppe.owner.images.volumes import (
    SliceSource,
    SliceWindows,
    prepare_frames,
    prepare_volume_for_spec,
    read_volume,
)
from monai_ppe.owner.sources.base import ImageSource, ScannedFile
from monai_ppe.owner.sources.series import open_volume_files


class PreparedFrame(NamedTuple):
    frame_index: int
    plaintext: np.ndarray  # (C, H, W), or (C, H, W, D)
    slice_sources: tuple[tuple[SliceSource, ...], ...] = ()  # as in `PreparedVolume.sources`


class ExcludedFrame(NamedTuple):
    frame_index: int
    reason: str


@dataclass(frozen=True, kw_only=True)
class FileReader:
    source: ImageSource
    spec: CipherSpec
    slice_windows: SliceWindows
    redact_text: bool
    thread_count: int = 1  # for each volume

    def __call__(self, file: ScannedFile) -> list[PreparedFrame | ExcludedFrame]:
        return [self._read_volume(file)] if file.is_volume else list(self._read_images(file))

    def _read_images(self, file: ScannedFile) -> Iterator[PreparedFrame | ExcludedFrame]:
        source_file = self.source.open(file.source_uri)
        images = prepare_frames(
            source_file,
            self.slice_windows,
            size=self.spec.size,
            redact_text=self.redact_text,
            slices=file.frame_indices,
        )
        for image in images:
            plaintext = convert_channels(image.pixels, self.spec.channels)
            yield _apply_exclusion(PreparedFrame(image.frame, plaintext), image.exclusion_reason)

    def _read_volume(self, file: ScannedFile) -> PreparedFrame | ExcludedFrame:
        volume = read_volume(open_volume_files(self.source, file))
        prepared = prepare_volume_for_spec(
            volume, self.spec, redact_text=self.redact_text, thread_count=self.thread_count
        )
        frame = PreparedFrame(0, prepared.get_plaintext(self.spec.channels), prepared.sources)
        return _apply_exclusion(frame, prepared.exclusion_reason)


def _apply_exclusion(frame: PreparedFrame, reason: ExclusionReason | None) -> PreparedFrame | ExcludedFrame:
    """Unredacted text is harmless here, because the image is not sent."""
    if reason is None or reason is ExclusionReason.TEXT_NOT_FOUND:
        return frame
    return ExcludedFrame(frame.frame_index, reason.reason)
