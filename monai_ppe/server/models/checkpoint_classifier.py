"""The `network_def` of the configs that evaluate, infer and export."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.checkpoint import (
    compute_weights_checksum,
    read_checkpoint,
    report_invalid_checkpoint,
    restore_classifier,
)
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.migration import Checkpoint, migrate_checkpoint
from monai_ppe.server.models.networks.registry import get_example_spec
from monai_ppe.server.models.resource_limits import limit_parameters
from monai_ppe.server.models.schema import validate_checkpoint

PUBLISHED_CHECKPOINT = "models/model.pt"


class CheckpointClassifier(Classifier):
    """A classifier that takes its architecture, classes and calibration from the state dict that it loads.

    MONAI's `ckpt_export` and `onnx_export` build `network_def` without naming the checkpoint, and then call
    `load_state_dict`. `monai.bundle.load` passes only the tensors that fit the network as it was built.

    Args:
        checkpoint: the file to load, if it exists.
        untrained: the `network` name and settings to build otherwise.

    Raises:
        PPEError: `checkpoint` exists and is invalid.
    """

    def __init__(self, checkpoint: str | None, untrained: dict[str, Any]) -> None:
        if not checkpoint or not Path(checkpoint).is_file():
            super().__init__(spec=get_example_spec(untrained["network"]), **untrained)
            self.checkpoint_path = None
            return
        entries = read_checkpoint(checkpoint)
        with report_invalid_checkpoint(checkpoint):
            with limit_parameters(entries["model"]):
                super().__init__(spec=DataSpec.from_dict(entries["data"]), **entries["network"])
            restore_classifier(self, entries)
        self.checkpoint_path = checkpoint

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        """Rebuild the network that `state_dict` describes, and load its weights.

        Args:
            state_dict: a classifier's state dict, or the content of a `model.pt`.
            strict: as in `torch.nn.Module`.
            assign: as in `torch.nn.Module`.

        Returns:
            The missing and unexpected keys, as in `torch.nn.Module`.

        Raises:
            PPEError: `state_dict` is invalid, fails its checksum, lacks its calibration, or mixes two networks.
        """
        self._check_is_complete(state_dict)
        if "description" in state_dict or "format_version" in state_dict:
            with report_invalid_checkpoint("--ckpt_file"):
                self._rebuild(_parse_state_dict(state_dict))
        elif not self._has_weights(state_dict):
            raise PPEError("--ckpt_file has its calibration outside the selected state dict; omit --key_in_ckpt.")
        return super().load_state_dict(self.state_dict(), strict, assign)

    def _check_is_complete(self, state_dict: Mapping[str, Any]) -> None:
        """`monai.bundle.load` substitutes this network's own tensor for each one of its file that does not fit."""
        own_pointers = {name: tensor.data_ptr() for name, tensor in self.state_dict().items()}
        pointers = {name: value.data_ptr() for name, value in state_dict.items() if isinstance(value, torch.Tensor)}
        is_own = {name: pointers[name] == own_pointers[name] for name in own_pointers.keys() & pointers}
        if is_own.get("description") and (self.checkpoint_path is None or not all(is_own.values())):
            raise PPEError(
                f"model_file holds another network than {self.checkpoint_path or 'the untrained default'}; "
                f"copy it to {PUBLISHED_CHECKPOINT} in the bundle, or open it with monai_ppe.load_model."
            )

    def _rebuild(self, checkpoint: Checkpoint) -> None:
        device = self.mean.device
        with limit_parameters(checkpoint["model"]):
            self.build_layers(spec=DataSpec.from_dict(checkpoint["data"]), **checkpoint["network"])
        restore_classifier(self, checkpoint)
        self.to(device)

    def _has_weights(self, weights: Mapping[str, torch.Tensor]) -> bool:
        current = self.state_dict()
        return all(name in current and current[name].cpu().equal(tensor.cpu()) for name, tensor in weights.items())


def find_checkpoint(output_dir: object, bundle_root: object) -> str | None:
    """Choose the checkpoint that a config uses by default.

    Args:
        output_dir: the run directory, or None.
        bundle_root: the bundle's directory.

    Returns:
        The run's `model.pt`, or else the bundle's own `models/model.pt`. None if there is neither a run nor that file.
    """
    published_path = Path(str(bundle_root), PUBLISHED_CHECKPOINT)
    is_published = published_path.is_file() and Path(str(bundle_root), "configs/metadata.json").is_file()
    if not output_dir:
        return str(published_path) if is_published else None
    run_checkpoint = Path(str(output_dir), "model.pt")
    is_run_directory = run_checkpoint.exists() or run_checkpoint.with_name("history.json").exists()
    if is_published and not is_run_directory:
        print(f"{output_dir} contains no training run, so the bundle's {published_path} is used.")
        return str(published_path)
    return str(run_checkpoint)


def _parse_state_dict(state_dict: Mapping[str, Any]) -> Checkpoint:
    weights = state_dict.get("model", state_dict)
    expected_checksum = getattr(weights, "crc32", None)  # releases up to 0.4 stored none
    if expected_checksum not in (None, compute_weights_checksum(weights)):
        raise PPEError("the weights fail their checksum")
    checkpoint = migrate_checkpoint(weights if "description" in weights else state_dict)
    validate_checkpoint(checkpoint)
    return checkpoint
