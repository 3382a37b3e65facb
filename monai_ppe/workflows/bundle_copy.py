"""Copy a bundle, optionally with a trained model, as MONAI's model zoo expects it."""

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from monai_ppe.core.errors import PPEError
from monai_ppe.workflows.assets import get_asset_directory

if TYPE_CHECKING:
    from monai_ppe.server.data.spec import DataSpec


def copy_bundle(name: str, directory: Path, checkpoint: Path | None = None) -> None:
    """Copy the bundle `name` into `directory`, which must be new or empty.

    With `checkpoint`, the copy also has its weights, and metadata that describes its input and classes.
    """
    if directory.exists() and any(directory.iterdir()):
        raise PPEError(f"{directory} is not empty; choose a new directory.")
    source = get_asset_directory("bundles") / name
    if checkpoint is None:
        shutil.copytree(source, directory, dirs_exist_ok=True)
        return

    from monai_ppe.server.models.checkpoint import load_model, save_state_dict  # torch is slow to import
    from monai_ppe.server.models.checkpoint_classifier import PUBLISHED_CHECKPOINT

    model = load_model(checkpoint)
    shutil.copytree(source, directory, dirs_exist_ok=True)
    (directory / PUBLISHED_CHECKPOINT).parent.mkdir()
    save_state_dict(directory / PUBLISHED_CHECKPOINT, model)
    _describe_model(directory / "configs/metadata.json", model.spec)


def _describe_model(metadata_path: Path, spec: DataSpec) -> None:
    metadata = json.loads(metadata_path.read_text())
    channel_count, *spatial_shape = spec.image_shape
    depth_shape = ["*"] if spec.cipher.is_volume else []  # MONAI's notation for any length
    metadata["data_source"] = "An export made by monai-ppe export"
    metadata["image_classes"] = f"Ciphertext of {spec.cipher.to_json()}"
    metadata["network_data_format"]["inputs"]["image"] |= {
        "num_channels": channel_count,
        "spatial_shape": [*spatial_shape, *depth_shape],
        "channel_def": dict.fromkeys(range(channel_count), "ciphertext"),
    }
    metadata["network_data_format"]["outputs"]["pred"] |= {
        "num_channels": len(spec.classes),
        "channel_def": dict(enumerate(spec.classes)),
    }
    metadata_path.write_text(json.dumps(metadata, indent=4) + "\n")
