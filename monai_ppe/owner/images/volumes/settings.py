"""The settings of volumes and their slices, as the options and `CipherSpec` hold them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

from monai_ppe.core.cipher_spec import ALL_SLICES, CipherSpec, Depth
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.volumes.depth import check_depth
from monai_ppe.owner.images.volumes.windows import Window, parse_windows

MAX_VOLUME_SIZE = 960  # px; `MAX_DEPTH` slices of this size fit libpng's limit of a million rows
_MAX_VALUE_COUNT = 2**30  # in a volume of a fixed depth, as a checkpoint limits it


class VolumeSettings(NamedTuple):
    depth: int | None = None  # None keeps every slice
    windows: tuple[Window, ...] = ()  # if empty, each volume has its own

    @classmethod
    def parse(cls, depth: Depth | None, windows: Sequence[str]) -> Self:
        """Parse `--depth` and `--window`. Raises `PPEError` if either is invalid."""
        slice_count = None if depth == ALL_SLICES else depth
        check_depth(slice_count)
        return cls(slice_count, parse_windows(windows))

    @classmethod
    def from_spec(cls, spec: CipherSpec) -> Self:
        return cls.parse(spec.depth, (spec.windows or "").split())

    @property
    def windows_text(self) -> str | None:
        """The value of `CipherSpec.windows`."""
        return " ".join(map(str, self.windows)) or None

    def apply_to(self, spec: CipherSpec, *, is_volume: bool = True) -> CipherSpec:
        """Return `spec` for volumes, or for separate slices. Raises `PPEError` if its size or channels do not fit."""
        if len(self.windows) > spec.channels:
            raise PPEError(f"--channels is {spec.channels}, but {len(self.windows)} windows need 3; omit --channels.")
        if not is_volume:
            return replace(spec, windows=self.windows_text)
        if spec.size > MAX_VOLUME_SIZE:
            raise PPEError(
                f"--size is {spec.size}, and the limit for volumes is {MAX_VOLUME_SIZE}; give a smaller one."
            )
        max_depth = _MAX_VALUE_COUNT // (spec.channels * spec.size**2)
        if self.depth and self.depth > max_depth:
            raise PPEError(f"--depth is {self.depth}, and the limit at this size is {max_depth}; give a smaller one.")
        return replace(spec, depth=self.depth or ALL_SLICES, windows=self.windows_text)
