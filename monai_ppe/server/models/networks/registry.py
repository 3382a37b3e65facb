"""Builds a network by name. A builder takes a `DataSpec` and the plain settings that a checkpoint stores."""

import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from monai_ppe.core.approved_settings import TILE_SIZE
from monai_ppe.core.cipher_spec import KeyScope
from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.server.data.spec import EXAMPLE_FEATURES_SPEC, DataSpec
from monai_ppe.server.data.tiles.layout import check_cipher_has_layout, create_layout, has_layout
from monai_ppe.server.models.networks import tilenet, zonenet
from monai_ppe.server.models.networks.feature_head import FeatureHead
from monai_ppe.server.models.networks.layout_network import LayoutNetwork
from monai_ppe.server.models.networks.weight_transfer import copy_weights

ZONENET_VERSIONS = ("zonenet", "zonenet2")  # oldest first
TILE_NETWORKS = ("tilenet", *ZONENET_VERSIONS)  # their input is an unordered set of tiles, from 0 to 1
LAYOUT_NETWORKS = ("timm", "convmixer")  # under `tiles`, their input is the canonical layout
FEATURE_HEAD = "feature_head"  # the only network of the scheme `features`

_TILE_PRESERVING_SHARED_SCHEMES = ("etc-gray", "etc")
_DEFAULT_PATCH_SIZE = 16  # for a cipher without blocks
_RELU_CONVMIXERS = ("convmixer_768_32",)  # timm's other ConvMixers were trained with GELU
_MAX_ELE_BLOCK_COUNT = 4096
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)


class _BackboneInput(NamedTuple):
    """The images that an image network receives: the ciphertext, or its canonical layout."""

    channels: int
    size: int
    block_size: int


def _build_tilenet(spec: DataSpec, **settings: Any) -> nn.Module:
    settings["block_size"] = _get_tile_size(spec, settings)
    return tilenet.TileNet(len(spec.classes), spec.cipher.channels, **settings)


def _get_tile_size(spec: DataSpec, settings: Mapping[str, Any]) -> int:
    """TileNet uses the cipher's blocks. `plain` has none, so there `block_size` is a setting."""
    cipher = spec.cipher
    block_size = settings.get("block_size", cipher.block_size)
    if cipher.size % block_size or (cipher.scheme != "plain" and block_size != cipher.block_size):
        raise PPEError(f"block_size {block_size} does not match {cipher.scheme} images of {cipher.size} px; omit it.")
    return block_size


def _build_zonenet(spec: DataSpec, **settings: Any) -> nn.Module:
    cipher = spec.cipher
    if cipher.block_size % 2 and cipher.scheme != "plain":
        raise PPEError(
            f"ZoneNet cannot split tiles of {cipher.block_size} px into 2 px tiles; add the overlay learned_tiles.yaml."
        )
    class_count = len(spec.classes)
    return zonenet.ZoneNet(class_count, cipher.channels, cipher.size, cipher.zones, cipher.visible_bits, **settings)


def _build_image_network(
    build_backbone: Callable[..., nn.Module], spec: DataSpec, layout_size: int | None = None, **settings: Any
) -> nn.Module:
    cipher = spec.cipher
    class_count = len(spec.classes)
    if not has_layout(cipher):
        if layout_size:
            raise PPEError(f"layout_size is {layout_size}, and {cipher.scheme} has no canonical layout; omit it.")
        return build_backbone(_BackboneInput(cipher.channels, cipher.size, cipher.block_size), class_count, **settings)
    check_cipher_has_layout(cipher)
    layout = create_layout(cipher.channels, cipher.size, cipher.zones, cipher.visible_bits)
    channels, native_size, _ = layout.shape
    size = layout_size or native_size
    return LayoutNetwork(layout, build_backbone(_BackboneInput(channels, size, 1), class_count, **settings), size)


def _build_timm(inputs: _BackboneInput, class_count: int, model_name: str, pretrained: bool = False) -> nn.Module:
    network = _create_timm_model(model_name, pretrained, inputs, class_count)
    if pretrained:
        for parameter in network.get_classifier().parameters():
            nn.init.zeros_(parameter)  # a random head would degrade the pretrained features in the first steps
    return network


def _build_convmixer(
    inputs: _BackboneInput,
    class_count: int,
    patch_size: int | None = None,
    pretrained: str | None = None,
    **settings: Any,
) -> nn.Module:
    from monai_ppe.server.models.networks.convmixer import PermutedConvMixer

    block_size = inputs.block_size
    patch_size = patch_size or (block_size if block_size > 1 else _DEFAULT_PATCH_SIZE)
    if patch_size % block_size and block_size % patch_size:
        raise PPEError(f"patch_size {patch_size} does not align with the export's blocks; use {block_size}.")
    network = PermutedConvMixer(
        patch_size=patch_size,
        image_size=inputs.size,
        num_classes=class_count,
        in_channels=inputs.channels,
        **settings,
    )
    if pretrained:
        copy_weights(network, _create_timm_model(pretrained, True, inputs, class_count).state_dict(), keep_head=True)
    return network


def _build_pyramidnet(spec: DataSpec, adapt: str | None = None, **settings: Any) -> nn.Module:
    from monai_ppe.server.models.networks.adaptnet import AdaptNet, PyramidNet

    cipher = spec.cipher
    if not adapt:
        return PyramidNet(len(spec.classes), cipher.channels, **settings)
    block_count = (cipher.size // cipher.block_size) ** 2
    if adapt == "ele" and block_count > _MAX_ELE_BLOCK_COUNT:
        raise PPEError(f"adapt=ele has {block_count} blocks, and the limit is {_MAX_ELE_BLOCK_COUNT}; use adapt=le.")
    return AdaptNet(len(spec.classes), cipher.channels, cipher.size, cipher.block_size, adapt == "le", **settings)


def _build_feature_head(spec: DataSpec, **settings: Any) -> nn.Module:
    return FeatureHead(len(spec.classes), math.prod(spec.image_shape), **settings)


NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "zonenet2": partial(_build_zonenet, edition=2),
    "zonenet": partial(_build_zonenet, edition=1),
    "tilenet": _build_tilenet,
    "timm": partial(_build_image_network, _build_timm),
    "convmixer": partial(_build_image_network, _build_convmixer),
    "pyramidnet": _build_pyramidnet,
    FEATURE_HEAD: _build_feature_head,
}


