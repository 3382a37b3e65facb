"""Check the GPU code and time it, on generated images and with no network: make gpu-check

It runs the GPU tests, trains each bundle briefly, scores each model on the GPU and on the CPU, and prints how
many images per second training processes. A failed test or a score mismatch fails the check; a slow ratio does not.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import click
import cv2
import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from monai.data import CacheDataset, DataLoader, MetaTensor
from monai.engines import SupervisedTrainer
from monai.transforms import Compose, Lambdad, LoadImaged, RandLambdad
from torchvision.transforms import v2

from benchmarks.common.workspace import Metrics, Workspace, get_config_paths, read_history
from monai_ppe import Cipher, RandBlockOrientd, load_model
from monai_ppe.core.manifest import Export, get_image_path
from monai_ppe.server.runtime import autocast, get_device
from monai_ppe.server.training.loss import BalancedLoss

IMAGE_SIZE = 224
DEVICE = get_device()
EPOCHS = 4  # the first warms up, and is not timed
STOCK_EPOCHS = 3
STOCK_WORKERS = min(8, os.process_cpu_count() or 1)
MAX_AUC_DIFFERENCE = 0.01  # between one model's scores on the GPU and on the CPU
MIN_AUC = 0.7  # the classes overlap, so no model reaches 1


@dataclass(frozen=True)
class Case:
    name: str
    bundle: str
    scheme: str
    channels: int = 1
    overlays: tuple[str, ...] = ()
    settings: dict[str, Any] = field(default_factory=dict)


CASES = {
    "tilenet": Case("TileNet", "tilenet", "tiles"),
    "efficientnet": Case("EfficientNetV2-B0", "efficientnet", "etc-gray", settings={"pretrained": False}),
    "convmixer": Case("ConvMixer-128/4", "convmixer", "block-scramble", channels=3),
    "qi": Case("ConvMixer-512/16, Qi's recipe", "convmixer", "block-scramble", 3, ("qi_cifar10", "qi_augmentation")),
}


def generate_images(directory: Path, count: int, channels: int) -> Path:
    """Write smooth images with added noise. One class has more noise on average."""

    def write_image(split: str, index: int) -> None:
        rng = np.random.default_rng([len(split), index])
        is_noisy = index % 2
        coarse = rng.normal(128, 30, (7, 7, channels)).astype(np.float32)
        image = cv2.resize(coarse, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_CUBIC)
        noise_std = 3 * 2 ** (2 * is_noisy + rng.normal(0, 0.7))
        image += noise_std * rng.standard_normal(image.shape, np.float32)
        path = directory / split / ("smooth", "grainy")[is_noisy] / f"{index}.bmp"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), image.clip(0, 255).astype(np.uint8))

    held_out = max(8, count // 16)
    with ThreadPoolExecutor() as threads:
        for split, size in (("training", count), ("validation", held_out), ("test", held_out)):
            list(threads.map(write_image, [split] * size, range(size)))
    return directory


def make_export(workspace: Workspace, case: Case, count: int) -> Path:
    source = workspace.directory / f"images-{case.channels}"
    if not source.exists():
        generate_images(source, count, case.channels)
    options = ["--classes", "smooth,grainy"]
    if case.scheme == "tiles":
        options.append("--public-data")
    return workspace.export_images(source, case.scheme, *options)


def start_bundle(
    bundle: str, configs: list[str], export: Path, output_directory: Path, **settings: object
) -> ConfigWorkflow:
    workflow = ConfigWorkflow(
        get_config_paths(bundle, configs),
        workflow_type=None,
        logging_file=False,
        dataset_dir=str(export),
        output_dir=str(output_directory),
        **settings,
    )
    workflow.initialize()
    return workflow


def evaluate_model(run_directory: Path, export: Path, device: str) -> Metrics:
    output_directory = run_directory / f"on-{device}"
    settings = {"checkpoint": str(run_directory / "model.pt"), "device": f"$torch.device('{device}')"}
    start_bundle("tilenet", ["evaluate"], export, output_directory, **settings).run()
    return json.loads((output_directory / "metrics.json").read_text())


def get_synchronized_time() -> float:
    """Return the time after all queued device work has finished."""
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def compute_bundle_throughput(run_directory: Path) -> float:
    return median(epoch["images"] / epoch["train_seconds"] for epoch in read_history(run_directory)[1:])


def measure_resident_throughput(workflow: ConfigWorkflow) -> float:
    """Time the bundle's network, loss and optimizer in a bare loop, on one batch that is already on the device."""
    trainer = workflow.parser.get_parsed_content("train#trainer")
    max_norm = workflow.parser.get_parsed_content("recipe").clip
    inputs, labels = trainer.prepare_batch(next(iter(trainer.data_loader)), DEVICE)
    network = trainer.network.train()
    parameters = list(network.parameters())
    steps = trainer.state.epoch_length
    rates = []
    for _ in range(EPOCHS - 1):
        start_time = get_synchronized_time()
        for _ in range(steps):
            trainer.optimizer.zero_grad()
            trainer.loss_function(network(inputs), labels).backward()
            if max_norm:
                torch.nn.utils.clip_grad_norm_(parameters, max_norm)
            trainer.optimizer.step()
        rates.append(steps * len(inputs) / (get_synchronized_time() - start_time))
    return median(rates)


