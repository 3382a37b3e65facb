"""The training loop that the learned attacks share."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from monai_ppe.core.progress import track_progress


def train_network(
    network: nn.Module,
    compute_loss: Callable[[], torch.Tensor],
    step_count: int,
    learning_rate: float,
    description: str,
) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, total_steps=step_count + 10, pct_start=0.2)
    for _ in track_progress(range(step_count), description, unit="steps"):
        optimizer.zero_grad()
        compute_loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    network.eval().requires_grad_(False)


def to_unit_tensor(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(images)) / 255


def to_uint8_images(images: torch.Tensor) -> np.ndarray:
    return (images.detach().clamp(0, 1) * 255).round().byte().numpy()
