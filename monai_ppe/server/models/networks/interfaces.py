"""The optional interfaces that a network implements to get more than plain training from a bundle."""

from abc import ABC, abstractmethod

import torch
from torch import nn


class FeatureNetwork(nn.Module, ABC):
    """A fixed feature extractor, followed by a trainable head. Training extracts each image's features once."""

    @abstractmethod
    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        """Return (N, ...) features for (N, C, H, W) `images` from 0 to 1. This stage has no parameters."""

    @abstractmethod
    def fit_feature_scaler(self, features: torch.Tensor) -> None:
        """Fit the standardization of the features to the `features` of a sample of training images."""

    @abstractmethod
    def forward_head(self, features: torch.Tensor) -> torch.Tensor:
        """Return the logits for `features`."""


class FeatureEnsemble(FeatureNetwork):
    """A `FeatureNetwork` whose head is an ensemble of members that are trained separately.

    Training fits the ensemble weights before each validation.

    Attributes:
        shares: the ensemble weights, of shape (members, classes) or (members,). The name is a state-dict key.
    """

    shares: torch.Tensor

    @abstractmethod
    def compute_member_logits(self, features: torch.Tensor) -> torch.Tensor:
        """Return (members, N, classes) logits for `features`."""

    def forward_head(self, features: torch.Tensor) -> torch.Tensor:
        """Run the ensemble.

        Args:
            features: the result of `extract_features`.

        Returns:
            In training mode, each member's logits. In evaluation mode, their weighted sum, of shape (N, classes).
        """
        logits = self.compute_member_logits(features)
        if self.training:
            return logits
        return (logits * self.shares.view(logits.shape[0], 1, -1)).sum(0)


class PenalizedNetwork(ABC):
    """A network with a regularization term, which training multiplies by `penalty_weight` and adds to the loss."""

    @abstractmethod
    def penalty(self) -> torch.Tensor:
        """Return the regularization term, as a scalar."""
