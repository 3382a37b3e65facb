"""Handlers for a network that implements `FeatureNetwork` or `FeatureEnsemble`. They do nothing for others."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer

from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.data.padding import compute_feature_mask
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.networks.interfaces import FeatureEnsemble, FeatureNetwork
from monai_ppe.server.training.calibration import fit_ensemble_weights
from monai_ppe.server.training.handlers.validation import ValidationSchedule
from monai_ppe.server.training.loss import BalancedLoss
from monai_ppe.server.training.prepare_batch import iter_feature_batches

_MAX_SCALER_IMAGES = 2000
_MAX_SCALER_VOLUMES = 250
_SCALER_BATCH_SIZE = 32
_VALIDATION_BATCH_SIZE = 128


class FeatureScalerHandler:
    """Fits the network's feature standardization before the first step.

    Args:
        network: the classifier.
        dataset: the training images.
    """

    def __init__(self, network: Classifier, dataset: ImageDataset) -> None:
        self.network = network
        self.dataset = dataset

    def attach(self, engine: SupervisedTrainer) -> None:
        if isinstance(self.network.get_image_network(), FeatureNetwork):
            engine.add_event_handler(Events.STARTED, self)

    def __call__(self, engine: SupervisedTrainer) -> None:
        rng = np.random.default_rng(0)
        indices = rng.permutation(len(self.dataset)).tolist()
        if self.network.is_volume:
            batches = self._sample_slices(indices[:_MAX_SCALER_VOLUMES], rng)
        else:
            batches = iter_feature_batches(self.network, self.dataset, indices[:_MAX_SCALER_IMAGES], _SCALER_BATCH_SIZE)
        self.network.get_image_network().fit_feature_scaler(torch.cat(list(batches)))

    def _sample_slices(self, indices: list[int], rng: np.random.Generator) -> Iterator[torch.Tensor]:
        slices_per_volume = math.ceil(_MAX_SCALER_IMAGES / len(indices))
        for features in iter_feature_batches(self.network, self.dataset, indices, batch_size=1):
            slices = features.movedim(-1, 1)[compute_feature_mask(features)]
            yield slices[rng.permutation(len(slices))[:slices_per_volume].tolist()]


class EnsembleWeightHandler:
    """Fits the network's ensemble weights before each validation.

    Args:
        network: the classifier.
        dataset: the validation images.
        training_dataset: the images whose class frequencies weight the loss.
        schedule: the epochs that are validated.
        balance_classes: whether the loss is weighted.
    """

    def __init__(
        self,
        network: Classifier,
        dataset: ImageDataset,
        training_dataset: ImageDataset,
        schedule: ValidationSchedule,
        balance_classes: bool = True,
    ) -> None:
        self.network = network
        self.dataset = dataset
        self.schedule = schedule
        self.loss = BalancedLoss(training_dataset.labels, network.spec.multi_label, balance=balance_classes)

    def attach(self, engine: SupervisedTrainer) -> None:
        if isinstance(self.network.get_image_network(), FeatureEnsemble):
            self.schedule.add_handler(engine, self)

    @torch.no_grad()
    def __call__(self, engine: SupervisedTrainer) -> None:
        body = self.network.eval().body
        batches = iter_feature_batches(self.network, self.dataset, range(len(self.dataset)), _VALIDATION_BATCH_SIZE)
        logits = torch.cat([body.compute_member_logits(features) for features in batches], 1).cpu()
        if logits.isfinite().all():  # otherwise validation reports the error
            fit_ensemble_weights(self.network.get_image_network().shares, logits, self.dataset.labels, self.loss)
