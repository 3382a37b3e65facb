"""The loss for single-label and multi-label classification."""

import torch
from torch import nn
from torch.nn import functional as F

from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.models.classifier import Classifier
from monai_ppe.server.models.networks.interfaces import PenalizedNetwork
from monai_ppe.server.training.training_config import TrainingConfig


class BalancedLoss(nn.Module):
    """Cross-entropy that weights each class by its inverse frequency.

    Args:
        labels: (N, classes) training labels, which give the frequencies.
        multi_label: whether to use binary cross-entropy for each class.
        smoothing: label smoothing. It follows the weighting, so it does not bias common images towards a rare class.
        balance: if False, all weights are 1.
    """

    weight: torch.Tensor

    def __init__(self, labels: torch.Tensor, multi_label: bool, smoothing: float = 0, balance: bool = True) -> None:
        super().__init__()
        self.multi_label = multi_label
        self.smoothing = smoothing
        prevalence = labels.mean(0).clamp(1e-6, 1 - 1e-6)
        weight = (1 - prevalence) / prevalence if multi_label else 1 / prevalence / len(prevalence)
        self.register_buffer("weight", weight if balance else torch.ones_like(weight))

    def forward(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Return the mean loss of `logits` for `labels`. For (members, N, classes) logits, average over the members."""
        labels = labels.expand_as(logits).flatten(end_dim=-2)
        logits = logits.float().flatten(end_dim=-2)
        if self.multi_label:
            smoothed = labels.lerp(1 - labels, self.smoothing / 2)
            losses = F.binary_cross_entropy_with_logits(logits, smoothed, reduction="none")
            weights = labels * self.weight + 1 - labels
            normalizer = (1 + 1 / self.weight) / 2
            return (losses * weights * normalizer).mean()
        losses = F.cross_entropy(logits, labels, reduction="none", label_smoothing=self.smoothing)
        return (losses * (labels * self.weight).sum(1)).mean()


class TrainingLoss:
    """The `BalancedLoss` of a training set, plus the penalty of a `PenalizedNetwork`.

    Args:
        network: the classifier.
        dataset: the training images.
        training_config: the label smoothing, class balancing and penalty weight.

    Raises:
        PPEError: a class is in none, or in all, of the training images.
    """

    def __init__(self, network: Classifier, dataset: ImageDataset, training_config: TrainingConfig) -> None:
        for name, prevalence in zip(network.spec.classes, dataset.labels.mean(0).tolist()):
            if prevalence in (0, 1):
                raise PPEError(
                    f"Class {name} is in {prevalence:.0%} of the training images; export more, or drop the class."
                )
        self.loss = BalancedLoss(
            dataset.labels, network.spec.multi_label, training_config.label_smoothing, training_config.balance_classes
        ).to(dataset.device)
        image_network = network.get_image_network()
        self.penalty = image_network.penalty if isinstance(image_network, PenalizedNetwork) else None
        self.penalty_weight = training_config.penalty_weight

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        loss = self.loss(logits, labels)
        if self.penalty is None or not self.penalty_weight:
            return loss
        return loss + self.penalty_weight * self.penalty()
