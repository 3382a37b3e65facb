"""Training samples: generation, a prioritized replay buffer, and augmentation."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from lettering import TEXT, draw_text
from scenes import SCENE_SIZE, blur_image, generate_scene, sample_log_uniform
from torch import Tensor
from torch.utils.data import IterableDataset, get_worker_info

SAMPLE_SIZE = SCENE_SIZE // 2
_CROP_SIZE = 104
_LABEL_STRIDE = 4  # pixels
_MIN_PRIORITY = 0.4
_MAX_PRIORITY = 1.5
_FLIP_PROBABILITY = 0.2  # for each axis


class SyntheticDataset(IterableDataset):
    """Infinite (planes, labels) pairs: each pixel's maximum and minimum channel, and a label for 4 x 4 pixels."""

    def __init__(self, fonts: list[Path], photograph_directory: Path, any_angle: bool, seed: int) -> None:
        self.fonts = fonts
        self.photograph_directory = photograph_directory
        self.any_angle = any_angle
        self.seed = seed

    def __iter__(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        cv2.setNumThreads(0)
        worker = get_worker_info()
        rng = np.random.default_rng([self.seed, worker.id if worker else 0])
        while True:
            scene = generate_scene(rng, self.photograph_directory, self.any_angle)
            for top in (0, SAMPLE_SIZE):
                for left in (0, SAMPLE_SIZE):
                    yield self.generate_sample(rng, scene[top : top + SAMPLE_SIZE, left : left + SAMPLE_SIZE])

    def generate_sample(self, rng: np.random.Generator, background: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image = background.astype(np.float32)
        labels = np.zeros(image.shape[:2], np.uint8)
        for _ in range(rng.choice([0, 0, 1, 2, 3])):
            draw_text(rng, image, labels, self.fonts, self.any_angle)
        red, green, blue = cv2.split(degrade_image(rng, image))
        planes = np.stack([cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)])
        label_size = SAMPLE_SIZE // _LABEL_STRIDE
        blocks = labels.reshape(label_size, _LABEL_STRIDE, label_size, _LABEL_STRIDE)
        return planes, blocks.max(axis=(1, 3))


def degrade_image(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Apply what can follow the burning in of text: sharpening, noise and JPEG compression."""
    if rng.random() < 0.15:
        image = image + (image - blur_image(image, 1.2)) * rng.uniform(0.3, 1.2)
    if rng.random() < 0.5:
        image = image + rng.standard_normal((*image.shape[:2], 1), np.float32) * sample_log_uniform(rng, 0.5, 5)
    degraded = (image + 0.5).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.4:
        _, encoded = cv2.imencode(".jpg", degraded, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))])
        degraded = cv2.imdecode(encoded, cv2.IMREAD_COLOR)
    return degraded


class ReplayBuffer:
    """Generating a sample is slower than training on it, so samples are reused, more often if their loss is high."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        label_size = SAMPLE_SIZE // _LABEL_STRIDE
        self.planes = torch.empty((capacity, 2, SAMPLE_SIZE, SAMPLE_SIZE), dtype=torch.uint8, device=device)
        self.labels = torch.empty((capacity, label_size, label_size), dtype=torch.uint8, device=device)
        self.priorities = torch.zeros(capacity, device=device)
        self.added_count = 0

    def add_samples(self, planes: Tensor, labels: Tensor) -> None:
        device = self.planes.device
        indices = torch.arange(self.added_count, self.added_count + len(planes), device=device) % len(self.planes)
        self.planes[indices] = planes.to(device)
        self.labels[indices] = labels.to(device)
        self.priorities[indices] = _MAX_PRIORITY
        self.added_count += len(planes)

    def sample_indices(self, count: int) -> Tensor:
        return torch.multinomial(self.priorities, count, replacement=True)

    def update_priorities(self, indices: Tensor, losses: Tensor) -> None:
        self.priorities[indices] = losses.detach().clamp(_MIN_PRIORITY, _MAX_PRIORITY)


def augment_batch(planes: Tensor, labels: Tensor, any_angle: bool) -> tuple[Tensor, Tensor]:
    """Crop the batch, and randomly invert each sample and rescale its contrast. With `any_angle`, also flip it."""
    label_size = _CROP_SIZE // _LABEL_STRIDE
    top, left = torch.randint(labels.shape[-1] - label_size + 1, (2,)).tolist()
    labels = labels[:, top : top + label_size, left : left + label_size].long()
    planes = planes[..., _LABEL_STRIDE * top :, _LABEL_STRIDE * left :][..., :_CROP_SIZE, :_CROP_SIZE].clone()
    if any_angle:
        _flip_in_place(planes, labels)
    is_inverted = torch.rand(len(planes), device=planes.device) < 0.4
    planes[is_inverted] = 255 - planes[is_inverted].flip(1)
    gains = 0.85 + 0.3 * torch.rand(len(planes), 1, 1, 1, device=planes.device)
    return planes.float().sub_(128).mul_(gains).add_(128).round_(), labels


def _flip_in_place(planes: Tensor, labels: Tensor) -> None:
    """Randomly flip each sample about the vertical, horizontal and diagonal axis, and reflect its angle labels."""
    flips = ((90, lambda batch: batch.flip(-1)), (0, lambda batch: batch.flip(-2)), (45, lambda batch: batch.mT))
    for axis_angle, flip in flips:
        is_flipped = torch.rand(len(planes), device=planes.device) < _FLIP_PROBABILITY
        planes[is_flipped] = flip(planes[is_flipped])
        flipped_labels = flip(labels[is_flipped])
        reflected_angles = (2 * axis_angle - (flipped_labels - TEXT)) % 180
        labels[is_flipped] = torch.where(flipped_labels >= TEXT, TEXT + reflected_angles, flipped_labels)
