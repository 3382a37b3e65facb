"""Plaintext baselines: python -m benchmarks.accuracy.references DATASET DATA WORK [--thumbnail PX]...

A pretrained EfficientNetV2-B0 trains on the plaintext images, or on thumbnails of them, with augmentation and early
stopping. It shares no training code with the bundles. On a CPU, a seed takes from minutes to hours; a smaller --side is
faster. An interrupted run resumes, and a higher --most-epochs continues a finished one.
"""

import copy
import json
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import timm
import torch
from torch.nn import functional as F

from benchmarks.common.workspace import DATASET_OPTIONS, Metrics, Workspace, format_metric, pass_workspace
from monai_ppe.core.files import atomic_write
from monai_ppe.core.manifest import Export
from monai_ppe.core.metrics import compute_metrics
from monai_ppe.server.runtime import get_autocast_dtype

MODEL = "tf_efficientnetv2_b0.in1k"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
HAS_BFLOAT16 = get_autocast_dtype(DEVICE) == torch.bfloat16

LEARNING_RATE = 0.001  # halved after each epoch without improvement
WARM_UP_STEPS = 30
PATIENCE = 4  # early stopping: epochs without improvement
MIN_RELATIVE_IMPROVEMENT = 0.005  # of the validation loss
AVERAGED_EPOCHS = 1.5  # the time constant of the weights' exponential moving average
STEPS_BEFORE_CAPTURE = 3
PROGRESS_ATTRIBUTES = ("peak_rate", "steps_done", "epochs", "best_epoch", "best_loss", "best_weights")  # in checkpoints


@dataclass(frozen=True)
class Split:
    images: torch.Tensor  # uint8 NCHW
    labels: torch.Tensor  # 0 or 1, (count, classes)


@dataclass(frozen=True)
class Task:
    training: Split
    validation: Split
    test: Split
    classes: list[str]
    multi_label: bool
    allows_flip: bool
    input_size: int  # images are resized to this

    @property
    def batch_size(self) -> int:
        count = len(self.training.labels)
        return 256 if count > 20_000 else min(64, count)


def read_split(export: Export, name: str) -> Split:
    entries = export.splits[name]
    with ThreadPoolExecutor(4) as threads:
        images = np.stack(list(threads.map(export.read, (entry.id for entry in entries))))
    labels = torch.tensor([entry.label for entry in entries])
    if not export.manifest.multi_label:
        labels = F.one_hot(labels, len(export.manifest.classes))
    return Split(torch.from_numpy(images).to(DEVICE), labels.float().to(DEVICE))


def downsample_split(split: Split, size: int) -> Split:
    small = F.adaptive_avg_pool2d(split.images.float(), size)
    return Split(small.round().byte(), split.labels)


def make_task(dataset: str, export: Export, splits: list[Split], thumbnail: int, size: int | None) -> Task:
    input_size = 128 if dataset == "cifar10" else 224
    if thumbnail:
        splits = [downsample_split(split, thumbnail) for split in splits]
        input_size = 112
    return Task(
        *splits,
        classes=export.manifest.classes,
        multi_label=export.manifest.multi_label,
        allows_flip=dataset != "findings",  # one implanted finding is "left, not right"
        input_size=size or input_size,
    )


def normalize_and_resize(images: torch.Tensor, size: int) -> torch.Tensor:
    """Map uint8 values to about [-2, 2], and resize to `size`."""
    values = (images.float() - 115) / 58
    if values.shape[-1] == size:
        return values
    return F.interpolate(values, size=size, mode="bicubic")


def augment_batch(images: torch.Tensor, random_values: torch.Tensor, allows_flip: bool) -> torch.Tensor:
    """Flip, rotate, scale, translate and jitter intensity. `random_values` has 8 values in [-1, 1] per image."""
    flip, rotation, zoom, shift_x, shift_y, contrast, brightness, warp = random_values.T
    flip = flip.sign() if allows_flip else 1

    # Resampling blurs, so a quarter of the images are only flipped, and stay sharp.
    warped = (warp > -0.5).float()
    angle = warped * rotation * math.radians(10)
    scale = 1 + warped * (0.12 * zoom - 0.04)
    cos = scale * angle.cos()
    sin = scale * angle.sin()
    entries = [cos * flip, -sin, warped * shift_x / 8, sin * flip, cos, warped * shift_y / 8]
    matrix = torch.stack(entries, 1).view(-1, 2, 3)

    size = images.shape[-1]
    pixel_centers = (2 * torch.arange(size, device=images.device) + 1) / size - 1
    columns = pixel_centers.view(1, 1, size, 1) * matrix[:, None, None, :, 0]
    rows = pixel_centers.view(1, size, 1, 1) * matrix[:, None, None, :, 1]
    grid = columns + rows + matrix[:, None, None, :, 2]
    images = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return images * (1 + 0.2 * contrast.view(-1, 1, 1, 1)) + 0.2 * brightness.view(-1, 1, 1, 1)


