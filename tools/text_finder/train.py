r"""Train the text detector on procedural backgrounds and synthetic text. No patient image is used.

    apt-get install fonts-dejavu fonts-liberation fonts-urw-base35 fonts-roboto-unhinted fonts-terminus \
        fonts-ocr-a fonts-ocr-b fonts-wqy-microhei
    WEIGHTS=monai_ppe/owner/images/text/weights.npz
    python tools/text_finder/train.py refinement $WEIGHTS --learning-rate 0.008 --min-reuse 5 --seconds 5000
    python tools/text_finder/train.py proposal $WEIGHTS --fine-tune --seconds 1700

The shipped refinement network had about 20,000 steps from random weights. The shipped proposal network is that of
release 0.4.3, which was trained in the same way on nearly horizontal text, fine-tuned by the last command for about
19,000 steps. Both used one CPU core.

Training is limited by time, so a rerun gives similar weights, not identical ones. New weights redact different pixels,
so raise PREPROCESSING_VERSION with them, and run benchmarks.redaction.coverage.
"""

import argparse
import importlib.util
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from lettering import BACKGROUND, IGNORE, MAX_HORIZONTAL_ANGLE, TEXT
from model import Network, create_proposal_network, create_refinement_network
from samples import ReplayBuffer, SyntheticDataset, augment_batch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader

FONT_PATTERNS = (
    *("DejaVuSans*.ttf", "DejaVuSerif.ttf", "Liberation*-Regular.ttf", "Liberation*-Bold.ttf"),
    *("Liberation*-Italic.ttf", "Nimbus*-Regular.otf", "Nimbus*-Bold.otf", "URWGothic-Book.otf", "C059-Roman.otf"),
    *("Roboto-Regular.ttf", "Roboto-Light.ttf", "RobotoCondensed-Regular.ttf", "Terminus*.ttf", "OCRA.ttf"),
    *("OCRB.otf", "wqy-microhei.ttc"),
)
_MAX_REUSE = 25
_WARMUP_STEPS = 100
_SAVE_INTERVAL = 500  # steps
_CALIBRATION_BATCH_SIZE = 256


def compute_detection_losses(logits: Tensor, labels: Tensor, positive_weight: float) -> Tensor:
    """Return each sample's cross-entropy plus that of its hardest negative: one false positive causes a redaction."""
    is_text = labels >= TEXT
    positive_sums = (functional.softplus(-logits) * is_text).sum(dim=(1, 2))
    negative_losses = functional.softplus(logits) * (labels == BACKGROUND)
    is_near_text = functional.max_pool2d((labels != BACKGROUND).float(), 3, stride=1, padding=1)
    hardest_negatives = (negative_losses * (1 - is_near_text)).amax(dim=(1, 2))
    # Text is weighted by the square root of its area, so that two small letters still contribute.
    text_fractions = is_text.float().mean(dim=(1, 2))
    positive_losses = 5 * positive_sums / labels[0].numel() / (text_fractions + 1e-4).sqrt()
    return positive_weight * positive_losses + 12 * negative_losses.mean(dim=(1, 2)) + hardest_negatives


def compute_proposal_losses(network: Network, planes: Tensor, labels: Tensor) -> Tensor:
    """The outputs are a logit for horizontal text, one for text at any angle, and cos and sin of twice its angle."""
    labels = functional.max_pool2d(labels.float(), 2)
    outputs = network(planes)
    is_text = labels >= TEXT
    angles = labels - TEXT
    is_rotated = (angles > MAX_HORIZONTAL_ANGLE) & (angles < 180 - MAX_HORIZONTAL_ANGLE)
    horizontal_losses = compute_detection_losses(outputs[:, 0], labels.masked_fill(is_rotated, IGNORE), 4)
    any_angle_losses = compute_detection_losses(outputs[:, 1], labels, 3)
    doubled_angles = torch.deg2rad(2 * angles)
    directions = torch.stack([doubled_angles.cos(), doubled_angles.sin()], dim=1)
    squared_errors = (outputs[:, 2:] - directions).square().sum(dim=1) * is_text
    direction_losses = squared_errors.sum(dim=(1, 2)) / is_text.sum(dim=(1, 2)).clamp(min=1)
    return (horizontal_losses + any_angle_losses) / 2 + direction_losses


def compute_refinement_losses(network: Network, planes: Tensor, labels: Tensor) -> Tensor:
    """The outputs are the logits of a cell's four quadrants."""
    logits = functional.pixel_shuffle(network(planes), 2)[:, 0]
    return compute_detection_losses(logits, labels, positive_weight=2)


def generate_batch_indices(
    dataset: SyntheticDataset, buffer: ReplayBuffer, options: argparse.Namespace
) -> Iterator[Tensor]:
    """Yield batches of indices into `buffer` indefinitely, and add new samples to it as they are generated."""
    loader = iter(DataLoader(dataset, batch_size=options.batch_size, num_workers=options.workers))
    with ThreadPoolExecutor(max_workers=1) as executor:
        next_batch = executor.submit(next, loader)
        while True:
            buffer.add_samples(*next_batch.result())
            next_batch = executor.submit(next, loader)
            for reuse_count in range(_MAX_REUSE):
                if reuse_count >= options.min_reuse and next_batch.done():
                    break
                yield buffer.sample_indices(options.batch_size)


