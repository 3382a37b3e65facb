"""Platt scaling (one temperature, and an offset for each class) and ensemble weights, both fitted on validation."""

from typing import NamedTuple

import torch

from monai_ppe.server.training.loss import BalancedLoss

_PER_CLASS_WEIGHT_DEVIATION = 0.6  # the prior deviation of a finding's log weights from the shared ones


class Calibration(NamedTuple):
    """Calibrated logits are `logits / temperature + offsets`, and `loss` is their regularized loss."""

    loss: float
    temperature: float
    offsets: torch.Tensor


@torch.enable_grad()
def fit_calibration(logits: torch.Tensor, labels: torch.Tensor, loss: BalancedLoss) -> Calibration:
    """Fit a temperature and offsets. An overconfident model has a high raw loss, so compare models by this one.

    A normal prior shrinks the fit towards the identity when there are few images, and fixes an absent class's offset.

    Args:
        logits: (N, classes).
        labels: (N, classes), with a 0 or 1 for each class.
        loss: the loss to minimize.

    Returns:
        The calibration and its loss.
    """
    prevalence = labels.mean(0)
    minority_fraction = torch.minimum(prevalence, 1 - prevalence)
    offset_scale = (len(prevalence) * minority_fraction).sqrt()
    log_inverse_temperature = torch.zeros((), requires_grad=True)
    unit_offsets = torch.zeros(len(prevalence), requires_grad=True)
    optimizer = torch.optim.LBFGS([log_inverse_temperature, unit_offsets], max_iter=30, line_search_fn="strong_wolfe")

    def compute_objective() -> torch.Tensor:
        optimizer.zero_grad()
        calibrated = logits * log_inverse_temperature.clamp(-20, 20).exp() + unit_offsets * offset_scale
        prior = (log_inverse_temperature.square() + unit_offsets.square().sum()) / (2 * len(labels))
        total = loss(calibrated, labels) + prior
        total.backward()
        return total.detach()

    optimizer.step(compute_objective)
    return Calibration(
        loss=compute_objective().item(),
        temperature=(-log_inverse_temperature).exp().item(),
        offsets=unit_offsets.detach() * offset_scale,
    )


@torch.enable_grad()
def fit_ensemble_weights(
    ensemble_weights: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor, loss: BalancedLoss
) -> None:
    """Fit ensemble weights that sum to 1. With few images, a prior keeps them nearly equal.

    Args:
        ensemble_weights: the output, modified in place. If its shape is (members, classes) and the task is
            multi-label, each finding gets its own weights.
        logits: (members, N, classes).
        labels: (N, classes), with a 0 or 1 for each class.
        loss: the loss to minimize.
    """
    member_count, _, class_count = logits.shape
    deviation = _PER_CLASS_WEIGHT_DEVIATION if loss.multi_label and ensemble_weights.ndim == 2 else 0.0
    shared_log_weights = torch.zeros(member_count, 1, requires_grad=True)
    class_log_weights = torch.zeros(member_count, class_count, requires_grad=True)
    offsets = torch.zeros(class_count, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [shared_log_weights, class_log_weights, offsets], max_iter=15, line_search_fn="strong_wolfe"
    )
    term_count = len(labels) * (class_count if deviation else 1)  # in the loss's mean

    def compute_objective() -> torch.Tensor:
        optimizer.zero_grad()
        weights = (shared_log_weights + deviation * class_log_weights).clamp(-20, 20).exp()
        combined = (logits * weights[:, None]).mean(0) + offsets
        prior = (shared_log_weights.square().sum() + class_log_weights.square().sum() + offsets.square().sum()) / (
            2 * term_count
        )
        total = loss(combined, labels) + prior
        total.backward()
        return total.detach()

    optimizer.step(compute_objective)
    class_weights = (shared_log_weights + deviation * class_log_weights).detach().softmax(0)
    ensemble_weights.copy_(class_weights if ensemble_weights.ndim == 2 else class_weights[:, 0])
