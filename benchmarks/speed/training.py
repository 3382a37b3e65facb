"""The training jobs. `gpu_check.py` measures the ratios that need a GPU."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from monai.engines import SupervisedTrainer

from benchmarks.common.workspace import Workspace, build_bundle_command
from benchmarks.speed.inputs import Timing
from monai_ppe.workflows.assets import get_asset_directory

TARGET_ACCURACY = 0.97  # validation accuracy
WARM_UP_STEPS = 3
EPOCH_COUNT = 6


class Job(NamedTuple):
    network: str
    bundle: str
    scheme: str
    steps: int
    settings: dict[str, object]


class StepTime(NamedTuple):
    milliseconds: float
    fetch_fraction: float


JOBS = (
    Job("ZoneNet", "tilenet", "tiles", 100, {}),
    Job("EfficientNetV2-B0", "efficientnet", "etc-gray", 12, {"pretrained": False}),
    Job("ConvMixer", "convmixer", "block-scramble", 60, {}),
)


def time_training_steps(workspace: Workspace) -> Iterator[Timing]:
    """Time one step of each bundle's trainer. Plaintext gets no augmentation, which is the strictest comparison."""
    plain_export = workspace.export_dataset("covid-cxr", "plain")
    for job in JOBS:
        export = workspace.export_dataset("covid-cxr", job.scheme)
        cipher = measure_step_time(workspace, job, export)
        plain = measure_step_time(workspace, job, plain_export, augmentation="none")
        streamed = measure_step_time(workspace, job, export, cache_gb=0)
        yield Timing(
            f"{job.network} under `{job.scheme}`, ms a step ({cipher.fetch_fraction:.0%} fetching)",
            "Plain images",
            cipher.milliseconds,
            plain.milliseconds,
        )
        yield Timing(
            f"The same, streamed from disk ({streamed.fetch_fraction:.0%} fetching)",
            "From memory",
            streamed.milliseconds,
            cipher.milliseconds,
        )


def measure_step_time(workspace: Workspace, job: Job, export: Path, **overrides: object) -> StepTime:
    """Return the median time of a 32-image step, from the batch request to the end of the last handler."""
    trainer = build_trainer(workspace, job, export, {"batch_size": 32, **overrides})
    start_times: list[float] = []
    fetch_end_times: list[float] = []
    end_times: list[float] = []
    trainer.add_event_handler(Events.GET_BATCH_STARTED, lambda: start_times.append(time.perf_counter()))
    trainer.add_event_handler(Events.GET_BATCH_COMPLETED, lambda: fetch_end_times.append(time.perf_counter()))
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: end_times.append(time.perf_counter()))
    last_step = Events.ITERATION_COMPLETED(once=WARM_UP_STEPS + job.steps)
    trainer.add_event_handler(last_step, lambda: trainer.terminate(skip_completed=True))
    trainer.run()
    step_times = np.subtract(end_times, start_times)[WARM_UP_STEPS:]
    fetch_times = np.subtract(fetch_end_times, start_times)[WARM_UP_STEPS:]
    return StepTime(1000 * np.median(step_times), fetch_times.sum() / step_times.sum())


def time_training_epochs(workspace: Workspace) -> Iterator[Timing]:
    """Time ZoneNet's epochs on a split that exceeds `cache_gb`. Its file may stay in the page cache."""
    export = workspace.export_dataset("covid-cxr", "tiles", "--zones", 1)
    measure_step_time(workspace, JOBS[0], export, cache_gb=0, cache_dir=False, workers=0, batch_size=2)  # a warm-up
    in_memory = measure_epoch_times(workspace, export)
    on_disk = measure_epoch_times(workspace, export, cache_gb=0)
    yield Timing("ZoneNet's first epoch with the disk cache, s", "From memory", on_disk[0], in_memory[0])
    yield Timing("A later epoch, s", "From memory", on_disk[1:].mean(), in_memory[1:].mean())


def measure_epoch_times(workspace: Workspace, export: Path, **overrides: object) -> np.ndarray:
    """Return each epoch's seconds, with validation. The first includes loading the config and filling the caches."""
    times = [time.perf_counter()]
    trainer = build_trainer(workspace, JOBS[0], export, overrides)
    trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: times.append(time.perf_counter()))
    trainer.add_event_handler(Events.EPOCH_COMPLETED(once=EPOCH_COUNT), lambda: trainer.terminate(skip_completed=True))
    trainer.run()
    return np.diff(times)


def build_trainer(workspace: Workspace, job: Job, export: Path, overrides: dict[str, object]) -> SupervisedTrainer:
    run_directory = workspace.directory / "runs/step-time"
    shutil.rmtree(run_directory, ignore_errors=True)
    config = get_asset_directory("bundles") / f"{job.bundle}_classification/configs/train.yaml"
    settings = {
        "dataset_dir": str(export),
        "output_dir": str(run_directory),
        **job.settings,
        **overrides,
    }
    workflow = ConfigWorkflow(str(config), **settings)
    workflow.initialize()
    return workflow.trainer


def time_training_to_target(workspace: Workspace) -> Iterator[Timing]:
    """Time each bundle with its defaults, from process start to the first epoch with 97% validation accuracy."""
    alternative_accuracy, alternative_seconds = measure_time_to_target(
        workspace, "efficientnet", workspace.export_dataset("covid-cxr", "etc-gray")
    )
    for name, options in (("no zones", ()), ("4 zones", ("--zones", 4))):
        accuracy, seconds = measure_time_to_target(
            workspace, "tilenet", workspace.export_dataset("covid-cxr", "tiles", *options)
        )
        yield Timing(
            f"ZoneNet to 97% with {name} (reached {accuracy:.1%}), CPU s",
            f"Ahmad's method (reached {alternative_accuracy:.1%})",
            seconds,
            alternative_seconds,
        )


def measure_time_to_target(workspace: Workspace, bundle: str, export: Path) -> tuple[float, float]:
    """Return the best validation accuracy, and the CPU seconds until it met the target or the run ended."""
    run_directory = workspace.directory / "runs/to-97"
    shutil.rmtree(run_directory, ignore_errors=True)
    command = build_bundle_command(bundle, ["train"], run_directory, dataset_dir=export)
    accuracies = []
    cpu_before = get_children_cpu_seconds()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        for line in process.stdout:
            if match := re.search(r"val_accuracy ([\d.]+)", line):
                accuracies.append(float(match[1]))
                if accuracies[-1] >= TARGET_ACCURACY:
                    break
        process.kill()
    if not accuracies:
        raise RuntimeError(f"{command} failed.")
    return max(accuracies), get_children_cpu_seconds() - cpu_before


def get_children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system
