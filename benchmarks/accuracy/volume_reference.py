"""The reference for volumes: a plain MONAI 3-D ResNet, trained on plaintext."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from monai.networks.nets import resnet10
from torch.nn import functional as F

from monai_ppe.server.training.loss import BalancedLoss
from monai_ppe.server.training.training_config import TrainingConfig

_BATCH_SIZE = 16
_MAX_SHIFT = 2  # px
_WIDEN_FACTOR = 0.125
_TRAINING_CONFIG = TrainingConfig(learning_rate=0.002)
_FLIPPED_AXES = ((), (2,), (3,), (4,), (2, 3), (2, 4), (3, 4), (2, 3, 4))


class LabeledVolumes(NamedTuple):
    volumes: torch.Tensor  # uint8 (N, 1, H, W, D)
    labels: torch.Tensor  # class indices


class ResNetSettings(NamedTuple):
    crop_fraction: float  # of each axis, around the center
    stride: int  # of the first convolution
    epoch_count: int


def train_resnet(
    training: LabeledVolumes, settings: ResNetSettings, seed: int
) -> Callable[[torch.Tensor], torch.Tensor]:
    """Train with the bundles' loss and schedule. Return a function from volumes to their mean logits over all flips."""
    torch.manual_seed(seed)
    network = resnet10(
        n_input_channels=1,
        num_classes=2,
        widen_factor=_WIDEN_FACTOR,
        conv1_t_size=2 * settings.stride + 1,
        conv1_t_stride=settings.stride,
    )
    network.to(memory_format=torch.channels_last_3d)  # twice as fast on a CPU
    deviation, mean = torch.std_mean(training.volumes.float())
    margins = [round(size * (1 - settings.crop_fraction) / 2) for size in training.volumes.shape[2:]]
    crop = [slice(margin, -margin or None) for margin in margins]

    def compute_logits(volumes: torch.Tensor) -> torch.Tensor:
        return network((volumes[..., *crop] - mean) / deviation)

    @torch.no_grad()
    def predict_logits(volumes: torch.Tensor) -> torch.Tensor:
        return torch.stack([compute_logits(volumes.flip(axes)) for axes in _FLIPPED_AXES]).mean(0)

    labels = F.one_hot(training.labels).float()
    loss = BalancedLoss(labels, multi_label=False)
    step_count = len(labels) // _BATCH_SIZE
    optimizer = _TRAINING_CONFIG.create_optimizer(network)
    scheduler = _TRAINING_CONFIG.create_scheduler(optimizer, settings.epoch_count, step_count)
    for _ in range(settings.epoch_count):
        for indices in torch.randperm(len(labels)).split(_BATCH_SIZE)[:step_count]:
            volumes = torch.stack([_augment_volume(volume) for volume in training.volumes[indices]])
            optimizer.zero_grad()
            loss(compute_logits(volumes), labels[indices]).backward()
            optimizer.step()
            scheduler.step()
    network.eval()
    return predict_logits


def _augment_volume(volume: torch.Tensor) -> torch.Tensor:
    """Flip each axis with probability 1/2, and translate within the slices."""
    flipped = volume.flip([axis for axis in (1, 2, 3) if torch.rand(()) < 0.5])
    return flipped.roll(torch.randint(-_MAX_SHIFT, _MAX_SHIFT + 1, (2,)).tolist(), (1, 2))
