"""Writes and reads checkpoints. A checkpoint is untrusted input: it is validated before anything is built from it."""

import zlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.core.files import atomic_write
from monai_ppe.core.ood_detector import MahalanobisDetector
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.archive import read_archive
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.migration import FORMAT_VERSION, Checkpoint, migrate_checkpoint
from monai_ppe.server.models.resource_limits import limit_parameters
from monai_ppe.server.models.schema import validate_checkpoint


def create_checkpoint(model: Classifier, **extra: Any) -> Checkpoint:
    """Collect the entries of a checkpoint.

    Args:
        model: the classifier to store.
        **extra: further entries, such as the optimizer's state.

    Returns:
        Plain values and CPU tensors.
    """
    weights = OrderedDict((name, tensor.cpu()) for name, tensor in model.state_dict().items())
    # MONAI's export commands open the file themselves, without verifying the ZIP checksums.
    weights.crc32 = compute_weights_checksum(weights)  # type: ignore[attr-defined]
    return {
        "format_version": FORMAT_VERSION,
        "network": model.network_config,
        "data": model.spec.to_dict(),
        "model": weights,
        "baseline": model.baseline,
        "likeness": None if model.ood_detector is None else model.ood_detector.to_dict(),
        "seen_ids": None if model.seen_ids is None else " ".join(sorted(model.seen_ids)),
        **extra,
    }


def compute_weights_checksum(weights: Mapping[str, torch.Tensor]) -> int:
    """Compute the CRC-32 of a state dict.

    Args:
        weights: tensors by name.

    Returns:
        A checksum of the names and values, in order.
    """
    checksum = 0
    for name, tensor in weights.items():
        checksum = zlib.crc32(name.encode(), checksum)
        checksum = zlib.crc32(tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def save_model(path: Path, model: Classifier, **extra: Any) -> None:
    """Write a checkpoint atomically.

    Args:
        path: the output file.
        model: the classifier to store.
        **extra: further entries, such as the optimizer's state.
    """
    with atomic_write(path, "wb") as file:
        torch.save(create_checkpoint(model, **extra), file)


def save_state_dict(path: Path, model: Classifier) -> None:
    """Write a classifier's state dict atomically, in the format of MONAI's model zoo.

    Args:
        path: the output file.
        model: the classifier to store.
    """
    with atomic_write(path, "wb") as file:
        torch.save(create_checkpoint(model)["model"], file)


def load_model(path: str | Path) -> Classifier:
    """Rebuild a trained classifier from its checkpoint. Nothing in the file is executed, and nothing is downloaded.

    Args:
        path: a `model.pt`, `last.pt` or `models/model.pt` of any release.

    Returns:
        The classifier, on the CPU and in evaluation mode.

    Raises:
        PPEError: the file is missing, fails its checksums, has an invalid entry, or exceeds a limit.
    """
    checkpoint = read_checkpoint(path)
    with report_invalid_checkpoint(path):
        with limit_parameters(checkpoint["model"]):
            model = Classifier(spec=DataSpec.from_dict(checkpoint["data"]), **checkpoint["network"])
        restore_classifier(model, checkpoint)
    return model


def read_checkpoint(path: str | Path) -> Checkpoint:
    """Read and validate a checkpoint, without building its network.

    Args:
        path: a `model.pt`, `last.pt` or `models/model.pt` of any release.

    Returns:
        The entries in the current format.

    Raises:
        PPEError: the file is missing, fails its checksums, has an invalid entry, or exceeds a limit.
    """
    if not Path(path).is_file():
        raise PPEError(f"There is no checkpoint {path}; give the model.pt that training wrote.")
    with report_invalid_checkpoint(path):
        checkpoint = migrate_checkpoint(read_archive(Path(path)))
        validate_checkpoint(checkpoint)
    return checkpoint


def restore_classifier(model: Classifier, checkpoint: Checkpoint) -> None:
    """Load a validated checkpoint into a classifier, and set evaluation mode.

    Args:
        model: a classifier that was built from the checkpoint's `network` and `data`.
        checkpoint: the entries.

    Raises:
        PPEError: the weights do not match the network, or `likeness` is invalid.
    """
    model.load_weights(checkpoint["model"])
    model.baseline = checkpoint.get("baseline")
    if checkpoint.get("likeness") is not None:
        model.ood_detector = MahalanobisDetector.from_dict(checkpoint["likeness"])
    if checkpoint.get("seen_ids") is not None:
        model.seen_ids = frozenset(checkpoint["seen_ids"].split())
    model.eval()


@contextmanager
def report_invalid_checkpoint(path: object) -> Iterator[None]:
    """Convert any failure to process a checkpoint into one error that names the file.

    Args:
        path: the file's name in the message.

    Raises:
        PPEError: the body raised an exception.
    """
    try:
        yield
    except Exception as error:
        cause = format_error(error) if isinstance(error, PPEError) else f"{type(error).__name__}: {format_error(error)}"
        printable = "".join(character if character.isprintable() else "?" for character in cause).rstrip(".")
        raise PPEError(
            f"Checkpoint {path} is damaged or unsupported: {printable}. Copy the file that training wrote again."
        ) from None