def build_per_image_transforms(case: Case, cipher: Cipher) -> list[Callable[..., Any]]:
    """Return the bundle's augmentation per image. `CacheDataset` caches the steps before the first random one."""
    if case.bundle == "efficientnet":
        return [RandBlockOrientd("image", block_size=cipher.block_size)]
    if "qi_augmentation" not in case.overlays:
        return []
    crop = v2.RandomResizedCrop(IMAGE_SIZE, scale=(0.75, 1.0))
    augment = v2.Compose([crop, v2.RandomHorizontalFlip(), v2.RandAugment(magnitude=9), v2.RandomErasing(0.25)])

    def decrypt_image(image: MetaTensor) -> torch.Tensor:
        return cipher.unscramble(image.as_tensor().byte()[None])[0]

    def augment_and_encrypt(image: MetaTensor) -> torch.Tensor:
        return cipher.scramble(augment(image.as_tensor().byte())[None])[0]

    return [Lambdad("image", decrypt_image), RandLambdad("image", augment_and_encrypt)]


def measure_stock_throughput(
    workspace: Workspace, case: Case, export: Path, run_directory: Path, batch_size: int
) -> float:
    """Time the same network and batch size in stock MONAI, also with bfloat16, channels-last and a fused optimizer."""
    entries = Export(export).splits["training"]
    labels = torch.eye(2)[[entry.label for entry in entries]]
    items = [
        {"image": get_image_path(export, entry.id), "label": label} for entry, label in zip(entries, labels.numpy())
    ]
    load = LoadImaged("image", reader="PILReader", reverse_indexing=False, dtype=np.uint8, ensure_channel_first=True)
    transform = Compose([load, *build_per_image_transforms(case, Cipher(workspace.get_key(), case.scheme))])
    loader = DataLoader(
        CacheDataset(items, transform, num_workers=2, progress=False, copy_cache=False),
        batch_size=batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=STOCK_WORKERS,
        persistent_workers=True,
        pin_memory=DEVICE.type == "cuda",
        multiprocessing_context="fork",
    )

    network = load_model(run_directory / "model.pt").to(DEVICE).requires_grad_()
    if network.channels_last:
        network.to(memory_format=torch.channels_last)

    def run_forward_pass(images: torch.Tensor, network: torch.nn.Module) -> torch.Tensor:
        with autocast(DEVICE):
            return network(images.as_subclass(torch.Tensor)).float()

    trainer = SupervisedTrainer(
        device=DEVICE,
        max_epochs=STOCK_EPOCHS,
        train_data_loader=loader,
        network=network,
        optimizer=torch.optim.AdamW(network.parameters(), fused=True),
        loss_function=BalancedLoss(labels, multi_label=False).to(DEVICE),
        inferer=run_forward_pass,
        non_blocking=True,
        decollate=False,
    )
    epoch_ends = []
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: epoch_ends.append(get_synchronized_time()))
    trainer.run()
    return len(loader) * batch_size / median(np.diff(epoch_ends))


def check_case(workspace: Workspace, case: Case, export: Path) -> tuple[list[str], bool]:
    """Return a table row, and whether the AUCs pass."""
    run_directory = Path(tempfile.mkdtemp(dir=workspace.directory))
    workflow = start_bundle(
        case.bundle, ["train", *case.overlays], export, run_directory, epochs=EPOCHS, **case.settings
    )
    workflow.run()
    batch_size = workflow.parser.get_parsed_content("train#dataloader").batch_size
    throughput = compute_bundle_throughput(run_directory)
    resident = measure_resident_throughput(workflow)
    stock = measure_stock_throughput(workspace, case, export, run_directory, batch_size)

    on_gpu = evaluate_model(run_directory, export, DEVICE.type)["auc"]
    on_cpu = evaluate_model(run_directory, export, "cpu")["auc"]
    is_valid = on_gpu >= MIN_AUC and abs(on_gpu - on_cpu) <= MAX_AUC_DIFFERENCE
    rates = [f"{throughput:,.0f}", f"{throughput / resident:.0%}", f"{throughput / stock:.1f}"]
    return [case.name, str(batch_size), *rates, f"{on_gpu:.3f}", f"{on_cpu:.3f}"], is_valid


def start_tests() -> subprocess.Popen[bytes]:
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-warnings",
        "-n",
        str(STOCK_WORKERS),
        "tests/end_to_end/test_gpu.py",
    ]
    return subprocess.Popen(command, cwd=Path(__file__).parents[2])


@click.command(help=__doc__)
@click.option("--images", default=4096, show_default=True, help="The number of training images.")
@click.option("--only", type=click.Choice(list(CASES)), multiple=True, help="Time only this case, and skip the tests.")
def main(images: int, only: tuple[str, ...]) -> None:
    if DEVICE.type != "cuda":
        raise click.ClickException("torch finds no CUDA GPU here, so nothing was checked.")
    start_time = time.perf_counter()
    cases = [CASES[name] for name in only or CASES]
    failures = []
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        workspace = Workspace(Path(directory), Path(directory))
        os.environ["MONAI_PPE_PUBLIC_KEY_FILE"] = str(workspace.get_key())
        tests = None if only else start_tests()
        exports = [make_export(workspace, case, images) for case in cases]
        if tests and tests.wait():  # timing starts after the tests finish
            failures.append("A GPU test failed.")

        for case, export in zip(cases, exports):
            with redirect_stdout(sys.stderr):
                row, is_valid = check_case(workspace, case, export)
            click.echo(", ".join(row), err=True)
            rows.append(row)
            if not is_valid:
                failures.append(f"{case.name} has an AUC below {MIN_AUC}, or a different AUC on the CPU.")
        ratios = ["Of a resident batch (target 90%)", "Times stock MONAI (target 3)"]
        workspace.write_table(
            "gpu-check", ["Network", "Batch", "Images a second", *ratios, "AUC, GPU", "AUC, CPU"], rows
        )

    if failures:
        raise click.ClickException(" ".join(failures))
    click.echo(f"The check passed in {time.perf_counter() - start_time:.0f} s.")


if __name__ == "__main__":
    main()