class Muon(torch.optim.Optimizer):
    """Keller Jordan's optimizer, for convolutions: each update is the orthogonalized momentum."""

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__(weights, {"lr": 0.0})
        self.momenta = [torch.zeros_like(weight) for weight in weights]

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        for weight, momentum in zip(group["params"], self.momenta):
            momentum.lerp_(weight.grad, 0.08)
            update = weight.grad.lerp(momentum, 0.92).flatten(1)
            update = update / (update.norm() + 1e-7)
            for _ in range(5):
                gram = update @ update.T
                update = 3.4445 * update + (-4.775 * gram + 2.0315 * gram @ gram) @ update
            # Batch norm follows, so only a weight's direction matters. At a fixed norm, `lr` is an angle.
            weight.mul_(len(weight) ** 0.5 / weight.norm())
            weight.sub_(update.view_as(weight), alpha=group["lr"])


def initialize_network(dataset: SyntheticDataset, device: torch.device, options: argparse.Namespace) -> Network:
    network = create_proposal_network() if options.network == "proposal" else create_refinement_network()
    network.to(device, memory_format=torch.channels_last)
    if options.checkpoint and options.checkpoint.exists():
        network.load_state_dict(torch.load(options.checkpoint, map_location=device, weights_only=True))
    elif options.fine_tune:
        planes, _ = next(iter(DataLoader(dataset, batch_size=_CALIBRATION_BATCH_SIZE)))
        network.import_arrays(read_arrays(options.weights_path), planes.float().to(device))
    return network


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as arrays:
        return dict(arrays)


def create_optimizers(network: Network, learning_rate: float) -> dict[torch.optim.Optimizer, float]:
    """Return each optimizer with its peak learning rate."""
    parameters = dict(network.named_parameters())
    hidden_weights = {name: weight for name, weight in parameters.items() if "body" in name and weight.ndim == 4}
    other_parameters = [parameter for name, parameter in parameters.items() if name not in hidden_weights]
    return {
        Muon(list(hidden_weights.values())): learning_rate,
        torch.optim.AdamW(other_parameters, betas=(0.9, 0.98), fused=True): learning_rate / 2,
    }


def train_network(dataset: SyntheticDataset, options: argparse.Namespace) -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    network = initialize_network(dataset, device, options)
    compute_losses = compute_proposal_losses if options.network == "proposal" else compute_refinement_losses
    learning_rates = create_optimizers(network, options.learning_rate)
    buffer = ReplayBuffer(options.buffer_size, device)
    start_time = None
    for step, indices in enumerate(generate_batch_indices(dataset, buffer, options)):
        start_time = start_time or time.monotonic()
        progress = (time.monotonic() - start_time) / options.seconds
        if progress >= 1:
            break
        planes, labels = augment_batch(buffer.planes[indices], buffer.labels[indices], dataset.any_angle)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            losses = compute_losses(network, planes, labels)
        buffer.update_priorities(indices, losses)
        network.zero_grad()
        losses.mean().backward()
        for optimizer, learning_rate in learning_rates.items():
            optimizer.param_groups[0]["lr"] = learning_rate * min((step + 1) / _WARMUP_STEPS, 1 - progress)
            optimizer.step()
        if step % _SAVE_INTERVAL == 0:
            print(f"{progress:.0%}: step {step}, {buffer.added_count} samples, loss {losses.mean():.2f}", flush=True)
            save_network(network, options)
    save_network(network, options)


def save_network(network: Network, options: argparse.Namespace) -> None:
    """Replace this network's arrays in the weights file, and keep those of the other network."""
    np.savez(options.weights_path, **read_arrays(options.weights_path) | network.export_arrays())
    network.train()
    if options.checkpoint:
        torch.save(network.state_dict(), options.checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("network", choices=["proposal", "refinement"])
    parser.add_argument("weights_path", type=Path, help="an existing weights.npz, which is updated")
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"))
    parser.add_argument("--photographs", type=Path, help="by default, scikit-image's data directory")
    parser.add_argument("--fine-tune", action="store_true", help="start from the weights file, not from random weights")
    parser.add_argument("--checkpoint", type=Path, help="a file to resume from, if it exists, and to save to")
    parser.add_argument("--seconds", type=float, default=1800)
    parser.add_argument("--learning-rate", type=float, default=0.005)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--min-reuse", type=int, default=6, help="minimum steps for each batch of new samples")
    parser.add_argument("--buffer-size", type=int, default=60_000, help="samples in the replay buffer")
    parser.add_argument("--workers", type=int, default=max(0, os.cpu_count() - 2))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    fonts = sorted({path for pattern in FONT_PATTERNS for path in options.fonts.rglob(pattern)})
    if len(fonts) < len(FONT_PATTERNS):
        parser.error(f"{options.fonts} has only {len(fonts)} of the fonts; install the packages that --help names.")
    photograph_directory = options.photographs or Path(importlib.util.find_spec("skimage").origin).with_name("data")
    any_angle = options.network == "proposal"  # the refinement network gets crops that are rotated to horizontal
    train_network(SyntheticDataset(fonts, photograph_directory, any_angle, options.seed), options)


if __name__ == "__main__":
    main()
