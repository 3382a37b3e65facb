"""Read the originals of a `features` export from its sources. An original counts only if it has its id."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Manifest
from monai_ppe.core.progress import track_progress
from monai_ppe.owner.cipher.pixels import flatten_slices
from monai_ppe.owner.export.earlier_sources import get_root
from monai_ppe.owner.features.feature_cipher import FeatureCipher
from monai_ppe.owner.images.boxes import Box
from monai_ppe.owner.images.earlier_redaction import Redaction
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.volumes import (
    SliceWindows,
    VolumeFile,
    prepare_frames,
    prepare_volume_for_spec,
    read_volume,
)
from monai_ppe.owner.index.sent_images import SentImage
from monai_ppe.owner.index.slices import SliceRecord
from monai_ppe.owner.sources.factory import open_source

_MAX_CONSECUTIVE_FAILURES = 200  # ends the search, as each request to an unreachable PACS waits for a timeout


class OriginalReader:
    """`list_slices` returns the index's records of a volume, given its id and its source URI."""

    def __init__(
        self, manifest: Manifest, cipher: FeatureCipher, list_slices: Callable[[str, str], list[SliceRecord]]
    ) -> None:
        self._spec = manifest.cipher
        self._redact_text = manifest.text_blanked
        self._cipher = cipher
        self._list_slices = list_slices
        self._open_source = cache(open_source)

    def read_originals(
        self, requests: Sequence[tuple[SentImage, list[int]]], max_count: int
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        """Return NCHW originals by id, and the reason for each failure. Stops once it has `max_count` in all.

        Each request is a sample, and the indices of its slices to return. An image counts as one slice.
        """
        originals = {}
        original_count = 0
        failures = []
        consecutive_failures = 0
        for record, indices in track_progress(requests, "reading originals", unit="samples"):
            try:
                originals[record.id] = self._read_verified_slices(record)[indices]
                original_count += len(indices)
                consecutive_failures = 0
            except PPEError as error:
                failures.append(str(error))
                consecutive_failures += 1
            if original_count >= max_count or consecutive_failures == _MAX_CONSECUTIVE_FAILURES:
                break
        return originals, failures

    def _read_verified_slices(self, record: SentImage) -> np.ndarray:
        try:
            batch = self._read_volume(record) if self._spec.is_volume else self._read_image(record)
        except PPEError, OSError:
            raise PPEError(f"{record.source_uri} is missing or unreadable.") from None
        if not len(batch) or self._cipher.compute_ids(batch) != [record.id]:
            raise PPEError(f"{record.source_uri} has changed since the export.")
        return flatten_slices(batch)

    def _read_image(self, record: SentImage) -> np.ndarray:
        """Return a batch of one image, or an empty one if the file has lost that frame."""
        file = self._open_source(get_root(record)).open(record.source_uri)
        windows = SliceWindows.from_spec(self._spec, selects_slices=False)
        frames = prepare_frames(
            file, windows, size=self._spec.size, redact_text=self._redact_text, slices=(record.frame,)
        )
        return np.array([convert_channels(frame.pixels, self._spec.channels) for frame in frames])

    def _read_volume(self, record: SentImage) -> np.ndarray:
        """Return a batch of one volume. Applying the recorded boxes is faster than searching every slice for text."""
        size = self._spec.size
        frames_by_uri = defaultdict(set)
        redactions = {}
        for index, slice_record in enumerate(self._list_slices(record.id, record.source_uri)):
            frames_by_uri[slice_record.source_uri].add(slice_record.frame)
            boxes = [(0, 0, size, size)] if slice_record.is_withheld else slice_record.boxes or ()
            redactions[index] = [Redaction(size, tuple(Box(*box) for box in boxes))]
        source = self._open_source(get_root(record))
        volume = read_volume(VolumeFile(source.open(uri), uri, sorted(frames)) for uri, frames in frames_by_uri.items())
        prepared = prepare_volume_for_spec(volume, self._spec, redact_text=False, earlier_redactions=redactions)
        return prepared.get_plaintext(self._spec.channels)[None]
