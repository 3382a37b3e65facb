"""Limit upsampling before encryption: a smoother image is an easier jigsaw puzzle."""

from itertools import pairwise

from monai.utils import ensure_tuple

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.transforms.provenance import Provenance

MAX_ENLARGEMENT = 2  # per axis; measured by `benchmarks.transforms.enlargement`

_RESAMPLING_STEP_NAMES = ("Resize", "Spacing")
_RESAMPLING_RECORD_NAMES = ("Resize", "SpatialResample")
_ROUNDING_TOLERANCE = 1.01


def check_enlargement(provenance: Provenance, size: int | None) -> None:
    """Reject a changed image whose steps, with letterboxing to `size`, enlarge it by over `MAX_ENLARGEMENT`."""
    factors = _list_scale_factors(provenance)
    if size is not None:
        factors.append(size / max(provenance.values.shape[1:3]))
    enlargement = 1.0
    for factor in factors:
        enlargement = max(1.0, enlargement * factor)  # shrinking discards detail, which enlarging does not restore
    if enlargement > MAX_ENLARGEMENT * _ROUNDING_TOLERANCE:
        raise PPEError(
            f"The image is enlarged {enlargement:.1f} times before encryption, and the maximum is {MAX_ENLARGEMENT}, "
            "since a smoother image is easier to reconstruct; use a smaller spatial_size or size, or a larger crop."
        )


def _list_scale_factors(provenance: Provenance) -> list[float]:
    """Return the larger scale factor of the two axes, for each resampling step in order."""
    operations = provenance.operations
    shapes = [record.get("orig_size", ()) for record in operations] + [provenance.image.shape[1:]]
    recorded_factors = [
        max(int(new) / int(old) for old, new in zip(before, after) if new > 1)
        for record, (before, after) in zip(operations, pairwise(shapes))
        if record.get("class") in _RESAMPLING_RECORD_NAMES
    ]
    if len(recorded_factors) != sum(step.name in _RESAMPLING_STEP_NAMES for step in provenance.steps):
        raise PPEError(
            "The image's applied_operations do not match the Resize and Spacing steps of this Compose, so its scale is "
            "unknown; put every such step in this Compose, and remove ToTensor, ToNumpy and track_meta=False."
        )
    factors = []
    for step in provenance.steps:
        if step.name in _RESAMPLING_STEP_NAMES:
            factors.append(recorded_factors.pop(0))
        elif step.name == "Zoom":
            zoom = getattr(step.transform, "zoomer", step.transform).zoom
            factors.append(max(ensure_tuple(zoom)))
    return factors
