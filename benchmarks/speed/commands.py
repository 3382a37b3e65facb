"""The jobs that time the owner's commands and transforms."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.common.workspace import COVID_OPTIONS, Workspace, run_cli
from benchmarks.speed.alternatives import build_stock_transforms
from benchmarks.speed.inputs import SYNTAXES, Timing, create_dicom_files, measure_min_time

STOCK = "Stock MONAI"


class CommandTimer:
    """Times whole processes. Each repeat starts with an empty `scratch` directory and a new key, so with no index."""

    def __init__(self, workspace: Workspace, repeat_count: int = 2) -> None:
        self.repeat_count = repeat_count
        self.scratch = workspace.directory / "scratch"
        self.key = self.scratch / "keys" / "speed.key"
        self.output_directory = self.scratch / "out"

    def reset_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        run_cli("keygen", self.key)

    def time_cli(self, *arguments: object) -> float:
        return self.time_module("monai_ppe", *arguments)

    def time_alternative(self, *arguments: object) -> float:
        return self.time_module("benchmarks.speed.alternatives", *arguments)

    def time_module(self, module: str, *arguments: object) -> float:
        return self._time_command([sys.executable, "-m", module, *arguments])

    def time_export(self, source: object, *options: object) -> float:
        return self.time_cli("export", source, self.output_directory, "--key-file", self.key, *options)

    def _time_command(self, command: list[object]) -> float:
        run = partial(_run_command, command)
        times = []
        for _ in range(self.repeat_count):
            self.reset_scratch()
            times.append(measure_min_time(run, repeat_count=1))
        return min(times)


def _run_command(command: list[object]) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def train_small_model(workspace: Workspace) -> Path:
    """Train the default network for one epoch. Its accuracy does not affect inference time."""
    export = workspace.export_images(
        workspace.create_subset("covid-cxr", {"train": 50, "val": 10, "test": 10}), "tiles", *COVID_OPTIONS
    )
    return workspace.train_bundle("speed", "tilenet", export, epochs=1) / "model.pt"


def time_loader(workspace: Workspace) -> Iterator[Timing]:
    from monai.data import DataLoader, Dataset
    from monai.transforms import Compose

    from monai_ppe import LoadEncrypted

    def time_epoch(files: list[Path], transform: object) -> float:
        """Workers are persistent, so the fastest epoch excludes their startup, which is equal for both."""
        batches = DataLoader(Dataset(files, transform), batch_size=4, num_workers=2, persistent_workers=True)
        return measure_min_time(lambda: list(batches), repeat_count=4)

    inputs = {
        "PNG files of 224 px": sorted(workspace.data_directory.glob("covid-cxr/val/*/*")),
        "DICOM files of 2,500 px": sorted(create_dicom_files(workspace, 40).iterdir()),
    }
    for name, files in inputs.items():
        our_time = time_epoch(files, LoadEncrypted(workspace.get_key(), size=224))
        alternative_time = time_epoch(files, Compose(build_stock_transforms()))
        yield Timing(f"`LoadEncrypted` in a `DataLoader`, {len(files)} {name}, s", STOCK, our_time, alternative_time)


def time_export(workspace: Workspace) -> Iterator[Timing]:
    inputs = [(40, syntax) for syntax in SYNTAXES] + [(800, "uncompressed")]
    for count, syntax in inputs:
        timer = CommandTimer(workspace, repeat_count=2 if syntax == "uncompressed" else 1)
        source = create_dicom_files(workspace, count, syntax=syntax)
        job = f"`export`, {count} DICOM files of 2,500 px, {syntax}, s"
        yield Timing(
            job, STOCK, timer.time_export(source), timer.time_alternative("export", source, timer.output_directory)
        )

    timer = CommandTimer(workspace, repeat_count=1)
    source = workspace.data_directory / "nih-findings/images"
    job = f"`export`, {len(list(source.iterdir())):,} JPEG files of 224 px, s"
    yield Timing(
        job, STOCK, timer.time_export(source), timer.time_alternative("export", source, timer.output_directory)
    )


def time_dry_run(workspace: Workspace) -> Iterator[Timing]:
    timer = CommandTimer(workspace)
    source = create_dicom_files(workspace, 10_000, size=224)
    our_time = timer.time_export(source, "--labels", source.with_name("labels.csv"), "--dry-run")
    alternative_time = timer.time_alternative("count-headers", source)
    yield Timing(
        "`export --dry-run`, 10,000 DICOM files and a label table, s", "A pydicom loop", our_time, alternative_time
    )


def time_rerun(workspace: Workspace) -> Iterator[Timing]:
    timer = CommandTimer(workspace)
    archive = create_dicom_files(workspace, 10_000, size=224)
    alternative_time = timer.time_alternative("count-headers", archive)
    source = shutil.copytree(archive, timer.scratch / "source", ignore=shutil.ignore_patterns("?.dcm"))
    arguments = ("export", source, timer.output_directory, "--key-file", timer.key)
    command = [sys.executable, "-m", "monai_ppe", *arguments, "--labels", archive.with_name("labels.csv")]
    run_export = partial(_run_command, command)

    def time_change(change: str, repeat_count: int = 1) -> Timing:
        job = f"Rerunning `export`, 10,000 DICOM files and a label table, {change}, s"
        return Timing(job, "A pydicom loop", measure_min_time(run_export, repeat_count), alternative_time)

    run_export()
    for path in archive.glob("?.dcm"):
        shutil.copy(path, source)
    yield time_change("10 files added")
    yield time_change("unchanged", repeat_count=2)
    min(source.iterdir()).touch()
    yield time_change("one file touched")


def time_predict(workspace: Workspace) -> Iterator[Timing]:
    timer = CommandTimer(workspace, repeat_count=1)
    model = train_small_model(workspace)
    options = ("--model", model, "--key-file", timer.key, "--out", timer.scratch / "results.csv")
    for count in (1, 40, 800):
        source = create_dicom_files(workspace, count)
        our_time = timer.time_cli("predict", source, *options)
        alternative_time = timer.time_alternative("predict", source, model)
        job = f"`predict`, {count} DICOM {'file' if count == 1 else 'files'} of 2,500 px, s"
        yield Timing(job, f"{STOCK} and the same network", our_time, alternative_time)


def time_startup(workspace: Workspace) -> Iterator[Timing]:
    timer = CommandTimer(workspace, repeat_count=3)
    one_file = min(workspace.data_directory.glob("covid-cxr/val/*/*"))
    yield Timing("`--help`, s", "The target", timer.time_cli("--help"), 0.3)
    yield Timing("`keygen`, s", "The target", timer.time_cli("keygen", timer.scratch / "new.key"), 0.3)
    yield Timing("`export` of one file, s", "The target", timer.time_export(one_file), 1.5)