class SeedTrainer:
    """Trains one seed. On a GPU its step is a CUDA graph on its own stream, so that seeds run concurrently."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task = task
        self.generator = torch.Generator(DEVICE).manual_seed(seed)
        count, channels = task.training.images.shape[:2]
        self.steps_per_epoch = count // task.batch_size

        network = timm.create_model(MODEL, pretrained=True, num_classes=len(task.classes), in_chans=channels)
        for parameter in network.get_classifier().parameters():
            torch.nn.init.zeros_(parameter)
        self.network = network.to(DEVICE, memory_format=torch.channels_last)
        self.average = copy.deepcopy(self.network).eval()
        self.class_weights = 1 / (len(task.classes) * task.training.labels.mean(0))

        # A CUDA graph replays on fixed memory, so every value that changes between steps is a tensor.
        self.peak_rate = torch.tensor(LEARNING_RATE, device=DEVICE)
        self.learning_rate = torch.zeros((), device=DEVICE)
        self.steps_done = torch.zeros(1, dtype=torch.long, device=DEVICE)
        self.batches = torch.zeros(self.steps_per_epoch, task.batch_size, dtype=torch.long, device=DEVICE)
        self.random_values = torch.zeros(count, 8, device=DEVICE)
        is_cuda = DEVICE.type == "cuda"
        self.optimizer = torch.optim.AdamW(
            self.network.parameters(), self.learning_rate, weight_decay=0.05, fused=True, capturable=is_cuda
        )
        self.stream = torch.cuda.Stream() if is_cuda else None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.launched_step_count = 0

        self.epochs = 0
        self.best_epoch = 0
        self.best_loss = math.inf
        self.best_weights: dict[str, torch.Tensor] = {}

    @property
    def is_finished(self) -> bool:
        return self.epochs - self.best_epoch >= PATIENCE

    def state_dict(self) -> dict[str, Any]:
        return {
            "network": self.network.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "random": self.generator.get_state(),
            **{name: getattr(self, name) for name in PROGRESS_ATTRIBUTES},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Call this before the first step, so that a graph is recorded on the restored tensors."""
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        self.optimizer.load_state_dict(state["optimizer"])
        self.optimizer.param_groups[0]["lr"] = self.learning_rate
        self.generator.set_state(state["random"].cpu())
        for name in PROGRESS_ATTRIBUTES:
            setattr(self, name, state[name])

    def shuffle_batches(self) -> None:
        order = torch.randperm(len(self.random_values), device=DEVICE, generator=self.generator)
        self.batches.copy_(order[: self.batches.numel()].view_as(self.batches))
        self.random_values.uniform_(-1, 1, generator=self.generator)

    def run_step(self) -> None:
        if self.stream is None:
            self._compute_step()
            return
        if self.launched_step_count == STEPS_BEFORE_CAPTURE:
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph, stream=self.stream):
                self._compute_step()
        with torch.cuda.stream(self.stream):
            if self.graph:
                self.graph.replay()
            else:
                self._compute_step()
        self.launched_step_count += 1

    def _compute_step(self) -> None:
        task = self.task
        batch_indices = self.batches.index_select(0, self.steps_done % self.steps_per_epoch)[0]
        images = normalize_and_resize(task.training.images[batch_indices], task.input_size)
        images = augment_batch(images, self.random_values[batch_indices], task.allows_flip)
        self.compute_loss(self.forward(self.network, images), task.training.labels[batch_indices]).backward()

        self.steps_done += 1
        self.learning_rate.copy_(self.peak_rate * (self.steps_done[0] / WARM_UP_STEPS).clamp(max=1))
        self.optimizer.step()
        self.optimizer.zero_grad()

        averaged = [value for value in self.average.state_dict().values() if value.is_floating_point()]
        current = [value for value in self.network.state_dict().values() if value.is_floating_point()]
        torch._foreach_lerp_(averaged, current, 1 / (AVERAGED_EPOCHS * self.steps_per_epoch))

    @staticmethod
    def forward(network: torch.nn.Module, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=HAS_BFLOAT16, cache_enabled=False):
            return network(images.contiguous(memory_format=torch.channels_last)).float()

    def compute_loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        if self.task.multi_label:
            return F.binary_cross_entropy_with_logits(logits, labels)
        return -(logits.log_softmax(1) * labels * self.class_weights).sum(1).mean()

    @torch.no_grad()
    def compute_logits(self, split: Split) -> torch.Tensor:
        batches = split.images.split(500 if DEVICE.type == "cuda" else 32)
        return torch.cat(
            [self.forward(self.average, normalize_and_resize(batch, self.task.input_size)) for batch in batches]
        )

    def validate_epoch(self) -> None:
        """Use the loss at the best temperature, so that overconfidence alone does not trigger early stopping."""
        validation = self.task.validation
        logits = self.compute_logits(validation)
        losses = [self.compute_loss(logits * factor, validation.labels) for factor in np.geomspace(0.25, 2, 10)]
        loss = torch.stack(losses).min().item()
        self.epochs += 1
        if loss < self.best_loss * (1 - MIN_RELATIVE_IMPROVEMENT):
            self.best_loss = loss
            self.best_epoch = self.epochs
            self.best_weights = copy.deepcopy(self.average.state_dict())
        else:
            self.peak_rate /= 2

    def compute_test_metrics(self) -> Metrics:
        task = self.task
        self.average.load_state_dict(self.best_weights)
        logits = self.compute_logits(task.test).double()
        probability = logits.sigmoid() if task.multi_label else logits.softmax(1)
        truth = task.test.labels.cpu().numpy()
        scores = compute_metrics(truth, probability.cpu().numpy(), task.classes, multi_label=task.multi_label)
        saved = {name: scores[name] for name in ("accuracy", "auc", "intervals", "per_class")}
        return saved | {"epochs": self.epochs, "best_epoch": self.best_epoch, "validation_loss": self.best_loss}


