"""The optimization settings of a training run."""

import math
from dataclasses import dataclass

import torch
from torch import nn
from torch.optim.lr_scheduler import LambdaLR

from monai_ppe.core.errors import PPEError
from monai_ppe.server.models.schema import MAX_EPOCH_COUNT

_WARMUP_FRACTION = 0.1  # of the steps, under one-cycle


@dataclass(frozen=True)
class TrainingConfig:
    """The optimization settings. `last.pt` stores the fields by name.

    Args:
        learning_rate: the peak learning rate.
        weight_decay: the optimizer's weight decay.
        optimizer: `adamw`, or `sgd` with Nesterov momentum 0.9.
        schedule: `one-cycle`, or `steps`, which divides the rate by 10 at 50% and at 75% of the steps.
        epsilon: AdamW's epsilon.
        clip: the maximum gradient norm, or None.
        label_smoothing: from 0 to 1.
        balance_classes: whether to weight the loss by inverse class frequency.
        penalty_weight: the weight of the network's own penalty.
        patience: stop after this many epochs without a lower validation loss; None or 0 never stops.
        seed: the run's seed.

    Raises:
        PPEError: `optimizer`, `schedule` or `learning_rate` is invalid.
    """

    learning_rate: float
    weight_decay: float = 0.05
    optimizer: str = "adamw"
    schedule: str = "one-cycle"
    epsilon: float = 1e-8
    clip: float | None = None
    label_smoothing: float = 0.0
    balance_classes: bool = True
    penalty_weight: float = 0.0
    patience: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.optimizer not in ("adamw", "sgd"):
            raise PPEError(f"optimizer must be adamw or sgd, not {self.optimizer!r}.")
        if self.schedule not in ("one-cycle", "steps"):
            raise PPEError(f"schedule must be one-cycle or steps, not {self.schedule!r}.")
        if not isinstance(self.learning_rate, int | float) or self.learning_rate <= 0:
            raise PPEError(f"learning_rate must be a number above 0, not {self.learning_rate!r}.")

    def create_optimizer(self, network: nn.Module) -> torch.optim.Optimizer:
        """Return an optimizer of all the parameters of `network`."""
        if self.optimizer == "sgd":
            return torch.optim.SGD(
                network.parameters(),
                lr=self.learning_rate,
                momentum=0.9,
                weight_decay=self.weight_decay,
                nesterov=True,
                fused=True,
            )
        return torch.optim.AdamW(
            network.parameters(), lr=self.learning_rate, eps=self.epsilon, weight_decay=self.weight_decay, fused=True
        )

    def create_scheduler(self, optimizer: torch.optim.Optimizer, epochs: int, epoch_length: int) -> LambdaLR:
        """Create a scheduler to step after every batch. Each step gets the learning rate of its midpoint.

        Args:
            optimizer: the result of `create_optimizer`.
            epochs: the number of epochs.
            epoch_length: the number of steps in an epoch.

        Returns:
            The scheduler.

        Raises:
            PPEError: `epochs` is not an integer within the limit of a checkpoint's history.
        """
        if type(epochs) is not int or not 1 <= epochs <= MAX_EPOCH_COUNT:
            raise PPEError(f"epochs must be an integer from 1 to {MAX_EPOCH_COUNT}, not {epochs!r}.")
        step_count = max(1, epochs * epoch_length)
        return LambdaLR(
            optimizer, lambda step: self.compute_learning_rate((step + 0.5) / step_count) / self.learning_rate
        )

    def compute_learning_rate(self, progress: float) -> float:
        """Return the learning rate when the fraction `progress` of the steps is complete."""
        if self.schedule == "steps":
            decay_count = (progress >= 0.5) + (progress >= 0.75)
            return self.learning_rate * 0.1**decay_count
        if progress < _WARMUP_FRACTION:
            return self.learning_rate * progress / _WARMUP_FRACTION
        decay_progress = (progress - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION)
        return self.learning_rate * (1 + math.cos(math.pi * decay_progress)) / 2


def compute_batch_size(image_count: int) -> int:
    """Return the largest power of two from 8 to 256 that divides `image_count` images into at least 48 steps."""
    return next((size for size in (256, 128, 64, 32, 16) if image_count >= 48 * size), 8)
