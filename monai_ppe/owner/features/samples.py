"""Encode and project whole samples. A volume has one vector for each slice, and an image counts as one slice."""

import io
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from monai_ppe.owner.cipher.pixels import flatten_slices
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.projection import Projection

_MIN_CONTENT_FRACTION = 0.005  # of the pixels of a slice that is not blank
_MIN_CONTENT_CONTRAST = 8  # gray levels above the slice's darkest value


class SampleFeatures(NamedTuple):
    """A sample's raw features, which are not encrypted."""

    values: np.ndarray  # float32 (D, F); zeros for a black slice of a volume
    is_blank: np.ndarray  # (D,); a blank slice is left out of fitting, and of the misfit flag

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        stream = io.BytesIO(data)
        return cls(np.load(stream), np.load(stream))

    def to_bytes(self) -> bytes:
        stream = io.BytesIO()
        for array in self:
            np.save(stream, array)
        return stream.getvalue()

    def select_rows(self, max_count: int) -> np.ndarray:
        """Return the features of up to `max_count` evenly spaced slices that are not blank."""
        rows = self.values[~self.is_blank]
        count = min(max_count, len(rows))
        return rows[(2 * np.arange(count) + 1) * len(rows) // max(1, 2 * count)]


class ProjectedSample(NamedTuple):
    pixels: np.ndarray  # uint8 (1, s, s, D); zeros for a black slice, which the server takes as padding
    clip_count: int
    is_misfit: bool  # most of its slices that are not blank are misfits


def encode_samples(encoder: Encoder, samples: np.ndarray, zones: int) -> list[SampleFeatures]:
    """Encode a uint8 batch of shape (N, C, H, W) or (N, C, H, W, D)."""
    if samples.ndim == 4:
        return [SampleFeatures(row[None], np.zeros(1, bool)) for row in encoder.encode(samples, zones)]
    return [_encode_slices(encoder, flatten_slices(volume[None]), zones) for volume in samples]


def project_samples(projection: Projection, samples: Sequence[SampleFeatures]) -> list[ProjectedSample]:
    """Project the samples in one batch. Raises `PPEError` if their features do not belong to `projection`."""
    projected = projection.project(np.concatenate([sample.values for sample in samples]))
    boundaries = np.cumsum([len(sample.values) for sample in samples])[:-1]
    results = []
    for sample, pixels, clip_counts, is_misfit in zip(samples, *(np.split(array, boundaries) for array in projected)):
        is_black = ~sample.values.any(axis=1)
        pixels[is_black] = 0
        clip_counts[is_black] = 0
        misfit_flags = is_misfit[~sample.is_blank]
        is_mostly_misfit = 2 * np.count_nonzero(misfit_flags) > len(misfit_flags)
        results.append(ProjectedSample(np.moveaxis(pixels, 0, -1), int(clip_counts.sum()), bool(is_mostly_misfit)))
    return results


def _encode_slices(encoder: Encoder, slices: np.ndarray, zones: int) -> SampleFeatures:
    indices = np.flatnonzero(slices.any(axis=(1, 2, 3)))
    rows = encoder.encode(slices[indices] if len(indices) else slices[:1], zones)
    values = np.zeros((len(slices), rows.shape[1]), np.float32)
    values[indices] = rows[: len(indices)]
    return SampleFeatures(values, np.array([_is_blank(pixels) for pixels in slices]))


def _is_blank(pixels: np.ndarray) -> bool:
    contrast = pixels - pixels.min(axis=(1, 2), keepdims=True)
    return bool((contrast >= _MIN_CONTENT_CONTRAST).any(axis=0).mean() < _MIN_CONTENT_FRACTION)
