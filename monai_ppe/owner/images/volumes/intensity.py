"""Choose the windows of a volume from its real values, so that the file format does not matter."""

from collections.abc import Sequence

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.display import Range, compute_display_range
from monai_ppe.owner.images.readers.real_values import Rescale, compute_value_range, has_air, sample_values
from monai_ppe.owner.images.volumes.volume import Volume
from monai_ppe.owner.images.volumes.windows import NAMED_WINDOWS, Window

_TAIL_FRACTION = 0.001
_HEADROOM = 1.5  # so that a small, bright lesion stays brighter than the brightest tissue


class WindowRequiredError(PPEError):
    """A CT volume has no window of its own, and none was given."""

    def __str__(self) -> str:
        return (
            "The volume is CT and has no window of its own, and its full range would hide a lesion; "
            f"add --window CENTER,WIDTH, or --window with one of {', '.join(NAMED_WINDOWS)}."
        )


def select_windows(volume: Volume, requested: Sequence[Window]) -> tuple[Window, ...]:
    """Return `requested`, or else a CT volume's own window, or else a robust range of the whole volume.

    Raises:
        WindowRequiredError: if the volume is CT, and there is neither a requested window nor one of its own.
    """
    if requested:
        return tuple(requested)
    sample = sample_values(volume.voxels, volume.rescale)
    is_ct = volume.modality == "CT" if volume.modality else has_air(sample)
    if is_ct:
        if volume.own_window is None:
            raise WindowRequiredError()
        return (volume.own_window,)
    full_range = compute_value_range(volume.voxels, volume.rescale)
    is_8_bit = volume.voxels.dtype == np.uint8 and volume.rescale == Rescale() and full_range.high > 1
    low, high = Range(0, 255) if is_8_bit else _compute_robust_range(np.sort(sample), full_range)
    return (Window.from_range(low, high if high > low else low + 1),)


def _compute_robust_range(sample: np.ndarray, full_range: Range) -> Range:
    """The lowest value is background or padding, and outliers are hot pixels or text, so neither sets the scale."""
    foreground = sample[sample > full_range.low]
    if not len(foreground):
        return full_range
    inliers = foreground[foreground <= compute_display_range(foreground).high]
    low, high = np.quantile(inliers, [_TAIL_FRACTION, 1 - _TAIL_FRACTION], method="nearest").tolist()
    if full_range.low >= 0 or low == high:  # the lowest value is not padding
        low = full_range.low
    return Range(low, min(full_range.high, low + _HEADROOM * (high - low)))
