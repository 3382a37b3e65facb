"""Classify a step of a `Compose` by its effect on one image."""

import copy
from collections.abc import Hashable, Iterable
from enum import Enum, auto
from typing import Any, NamedTuple, Self

from monai.transforms import MapTransform, RandomizableTrait, apply_transform
from monai.utils import ensure_tuple


class StepKind(Enum):
    LOADER = auto()
    REDACTION = auto()
    NEUTRAL = auto()  # changes the container or the channel axis, and no value
    AXES = auto()  # reorders the axes, to correct a reader's convention
    FLIP = auto()
    INTENSITY = auto()
    GEOMETRY = auto()
    RANDOM = auto()
    UNKNOWN = auto()


# MONAI's transforms that are deterministic, give one output for each image, and do not smooth it.
_CLASS_NAMES = {
    StepKind.LOADER: "LoadImage",
    StepKind.NEUTRAL: (
        "EnsureChannelFirst SqueezeDim RepeatChannel EnsureType CastToType ToTensor ToNumpy ToDevice Identity "
        "DataStats ApplyPending SelectItems DeleteItems CopyItems"
    ),
    StepKind.AXES: "Transpose Orientation",
    StepKind.FLIP: "Flip Rotate90",
    StepKind.INTENSITY: (
        "ScaleIntensity ScaleIntensityRange ScaleIntensityRangePercentiles ScaleIntensityFixedMean NormalizeIntensity "
        "ShiftIntensity StdShiftIntensity ThresholdIntensity ClipIntensityPercentiles AdjustContrast "
        "HistogramNormalize MaskIntensity"
    ),
    StepKind.GEOMETRY: (
        "Resize Spacing Zoom Rotate SpatialCrop CenterSpatialCrop CenterScaleCrop CropForeground ResizeWithPadOrCrop "
        "SpatialPad BorderPad DivisiblePad"
    ),
}
_KIND_BY_NAME = {name: kind for kind, names in _CLASS_NAMES.items() for name in names.split()}
_RANDOM_PREFIXES = ("Rand", "OneOf", "SomeOf")


class LocatableTransform:
    """A transform that can find itself in a running `Compose`. It has no mutable state."""

    step_kind = StepKind.UNKNOWN

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Keep the identity, since MONAI's caches run a deep copy of a nested `Compose`."""
        return self


class Step(NamedTuple):
    transform: Any
    name: str  # without the `d` of a dictionary form, for MONAI's known transforms
    kind: StepKind


def classify_step(transform: Any, key: Hashable | None) -> Step | None:
    """Return None if `transform` does not affect the dictionary entry `key`, which is None for an array."""
    name = getattr(transform, "__name__", type(transform).__name__)
    is_monai_class = type(transform).__module__.startswith("monai.")
    if is_monai_class and key in ensure_tuple(getattr(transform, "names", getattr(transform, "name", ()))):
        return Step(transform, name, StepKind.UNKNOWN)  # `CopyItemsd` and `ConcatItemsd` write to these entries
    if isinstance(transform, MapTransform) and key not in transform.keys:
        return None
    if own_transform := get_locatable_transform(transform):
        return Step(transform, name, own_transform.step_kind)
    kind = StepKind.RANDOM if isinstance(transform, RandomizableTrait) else classify_name(name)
    if kind in (StepKind.RANDOM, StepKind.UNKNOWN):
        return Step(transform, name, kind)
    if not is_monai_class:
        return Step(transform, name, StepKind.UNKNOWN)
    return Step(transform, name if name in _KIND_BY_NAME else name.removesuffix("d"), kind)


def classify_name(class_name: str) -> StepKind:
    """Classify the array or dictionary form of a MONAI transform by its class name."""
    if class_name.startswith(_RANDOM_PREFIXES):
        return StepKind.RANDOM
    return _KIND_BY_NAME.get(class_name) or _KIND_BY_NAME.get(class_name.removesuffix("d"), StepKind.UNKNOWN)


def get_locatable_transform(step: Any) -> LocatableTransform | None:
    """Return `step`, or the array transform that it wraps, if that belongs to this package."""
    transform = getattr(step, "transform", None) if isinstance(step, MapTransform) else step
    return transform if isinstance(transform, LocatableTransform) else None


def run_steps(steps: Iterable[Step], value: Any, key: Hashable | None) -> Any:
    """Apply `steps` eagerly to one path or image, which a dictionary transform receives as the entry `key`."""
    for step in steps:
        if isinstance(step.transform, MapTransform):
            transform = copy.copy(step.transform)
            transform.allow_missing_keys = True
            value = apply_transform(transform, {key: value}, lazy=False)[key]
        else:
            value = apply_transform(step.transform, value, lazy=False)
    return value
