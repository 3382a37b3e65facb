"""The network of the `features` scheme: linear classifiers and small MLPs on the projected vector."""

import torch
from torch import nn

from monai_ppe.server.models.networks.interfaces import FeatureEnsemble, PenalizedNetwork

DEFAULT_WIDTH = 256

# The best L2 penalty varies between tasks, so each member has its own, and validation weights them.
_LINEAR_PENALTIES = (0.01, 0.1)
_MLP_PENALTIES = (0.003, 0.03)
_DROPOUT = 0.3


class FeatureHead(FeatureEnsemble, PenalizedNetwork):
    """An ensemble of linear classifiers and MLPs with one hidden layer, each with its own L2 penalty.

    Args:
        class_count: the number of classes.
        component_count: the number of values in a ciphertext.
        width: the hidden units of each MLP.
    """

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, class_count: int, component_count: int, width: int = DEFAULT_WIDTH) -> None:
        super().__init__()
        linear_members = [_create_linear_member(component_count, class_count) for _ in _LINEAR_PENALTIES]
        mlp_members = [_create_mlp_member(component_count, width, class_count) for _ in _MLP_PENALTIES]
        self.members = nn.ModuleList([*linear_members, *mlp_members])
        self.register_buffer("mean", torch.zeros(component_count))
        self.register_buffer("deviation", torch.ones(()))
        self.register_buffer("shares", torch.full((len(self.members), class_count), 1 / len(self.members)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return the logits of (N, 1, S, S) ciphertext from 0 to 1."""
        return self.forward_head(self.extract_features(images))

    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        return images.flatten(1)

    def fit_feature_scaler(self, features: torch.Tensor) -> None:
        """All components share one scale, so that the secret rotation does not change the penalty."""
        self.mean.copy_(features.mean(0))
        self.deviation.copy_((features - self.mean).square().mean().sqrt().clamp(min=1e-6))

    def compute_member_logits(self, features: torch.Tensor) -> torch.Tensor:
        standardized = (features - self.mean) / self.deviation
        return torch.stack([member(standardized) for member in self.members])

    def penalty(self) -> torch.Tensor:
        """Return the members' mean penalty, since the loss is also their mean."""
        penalties = []
        for member, strength in zip(self.members, (*_LINEAR_PENALTIES, *_MLP_PENALTIES)):
            weights = [layer.weight for layer in member.modules() if isinstance(layer, nn.Linear)]
            penalties.append(strength / 2 * sum(weight.square().sum() for weight in weights))
        return torch.stack(penalties).mean()  # type: ignore[arg-type]


def _create_linear_member(component_count: int, class_count: int) -> nn.Module:
    layer = nn.Linear(component_count, class_count)
    nn.init.zeros_(layer.weight)
    return layer


def _create_mlp_member(component_count: int, width: int, class_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(component_count, width), nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(width, class_count)
    )
