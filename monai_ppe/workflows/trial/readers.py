"""Read a trial's samples in worker processes. This module must not import torch, which would slow their start."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.preprocessing import ExclusionReason
from monai_ppe.owner.images.volumes import SliceWindows, VolumeSettings, prepare_frames, prepare_volume, read_volume
from monai_ppe.owner.sources.base import ImageSource, ScannedFile
from monai_ppe.owner.sources.series import open_volume_files


class ReadJob(NamedTuple):
    """A file and the frames to read from it. A volume is frame 0 of the file that represents it."""

    file: ScannedFile
    frames: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class TrialReader:
    """Prepares samples as `export` would. 2-D images have no `volume_settings`, and use `slice_windows`."""

    source: ImageSource
    size: int
    channels: int
    redact_text: bool
    slice_windows: SliceWindows
    volume_settings: VolumeSettings | None

    def __call__(self, job: ReadJob) -> dict[int, np.ndarray | ExclusionReason]:
        """Return for each frame its (slices, C, H, W) pixels, or the reason why `export` would exclude it."""
        if self.volume_settings is not None:
            return {0: self._read_volume(job.file, self.volume_settings)}
        source = self.source.open(job.file.source_uri)
        images = prepare_frames(
            source, self.slice_windows, size=self.size, redact_text=self.redact_text, slices=job.frames
        )
        return {
            image.frame: image.exclusion_reason or convert_channels(image.pixels, self.channels)[None]
            for image in images
        }

    def _read_volume(self, file: ScannedFile, settings: VolumeSettings) -> np.ndarray | ExclusionReason:
        """Black slices are dropped, since the server's networks skip them as padding."""
        volume = read_volume(open_volume_files(self.source, file))
        prepared = prepare_volume(
            volume, size=self.size, redact_text=self.redact_text, windows=settings.windows, depth=settings.depth
        )
        if prepared.exclusion_reason:
            return prepared.exclusion_reason
        slices = np.moveaxis(prepared.get_plaintext(self.channels), -1, 0)
        has_content = slices.any(axis=(1, 2, 3))
        return slices[has_content] if has_content.any() else slices[:1].copy()
