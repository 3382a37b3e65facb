"""Train a trial's models in memory, with the bundles' own configs. No epoch is selected on the validation images."""

import math
from typing import Any

import numpy as np
import torch
import yaml
from monai.bundle import ConfigParser

from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.runtime import get_device
from monai_ppe.server.training.prepare_batch import get_feature_extractor, iter_feature_batches
from monai_ppe.server.training.training_config import compute_batch_size
from monai_ppe.workflows.assets import get_asset_directory
from monai_ppe.workflows.trial.dataset import TrialDataset

# A large dataset gets fewer epochs than in the bundle.
_MAX_ZONENET_PRESENTATIONS = 40_000  # of samples
_MAX_CNN_PRESENTATIONS = 10_000  # of images or slices

_CNN_EPOCHS = 5
_MIN_CNN_STEPS = 100
_CNN_BATCH_SIZE = 16
_CNN_VOLUME_BATCH_SIZE = 4
_CHUNK_SIZE = 64
_PLACEHOLDER_FINGERPRINT = "0" * 16  # a trial's model is never saved, or matched to a key
# The entries of `network_def` that locate files, and are not settings of the network.
_NON_NETWORK_SETTINGS = ("_target_", "bundle_root", "dataset_dir", "output_dir", "finetune_from")
# The handlers that affect the weights. The others validate, select an epoch, show progress or write files.
_TRAINING_HANDLERS = (
    "FeatureScalerHandler",
    "EpochSeedHandler",
    "GradientClipHandler",
    "LrScheduleHandler",
    "UpdateBatchNormHandler",
    "EnsembleWeightHandler",
)


def load_training_config(name: str) -> dict[str, Any]:
    """Return the unparsed `train.yaml` of the bundle `name`, such as `tilenet`."""
    path = get_asset_directory("bundles") / f"{name}_classification/configs/train.yaml"
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def predict_by_zonenet(dataset: TrialDataset, ciphertext: np.ndarray, spec: CipherSpec) -> np.ndarray:
    """Train ZoneNet on the `ciphertext` of `dataset.images`, and return its validation probabilities."""
    config = load_training_config("tilenet")
    config["epochs"] = min(config["epochs"], _MAX_ZONENET_PRESENTATIONS // dataset.training_count)
    return _train_and_predict(config, _create_classifier(config, spec, dataset), dataset, ciphertext)


def predict_by_feature_head(dataset: TrialDataset, ciphertext: np.ndarray, spec: CipherSpec) -> np.ndarray:
    """Train the `features` head on the `ciphertext` of `dataset.images`, and return its validation probabilities."""
    config = load_training_config("feature")
    return _train_and_predict(config, _create_classifier(config, spec, dataset), dataset, ciphertext)


def predict_by_cnn(
    dataset: TrialDataset, ciphertext: np.ndarray, spec: CipherSpec, bundle_name: str, *, pretrained: bool
) -> np.ndarray:
    """Briefly train a CNN on the `ciphertext` of `dataset.images`, and return its validation probabilities.

    Args:
        dataset: the labels.
        ciphertext: NCHW uint8.
        spec: the cipher of an image or a slice.
        bundle_name: `efficientnet` or `convmixer`.
        pretrained: whether to start from pretrained weights, if the bundle does by default.

    Raises:
        PPEError: the network does not fit `spec`, or its pretrained weights cannot be loaded.
    """
    sample_count = dataset.training_count
    max_batch_size = _CNN_VOLUME_BATCH_SIZE if dataset.is_volume else _CNN_BATCH_SIZE
    batch_size = min(max_batch_size, compute_batch_size(sample_count), sample_count)
    epochs = min(_CNN_EPOCHS, _MAX_CNN_PRESENTATIONS // dataset.training_slice_count)
    epochs = max(epochs, math.ceil(_MIN_CNN_STEPS / (sample_count // batch_size)))
    # The bundle's augmentation flips images, which would hide a finding's laterality from these rows alone.
    config = load_training_config(bundle_name) | {"epochs": epochs, "batch_size": batch_size, "augmentation": "none"}
    config["pretrained"] = config["pretrained"] and pretrained
    try:
        model = _create_classifier(config, spec, dataset)
    except PPEError as error:
        if error.__cause__ is None:  # only a failed download has a cause
            raise
        raise PPEError(
            f"The pretrained weights of {config['model_name']} could not be loaded; "
            "connect to huggingface.co, or add --no-pretrained."
        ) from error
    return _train_and_predict(config, model, dataset, ciphertext)


def _create_classifier(config: dict[str, Any], spec: CipherSpec, dataset: TrialDataset) -> Classifier:
    parser = ConfigParser(config, excludes="monai_ppe")
    names = [name for name in config["network_def"] if name not in _NON_NETWORK_SETTINGS]
    settings = {name: parser.get_parsed_content(f"network_def#{name}") for name in names}
    data_spec = DataSpec(
        cipher=dataset.describe_samples(spec),
        classes=dataset.classes,
        multi_label=dataset.multi_label,
        key_fingerprint=_PLACEHOLDER_FINGERPRINT if spec.key_scope is KeyScope.SHARED else None,
    )
    return Classifier(spec=data_spec, **settings).to(get_device())


def _train_and_predict(
    config: dict[str, Any], model: Classifier, dataset: TrialDataset, ciphertext: np.ndarray
) -> np.ndarray:
    """Run the trainer of `config` on in-memory datasets, and return the probabilities of the validation samples."""
    samples: Any = torch.from_numpy(ciphertext)
    if dataset.is_volume:
        samples = [slices.movedim(0, -1) for slices in dataset.group_slices(samples)]
    training, validation = dataset.split_samples(samples)
    validation_dataset = _create_dataset(model, validation, dataset.validation_labels)
    config |= {"network_def": model, "device": model.mean.device, "val_interval": config["epochs"]}
    config["train"]["dataset"] = _create_dataset(model, training, dataset.training_labels)
    config["validate"]["dataset"] = validation_dataset
    handlers = config["train"]["handlers"]
    config["train"]["handlers"] = [handler for handler in handlers if handler["_target_"].endswith(_TRAINING_HANDLERS)]
    ConfigParser(config, excludes="monai_ppe").get_parsed_content("train#trainer").run()

    batches = iter_feature_batches(model.eval(), validation_dataset, range(len(validation)), _CHUNK_SIZE)
    with torch.no_grad():
        return model.compute_probabilities(torch.cat([model.forward_head(features) for features in batches]))


def _create_dataset(model: Classifier, images: torch.Tensor | list[torch.Tensor], labels: torch.Tensor) -> ImageDataset:
    ids = [str(index) for index in range(len(images))]
    return ImageDataset(images, labels, ids, model.spec, model.mean.device, math.inf, get_feature_extractor(model))
