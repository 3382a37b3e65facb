"""Creates the classifier of a training run, and loads its initial weights."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.exports import ExportPaths, Exports
from monai_ppe.server.models.checkpoint import load_model, read_checkpoint
from monai_ppe.server.models.checkpoint_classifier import CheckpointClassifier, find_checkpoint
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.networks.registry import ZONENET_VERSIONS
from monai_ppe.server.models.networks.weight_transfer import copy_weights
from monai_ppe.server.training.run_directory import RunDirectory


def create_classifier(
    network: str,
    dataset_dir: ExportPaths,
    output_dir: str | None = None,
    finetune_from: str | None = None,
    bundle_root: str = ".",
    **settings: Any,
) -> Classifier:
    """Create an untrained classifier for the exports.

    A run that resumes or fine-tunes a checkpoint keeps that checkpoint's ZoneNet version, or TileNet tile size.

    Args:
        network: a name in the network registry.
        dataset_dir: the exports. With None, as in `monai.bundle.load`, the result is the bundle's trained model, or
            else an untrained one for the input that its metadata declares.
        output_dir: the run directory, which may contain a checkpoint to resume.
        finetune_from: the checkpoint to fine-tune.
        bundle_root: the bundle's directory.
        **settings: the arguments of the network's builder.

    Returns:
        The classifier.

    Raises:
        PPEError: an export or checkpoint is invalid, or the network exceeds the limits of a checkpoint.
    """
    if not dataset_dir:
        return CheckpointClassifier(find_checkpoint(None, bundle_root), {"network": network, **settings})
    spec = Exports(dataset_dir).spec
    last_path = RunDirectory(output_dir).last_path if output_dir else None
    parent_path = last_path if last_path and last_path.exists() else finetune_from
    if parent_path:
        parent_config = read_checkpoint(parent_path)["network"]
        if network in ZONENET_VERSIONS and parent_config["network"] in ZONENET_VERSIONS:
            network = parent_config["network"]
        if network == "tilenet" and spec.cipher.scheme == "plain" and "block_size" in parent_config:
            settings.setdefault("block_size", parent_config["block_size"])
    return Classifier(network, spec, **settings)


def prepare_network(network: Classifier, device: torch.device, finetune_from: str | None = None) -> Classifier:
    """Load a classifier's initial weights, and move it to its device in its fastest memory format.

    Args:
        network: the classifier, which is modified in place.
        device: where it trains.
        finetune_from: the checkpoint to start from. Its output layers are dropped if its classes differ.

    Returns:
        `network`.

    Raises:
        PPEError: `finetune_from` is invalid, or holds another network.
    """
    network.seen_ids = frozenset()
    if finetune_from:
        parent = load_model(finetune_from)
        check_same_architecture(parent.network_config, network.network_config, finetune_from)
        if parent.is_volume != network.is_volume:
            kind = "volumes" if parent.is_volume else "2-D images"
            raise PPEError(f"{finetune_from} was trained on {kind}, unlike dataset_dir; export with --like that model.")
        if parent.spec.cipher.projection != network.spec.cipher.projection:
            raise PPEError(
                f"{finetune_from} was trained under another projection than dataset_dir; export with --like that model."
            )
        if network.spec.named_classes:
            has_same_classes = parent.spec.classes == network.spec.classes
        else:
            has_same_classes = parent.spec.class_tags == network.spec.class_tags
        if has_same_classes:
            copy_weights(network.body, parent.body.state_dict(), keep_head=True)
        else:  # the attention over slices reads the classes' logits, so it is dropped too
            copy_weights(network.get_image_network(), parent.get_image_network().state_dict(), keep_head=False)
        network.seen_ids = parent.seen_ids or frozenset()
    if network.channels_last:
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network.to(device)


def check_same_architecture(stored: Mapping[str, Any], expected: Mapping[str, Any], path: str | Path) -> None:
    """Check that training can continue from a checkpoint.

    Args:
        stored: the checkpoint's network config.
        expected: the run's network config.
        path: the checkpoint's name in the message.

    Raises:
        PPEError: the configs name different architectures.
    """
    if stored["network"] != expected["network"]:
        remedy = "add the overlay learned_tiles.yaml" if stored["network"] == "tilenet" else "use the same configs"
        raise PPEError(f"{path} holds a {stored['network']}, and this run trains a {expected['network']}; {remedy}.")