def wait_for_device() -> None:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()


def train_seeds(task: Task, seeds: int, max_epochs: int, directory: Path) -> list[Metrics]:
    """Save each seed's state to `directory` after each epoch, and resume from it."""
    directory.mkdir(parents=True, exist_ok=True)
    trainers = [SeedTrainer(task, seed) for seed in range(seeds)]
    paths = {trainer: directory / f"seed-{seed}.pt" for seed, trainer in enumerate(trainers)}
    for trainer, path in paths.items():
        if path.exists():
            trainer.load_state_dict(torch.load(path, map_location=DEVICE, weights_only=True))

    while active := [trainer for trainer in trainers if not trainer.is_finished and trainer.epochs < max_epochs]:
        for trainer in active:
            trainer.shuffle_batches()
        wait_for_device()
        for _ in range(trainers[0].steps_per_epoch):
            for trainer in active:
                trainer.run_step()
        wait_for_device()
        for trainer in active:
            trainer.validate_epoch()
            with atomic_write(paths[trainer], "wb") as file:
                torch.save(trainer.state_dict(), file)
            click.echo(f"Epoch {trainer.epochs}: the lowest validation loss is {trainer.best_loss:.4f}.", err=True)
    return [trainer.compute_test_metrics() for trainer in trainers]


def get_result_path(workspace: Workspace, dataset: str, thumbnail: int) -> Path:
    name = f"{dataset}-{thumbnail}px" if thumbnail else f"{dataset}-plain"
    return workspace.directory / "references" / f"{name}.json"


@click.command(help=__doc__)
@click.argument("dataset", type=click.Choice(list(DATASET_OPTIONS)))
@click.option("--thumbnail", "thumbnails", type=int, multiple=True, help="A size in px; 0 is the full image.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--most-epochs", "max_epochs", default=60, show_default=True)
@click.option("--side", "size", type=int, help="The input size. Default: 224; 128 for cifar10; 112 for thumbnails.")
@pass_workspace
def main(
    workspace: Workspace, dataset: str, thumbnails: tuple[int, ...], seeds: int, max_epochs: int, size: int | None
) -> None:
    export = Export(workspace.export_dataset(dataset, "plain"))
    splits = [read_split(export, name) for name in ("training", "validation", "test")]
    rows = []
    for thumbnail in thumbnails or (0,):
        path = get_result_path(workspace, dataset, thumbnail)
        task = make_task(dataset, export, splits, thumbnail, size)
        scores = train_seeds(task, seeds, max_epochs, path.with_name(f"{path.stem}-at-{task.input_size}"))
        path.write_text(json.dumps(scores))
        images = f"Thumbnails of {thumbnail} px" if thumbnail else "Plain"
        epochs = ", ".join(str(seed_scores["epochs"]) for seed_scores in scores)
        rows.append([images, format_metric(scores, interval=True), format_metric(scores, "auc", interval=True), epochs])
    workspace.write_table(f"references-{dataset}", ["Images", "Accuracy, %", "AUC", "Epochs"], rows)


if __name__ == "__main__":
    main()
