"""The types and limits of a checkpoint's entries. `docs/formats.md` lists the limits for users."""

import re
import reprlib
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import torch
from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config

from monai_ppe.core.cipher_spec import BYTE_BITS, MAX_DEPTH
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import ID_PATTERN
from monai_ppe.server.data.spec import DataSpec

MAX_CLASS_COUNT = 1000
MAX_TENSOR_COUNT = 16_384
MAX_EPOCH_COUNT = 20_000
_MAX_BASELINE_HIDDEN_UNITS = 4096
MAX_HISTOGRAM_BITS = 6
_VOLUME_HISTOGRAM_COUNT = 2  # the mean and the maximum over the slices

_CLOSED = ConfigDict(strict=True, extra="forbid", arbitrary_types_allowed=True)
_OPEN = ConfigDict(strict=True, extra="ignore", arbitrary_types_allowed=True)


def _check_finite(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.isfinite().all():
        raise ValueError("all values must be finite")
    return tensor


def _check_image_ids(text: str) -> str:
    if not re.fullmatch(f"(?:{ID_PATTERN}(?: {ID_PATTERN})*+)?", text):
        raise ValueError("must be image ids, separated by spaces")
    return text


_Tensor = Annotated[torch.Tensor, AfterValidator(_check_finite)]
_Tensors = Annotated[dict[str, _Tensor], Field(max_length=MAX_TENSOR_COUNT, fail_fast=True)]
_Scalars = Annotated[dict[str, bool | int | float | str | None], Field(max_length=100, fail_fast=True)]
_Identifier = Annotated[str, Field(pattern=r"^[\w.+-]{1,100}$")]
_ClassName = Annotated[str, Field(min_length=1, max_length=500, pattern=r"^\P{Cc}*$")]
_Switch = Literal[True, False, 0, 1]
_LayoutSize = Annotated[int, Field(ge=8, le=1024)]


@with_config(_CLOSED)
class _Cipher(TypedDict):
    scheme: Annotated[str, Field(pattern=r"^\PC{1,100}$")]
    block_size: Annotated[int, Field(ge=1, le=256)]
    zones: Annotated[int, Field(ge=1, le=128)]
    visible_bits: Annotated[int, Field(ge=1, le=BYTE_BITS)]
    key_scope: Literal["image", "shared", "none"]
    size: Annotated[int, Field(ge=1, le=4096)]
    channels: Annotated[int, Field(ge=1, le=3)]
    preprocessing_version: Annotated[int, Field(ge=1, le=1000)]
    projection: NotRequired[_Identifier]
    component_count: NotRequired[Annotated[int, Field(ge=1, le=4096)]]
    depth: NotRequired[Annotated[int, Field(ge=1, le=MAX_DEPTH)] | Literal["all"]]
    windows: NotRequired[Annotated[str, Field(max_length=200)]]


@with_config(_CLOSED)
class _Data(TypedDict):
    cipher: _Cipher
    classes: Annotated[list[_ClassName], Field(min_length=1, max_length=MAX_CLASS_COUNT, fail_fast=True)]
    class_tags: Annotated[list[_Identifier], Field(max_length=MAX_CLASS_COUNT, fail_fast=True)]
    named_classes: bool
    multi_label: bool
    text_blanked: NotRequired[bool | None]
    key_fingerprint: _Identifier | None


@with_config(_CLOSED)
class _ZoneNetSettings(TypedDict, total=False):
    width: Annotated[int, Field(ge=1, le=512)]


@with_config(_CLOSED)
class _TileNetSettings(TypedDict, total=False):
    width: Annotated[int, Field(ge=1, le=1024)]
    tiles_per_step: Annotated[int, Field(ge=1, le=2**30)]
    block_size: Annotated[int, Field(ge=1, le=256)]


@with_config(_CLOSED)
class _TimmSettings(TypedDict):
    model_name: str
    layout_size: NotRequired[_LayoutSize]


@with_config(_CLOSED)
class _ConvMixerSettings(TypedDict):
    dim: Annotated[int, Field(ge=1, le=4096)]
    depth: Annotated[int, Field(ge=0, le=256)]
    kernel_size: Annotated[int, Field(ge=1, le=63)]
    patch_size: NotRequired[Annotated[int, Field(ge=0, le=256)] | Literal[False] | None]
    permutation: NotRequired[_Switch | None]
    activation: NotRequired[Literal["gelu", "relu"]]
    layout_size: NotRequired[_LayoutSize]


@with_config(_CLOSED)
class _PyramidNetSettings(TypedDict, total=False):
    adapt: Literal["le", "ele", False, 0, None]
    depth: Annotated[int, Field(ge=8, le=512)]
    alpha: Annotated[float, Field(ge=0, le=2048)]


@with_config(_CLOSED)
class _FeatureHeadSettings(TypedDict, total=False):
    width: Annotated[int, Field(ge=1, le=4096)]


_NETWORK_SETTINGS: dict[str, type] = {
    "zonenet2": _ZoneNetSettings,
    "zonenet": _ZoneNetSettings,
    "tilenet": _TileNetSettings,
    "timm": _TimmSettings,
    "convmixer": _ConvMixerSettings,
    "pyramidnet": _PyramidNetSettings,
    "feature_head": _FeatureHeadSettings,
}


@with_config(_CLOSED)
class _Detector(TypedDict):
    visible_bits: int
    mean: Annotated[list[float], Field(fail_fast=True)]
    whitening: Annotated[list[Annotated[list[float], Field(fail_fast=True)]], Field(fail_fast=True)]
    limit: float


@with_config(_OPEN)
class _EpochFields(TypedDict):
    epoch: Annotated[int, Field(ge=1, le=MAX_EPOCH_COUNT)]
    val_loss: Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _check_epoch_fields(record: dict[str, float]) -> dict[str, float]:
    _validate(_EpochFields, record)
    return record


_EpochRecord = Annotated[dict[str, int | float], Field(fail_fast=True), AfterValidator(_check_epoch_fields)]


@with_config(_OPEN)
class _OptimizerState(TypedDict):
    state: Annotated[dict[int, _Tensors], Field(max_length=MAX_TENSOR_COUNT, fail_fast=True)]


@with_config(_CLOSED)
class _ScalerState(TypedDict, total=False):
    scale: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    growth_factor: Annotated[float, Field(gt=1, allow_inf_nan=False)]
    backoff_factor: Annotated[float, Field(gt=0, lt=1)]
    growth_interval: Annotated[int, Field(ge=1, lt=2**31)]
    _growth_tracker: Annotated[int, Field(ge=0, lt=2**31)]


@with_config(_OPEN)
class _Checkpoint(TypedDict):
    network: _Scalars
    data: _Data
    model: _Tensors
    baseline: NotRequired[_Tensors | None]
    likeness: NotRequired[_Detector | None]
    seen_ids: NotRequired[Annotated[str, AfterValidator(_check_image_ids)] | None]
    # Only `last.pt` has these.
    optimizer: NotRequired[_OptimizerState]
    scaler: NotRequired[_ScalerState]
    history: NotRequired[Annotated[list[_EpochRecord], Field(max_length=MAX_EPOCH_COUNT, fail_fast=True)]]
    settings: NotRequired[_Scalars]


def validate_checkpoint(checkpoint: Mapping[str, Any]) -> None:
    """Validate every entry of a checkpoint, without building its network.

    Args:
        checkpoint: the entries, in the current format.

    Raises:
        PPEError: an entry has the wrong type, exceeds a limit, or contradicts another entry.
    """
    _validate(_Checkpoint, checkpoint)
    spec = DataSpec.from_dict(checkpoint["data"])
    validate_network_config(checkpoint["network"], spec)
    for name in ("temperature", "deviation"):
        _check_positive(checkpoint["model"], name, "model")
    if checkpoint.get("baseline") is not None:
        _check_baseline(checkpoint["baseline"], spec)
    if (detector := checkpoint.get("likeness")) and detector["visible_bits"] != spec.cipher.visible_bits:
        raise PPEError(f"likeness.visible_bits is {detector['visible_bits']}, expected {spec.cipher.visible_bits}")


def validate_network_config(network_config: Mapping[str, Any], spec: DataSpec) -> None:
    """Validate what a classifier is built from.

    Args:
        network_config: the architecture's name under `network`, and its settings.
        spec: the classifier's input and classes.

    Raises:
        PPEError: a value has the wrong type, exceeds a limit, or contradicts another value.
    """
    settings = dict(network_config)
    name = settings.pop("network", None)
    if name not in _NETWORK_SETTINGS:
        raise PPEError(f"network is {_format_value(name)}, expected one of {', '.join(_NETWORK_SETTINGS)}")
    _validate(_NETWORK_SETTINGS[name], settings)
    _validate(_Data, spec.to_dict())
    if len(set(spec.classes)) < len(spec.classes):
        raise PPEError(f"classes is {_format_value(spec.classes)}, and has duplicates")
    if spec.class_tags and not len(spec.classes) == len(spec.class_tags) == len(set(spec.class_tags)):
        raise PPEError(f"class_tags is {_format_value(spec.class_tags)}, expected one distinct tag for each class")
    if spec.cipher.is_features and spec.cipher.projection is None:
        raise PPEError("projection is missing, although scheme is features")
    if spec.cipher.key_scope == "shared" and spec.key_fingerprint is None:
        raise PPEError("key_fingerprint is None, although key_scope is shared")


def _check_positive(tensors: Mapping[str, torch.Tensor], name: str, entry: str) -> None:
    if name not in tensors or not (tensors[name].float() > 0).all():
        raise PPEError(f"{entry}.{name} is missing, or is not positive")


def _check_baseline(baseline: Mapping[str, torch.Tensor], spec: DataSpec) -> None:
    bin_count = spec.image_shape[0] * 2 ** min(MAX_HISTOGRAM_BITS, spec.cipher.visible_bits)
    if spec.cipher.is_volume:
        bin_count *= _VOLUME_HISTOGRAM_COUNT
    expected: dict[str, tuple[int, ...]] = {"mean": (bin_count,), "deviation": (bin_count,)}
    feature_count = bin_count
    if "hidden.bias" in baseline:
        feature_count = min(baseline["hidden.bias"].numel(), _MAX_BASELINE_HIDDEN_UNITS)
        expected |= {"hidden.weight": (feature_count, bin_count), "hidden.bias": (feature_count,)}
    expected |= {"out.weight": (len(spec.classes), feature_count), "out.bias": (len(spec.classes),)}
    actual = {name: tuple(tensor.shape) for name, tensor in baseline.items() if tensor.dtype == torch.float32}
    if actual != expected or len(baseline) != len(expected):
        raise PPEError(f"baseline must have float32 tensors of the shapes {expected}")
    _check_positive(baseline, "deviation", "baseline")


@cache
def _get_adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)


def _validate(schema: type, value: object) -> None:
    try:
        _get_adapter(schema).validate_python(value)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        field = ".".join(_format_value(part).strip("'") for part in first["loc"])
        if first["type"] == "missing":
            raise PPEError(f"{field} is missing") from None
        raise PPEError(f"{field} is {_format_value(first['input'])} ({first['msg']})") from None


def _format_value(value: object) -> str:
    """Return a short representation, with control characters escaped."""
    if isinstance(value, torch.Tensor):
        return f"a tensor of shape {tuple(value.shape)}"
    return reprlib.Repr(maxlevel=1, maxstring=60).repr(value)