def get_example_spec(name: str) -> DataSpec:
    """Return the input that the metadata of the network `name`'s bundle declares, for MONAI's checks without data."""
    return EXAMPLE_FEATURES_SPEC if name == FEATURE_HEAD else DataSpec()


def build_network(name: str, spec: DataSpec, settings: Mapping[str, Any]) -> nn.Module:
    """Build a network.

    Args:
        name: a key of `NETWORKS`.
        spec: the input and classes.
        settings: the builder's validated arguments.

    Returns:
        The network, in training mode.

    Raises:
        PPEError: the settings do not match the cipher, or pretrained weights cannot be loaded.
    """
    return NETWORKS[name](spec, **settings)


def check_scheme_supported(name: str, spec: DataSpec) -> None:
    """Check that a network can learn from a cipher.

    Args:
        name: a key of `NETWORKS`.
        spec: the input.

    Raises:
        PPEError: the network cannot learn from the cipher. The message names a bundle that can.
    """
    scheme = spec.cipher.scheme
    key_scope = spec.cipher.key_scope
    if spec.cipher.is_features and name != FEATURE_HEAD:
        raise PPEError(f"{name} needs images, and {scheme} sends vectors; use feature_classification.")
    if name == FEATURE_HEAD and not spec.cipher.is_features:
        raise PPEError(f"{name} needs the scheme features, not {scheme}; export with it, or use another bundle.")
    is_invariant = name in TILE_NETWORKS or (name in LAYOUT_NETWORKS and has_layout(spec.cipher))
    if name in NETWORKS and not is_invariant and key_scope is KeyScope.IMAGE:
        raise PPEError(
            f"This bundle cannot learn from {scheme}, where each image has its own tile permutation; "
            "use tilenet_classification."
        )
    if name in TILE_NETWORKS and key_scope is KeyScope.SHARED and scheme not in _TILE_PRESERVING_SHARED_SCHEMES:
        raise PPEError(f"{name} needs intact tiles, which {scheme} does not preserve; use convmixer_classification.")


def get_implied_settings(name: str, spec: DataSpec, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Get the settings that a checkpoint must record, although the caller did not pass them.

    Args:
        name: a key of `NETWORKS`.
        spec: the input.
        settings: the caller's settings.

    Returns:
        The activation of a pretrained ConvMixer, or TileNet's tile size on plaintext; otherwise nothing.
    """
    if name == "convmixer" and str(settings.get("pretrained")).partition(".")[0] in _RELU_CONVMIXERS:
        return {"activation": "relu"}
    if name == "tilenet" and spec.cipher.scheme == "plain":
        return {"block_size": settings.get("block_size", TILE_SIZE)}
    return {}


def get_input_normalization(name: str, network: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Get the normalization that a network expects.

    Args:
        name: a key of `NETWORKS`.
        network: the result of `build_network`.

    Returns:
        The mean and the standard deviation of each channel, for values from 0 to 1.
    """
    if name in (*TILE_NETWORKS, FEATURE_HEAD) or isinstance(network, LayoutNetwork):
        return (0.0,), (1.0,)
    timm_config = network.pretrained_cfg if name == "timm" else {}
    return timm_config.get("mean", _IMAGENET_MEAN), timm_config.get("std", _IMAGENET_DEVIATION)


def estimate_tile_activation_size(name: str, spec: DataSpec, settings: Mapping[str, Any]) -> int:
    """Estimate the largest activation of a tile network, for one image.

    Args:
        name: one of `TILE_NETWORKS`.
        spec: the input.
        settings: the builder's validated arguments.

    Returns:
        The equivalent number of float32 values.
    """
    cipher = spec.cipher
    preprocessing_size = 4 * cipher.channels * cipher.size**2  # both networks index the pixels with 64-bit values
    if name == "tilenet":
        tile_count = (cipher.size // _get_tile_size(spec, settings)) ** 2
        return max(preprocessing_size, tile_count * max(32, settings.get("width", tilenet.DEFAULT_WIDTH)))
    position_count = max(cipher.zones, 28) ** 2
    return max(preprocessing_size, position_count * max(256, 3 * settings.get("width", zonenet.DEFAULT_WIDTH)))


def _create_timm_model(model_name: str, pretrained: bool, inputs: _BackboneInput, class_count: int) -> Any:
    import timm

    # A prefix such as `hf-hub:` or `local-dir:` would load a config that the checkpoint's author controls.
    if not re.fullmatch(r"[\w.-]{1,100}", model_name) or not timm.is_model(model_name):
        raise PPEError(f"timm has no model {model_name!r:.100}; see timm.list_models().")
    arguments = {"num_classes": class_count, "in_chans": inputs.channels}
    config = timm.get_pretrained_cfg(model_name, allow_unregistered=True)
    if config and config.fixed_input_size:
        arguments["img_size"] = inputs.size
    try:
        return timm.create_model(model_name, pretrained, **arguments)
    except Exception as error:
        if not pretrained:
            raise
        raise PPEError(
            f"The pretrained weights of {model_name} could not be loaded ({format_error(error)}); "
            "connect to huggingface.co, or add --pretrained False."
        ) from error
