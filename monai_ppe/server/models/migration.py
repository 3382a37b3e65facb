"""Converts the checkpoints of earlier releases to the current format."""

import json
from collections.abc import Mapping
from typing import Any

import torch

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError

FORMAT_VERSION = 4
_MAX_DESCRIPTION_BYTES = 8 * 2**20

Checkpoint = dict[str, Any]


def migrate_checkpoint(stored: Mapping[str, Any]) -> Checkpoint:
    """Convert a `model.pt`, `last.pt` or `models/model.pt` of any release.

    Args:
        stored: the file's deserialized content, not yet validated.

    Returns:
        The entries in the current format.

    Raises:
        PPEError: the format version is missing or unsupported.
        Exception: an entry is malformed. The type depends on the entry.
    """
    if not isinstance(stored, Mapping):
        raise PPEError(f"the content is a {type(stored).__name__}, expected a dictionary")
    checkpoint = _convert_state_dict(stored) if "description" in stored else dict(stored)
    version = checkpoint.get("format_version")
    if type(version) is not int:
        raise PPEError("format_version is missing or is not an integer, so these bundles did not write the file")
    if not 1 <= version <= FORMAT_VERSION:
        raise PPEError(f"format version {version} is not from 1 to {FORMAT_VERSION}, and may need a newer monai-ppe")
    for name in ("network", "data", "model"):
        if not isinstance(checkpoint.get(name), Mapping):
            raise PPEError(f"{name} is missing, or is not a dictionary")
    if version == 1:  # not calibrated
        checkpoint |= {"temperature": 1.0, "offsets": torch.zeros(len(checkpoint["data"]["classes"]))}
    if version <= 2:
        checkpoint = _convert_format_2(checkpoint)
    return _update_settings(checkpoint)


def _convert_state_dict(weights: Mapping[str, torch.Tensor]) -> Checkpoint:
    encoded = weights["description"].cpu().numpy().tobytes()
    if len(encoded) > _MAX_DESCRIPTION_BYTES:
        raise PPEError(f"description has {len(encoded):,} bytes, and the limit is {_MAX_DESCRIPTION_BYTES:,}")
    description = json.loads(encoded)
    return {
        "format_version": FORMAT_VERSION,
        "model": dict(weights),
        "network": description["network"],
        "data": description["data"],
    }


def _convert_format_2(checkpoint: Checkpoint) -> Checkpoint:
    """Format 2 stores the calibration outside the state dict, and its cipher has no zones or masked bits."""
    stored_data = checkpoint["data"]
    unchanged_fields = ("classes", "class_tags", "named_classes", "multi_label", "key_fingerprint")
    data = {name: stored_data[name] for name in unchanged_fields}
    data["cipher"] = CipherSpec.from_legacy_dict(stored_data).to_dict()
    calibration = {"temperature": torch.tensor(float(checkpoint["temperature"])), "offsets": checkpoint["offsets"]}
    return checkpoint | {"format_version": 3, "data": data, "model": checkpoint["model"] | calibration}


def _update_settings(checkpoint: Checkpoint) -> Checkpoint:
    """Record the settings that releases up to 0.4 left implicit or named differently."""
    network_config = {name: value for name, value in checkpoint["network"].items() if name != "pretrained"}
    implied = {}
    match network_config, checkpoint["data"]:
        case {"network": "tilenet"}, {"cipher": {"scheme": "plain", "channels": int(channels)}}:
            implied["block_size"] = 4 if channels == 1 else 2
    checkpoint = checkpoint | {"network": implied | network_config}
    if "settings" in checkpoint:
        checkpoint["settings"] = implied | checkpoint["settings"]
        if checkpoint["settings"].get("augmentation") == "AugmentBeforeEncrypting":
            checkpoint["settings"]["augmentation"] = "PlaintextAugmentation"
    return checkpoint
