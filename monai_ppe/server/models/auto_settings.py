"""Chooses the settings of an image network that depend on the cipher. A checkpoint stores the chosen values."""

import math
from collections.abc import Mapping
from typing import Any

from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.data.tiles.layout import has_layout
from monai_ppe.server.models.networks.registry import LAYOUT_NETWORKS
from monai_ppe.server.models.resource_limits import compute_max_batch_size

_HISTOGRAM_LAYOUT_SIZE = 32
_MOSAIC_LAYOUT_SIZE = 64
_PATCH_SIZE = 8  # of a ConvMixer on a layout


def resolve_auto_settings(network: str, spec: DataSpec, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each setting that is `auto` or missing with the value for this cipher.

    Args:
        network: a name in the network registry.
        spec: the input and classes.
        settings: the arguments of the network's builder.

    Returns:
        The new settings. They have no `layout_size` unless the cipher has a canonical layout or the caller gave one.
    """
    resolved = dict(settings)
    if network not in LAYOUT_NETWORKS:
        return resolved
    is_layout_used = has_layout(spec.cipher)
    if resolved.get("permutation") == "auto":
        resolved["permutation"] = not is_layout_used
    if resolved.get("layout_size") in ("auto", None):
        resolved.pop("layout_size", None)
    if not is_layout_used:
        return resolved

    size = _HISTOGRAM_LAYOUT_SIZE if spec.cipher.zones == 1 else _MOSAIC_LAYOUT_SIZE
    if network == "timm" and "layout_size" not in resolved:
        resolved["layout_size"] = _choose_timm_size(str(resolved.get("model_name")), spec, size)
    elif network == "convmixer":
        patch_size = resolved["patch_size"] = resolved.get("patch_size") or _PATCH_SIZE
        if type(patch_size) is int:  # otherwise validation reports it
            resolved.setdefault("layout_size", math.ceil(size / patch_size) * patch_size)
    return resolved


def _choose_timm_size(model_name: str, spec: DataSpec, preferred_size: int) -> int:
    """Return `preferred_size` if the model accepts it, and otherwise the size that the model was designed for."""
    import timm

    if not timm.is_model(model_name) or not (config := timm.get_pretrained_cfg(model_name)):
        return preferred_size  # building the network reports an unknown name
    if not config.fixed_input_size:
        try:
            compute_max_batch_size("timm", spec, {"model_name": model_name, "layout_size": preferred_size})
        except PPEError:
            pass
        else:
            return preferred_size
    return config.input_size[-1]
