"""Keys, exports and bundle runs that are cached in one directory, and the tables of their results."""

import compileall
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from filelock import FileLock

import monai_ppe
from benchmarks.common.synthetic_findings import DEFAULT_CONTRAST, write_dataset
from monai_ppe.workflows.assets import get_asset_directory

type Metrics = dict[str, Any]  # the content of a run's metrics.json

COVID_OPTIONS = ("--classes", "normal,covid")
CIFAR_OPTIONS = ("--classes", "airplane,automobile,bird,cat,deer,dog,frog,horse,ship,truck")
BLOOD_CELL_OPTIONS = ("--classes", "basophil,eosinophil,erythroblast,ig,lymphocyte,monocyte,neutrophil,platelet")

# The `export` options that each data set needs under every cipher.
DATASET_OPTIONS = {
    "covid-cxr": COVID_OPTIONS,
    "nih-findings": ("--multi-label", "--classes", "Atelectasis,Cardiomegaly,Edema,Effusion,Pneumothorax"),
    "findings": ("--multi-label", "--classes", "f0,f1,f2,f3,f4,f5,f6"),
    "pneumonia": ("--classes", "normal,bacteria,virus"),
    "blood-cells": ("--size", "112", *BLOOD_CELL_OPTIONS),
    "cifar10": ("--size", "32", *CIFAR_OPTIONS),
}
AUDIT_STATUSES = (0, 4)  # 4: an attack succeeded


class Workspace:
    """A cache of keys, exports and runs for the data sets in `data_directory`. Several processes may share it."""

    def __init__(self, data_directory: Path, directory: Path) -> None:
        self.data_directory = data_directory.resolve()
        self.directory = directory.resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        # Timings include process startup. pip compiles installed packages, but not an editable checkout.
        compileall.compile_dir(Path(monai_ppe.__file__).parent, quiet=1)

    def get_lock(self, name: str) -> FileLock:
        return FileLock(self.directory / "locks" / name)

    def get_key(self, name: str = "a") -> Path:
        path = self.directory / f"{name}.key"
        with self.get_lock(f"keygen-{name}"):
            if not path.exists():
                run_cli("keygen", path)
        return path

    def export_images(self, source: Path | str, scheme: str, *options: object, key: str = "a", tag: str = "") -> Path:
        """Export `source`, unless it is cached. `tag` distinguishes exports that differ only in `options`."""
        output_directory = self.directory / "exports" / f"{Path(source).name}-{scheme}{tag}-{key}"
        if scheme not in ("tiles", "features"):
            options = ("--public-data", *options)
        if not (output_directory / "manifest.json").exists():
            with self.get_lock(f"export-{key}"):  # one export at a time writes to a key's index
                if not (output_directory / "manifest.json").exists():
                    options = ("--key-file", self.get_key(key), "--scheme", scheme, *options)
                    run_cli("export", self.data_directory / source, output_directory, *options)
        return output_directory

    def export_dataset(self, name: str, scheme: str, *options: object) -> Path:
        """Export one of `DATASET_OPTIONS` with its labels. All exports of one data set have the same splits."""
        source = self.data_directory / name
        if name == "findings":
            source = self.directory / f"implanted/findings-{DEFAULT_CONTRAST}"
            with self.get_lock("findings"):
                write_dataset(self.data_directory / "covid-cxr", source, DEFAULT_CONTRAST)
        label_file = source / "labels.csv"
        labels = ("--labels", label_file) if label_file.exists() else ()
        tag = "".join(f"-{str(option).lstrip('-')}" for option in options)
        return self.export_images(source, scheme, *DATASET_OPTIONS[name], *labels, *options, key=name, tag=tag)

    def create_subset(self, name: str, per_class: dict[str, int]) -> Path:
        """Return a directory of symlinks to the first `per_class[split]` images of each class."""
        directory = self.directory / "subsets" / f"{name}-{sum(per_class.values())}"
        with self.get_lock(directory.name):
            for split, count in per_class.items():
                for class_directory in (self.data_directory / name / split).iterdir():
                    link_directory = directory / split / class_directory.name
                    link_directory.mkdir(parents=True, exist_ok=True)
                    for path in sorted(class_directory.iterdir())[:count]:
                        if not (link_directory / path.name).exists():
                            (link_directory / path.name).symlink_to(path)
        return directory

    def train_bundle(self, name: str, bundle: str, export: object, *overlays: str, **settings: object) -> Path:
        run_directory = self.directory / "runs" / name
        with self.get_lock(f"train-{name}"):
            is_finished = (run_directory / "model.pt").exists() and not (run_directory / "last.pt").exists()
            if not is_finished:
                run_bundle(bundle, ["train", *overlays], run_directory, dataset_dir=export, **settings)
        return run_directory

    def evaluate_model(self, run_directory: Path, export: Path, split: str = "test") -> Metrics:
        """Return the run's metrics on `split`, with its training time in `seconds` and `epochs`."""
        output_directory = run_directory / f"{export.name}-{split}"
        if not (output_directory / "metrics.json").exists():
            checkpoint = run_directory / "model.pt"
            run_bundle(
                "tilenet", ["evaluate"], output_directory, dataset_dir=export, checkpoint=checkpoint, split=split
            )
        scores = json.loads((output_directory / "metrics.json").read_text())
        epochs = read_history(run_directory)
        return scores | {"seconds": sum(epoch["seconds"] for epoch in epochs), "epochs": len(epochs)}

    def audit_export(self, export: Path, *options: object) -> dict[str, Any]:
        name = f"{export.name}-thorough" if options else export.name
        output_directory = self.directory / "audits" / name
        if not (output_directory / "report.json").exists():
            options = ("--key-file", self.find_export_key(export), "--out", output_directory, *options)
            run_cli("audit", export, *options, allowed_statuses=AUDIT_STATUSES)
        return json.loads((output_directory / "report.json").read_text())

    def find_export_key(self, export: Path) -> Path:
        """An export directory's name ends with the name of its key."""
        keys = [path for path in self.directory.glob("*.key") if export.name.endswith(f"-{path.stem}")]
        return max(keys, key=lambda path: len(path.stem))

    def write_table(self, name: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        """Print a Markdown table, and save it in the workspace."""
        separator = ["---"] * len(headings)
        lines = ["| " + " | ".join(map(str, row)) + " |" for row in (headings, separator, *rows)]
        text = "\n".join([*lines, "", describe_hardware(), ""])
        (self.directory / f"{name}.md").write_text(text)
        print(text)


def pass_workspace(command: Callable[..., None]) -> Callable[..., None]:
    """Add the arguments DATA and WORK to a click command, and pass them to it as one `Workspace`."""

    @click.argument("data", type=click.Path(exists=True, path_type=Path))
    @click.argument("work", type=click.Path(path_type=Path))
    def run_command(data: Path, work: Path, **options: Any) -> None:
        command(Workspace(data, work), **options)

    run_command.__name__ = command.__name__
    run_command.__doc__ = command.__doc__
    return run_command


def run_cli(*arguments: object, allowed_statuses: tuple[int, ...] = (0,)) -> None:
    """Run a `monai-ppe` command. Its output is shown only if it fails."""
    command = [sys.executable, "-m", "monai_ppe", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode not in allowed_statuses:
        raise click.ClickException(process.stderr)


def get_config_paths(bundle: str, configs: Sequence[str]) -> list[str]:
    directory = get_asset_directory("bundles") / f"{bundle}_classification" / "configs"
    return [str(directory / f"{name}.yaml") for name in configs]


def build_bundle_command(bundle: str, configs: Sequence[str], output_directory: Path, **settings: object) -> list[str]:
    settings = {"config_file": get_config_paths(bundle, configs), "output_dir": output_directory, **settings}
    flags = [f"--{name}={value}" for name, value in settings.items()]
    return [sys.executable, "-m", "monai.bundle", "run", *flags]


def run_bundle(bundle: str, configs: Sequence[str], output_directory: Path, **settings: object) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    print(f"{configs[0]}: {output_directory}", file=sys.stderr)
    command = build_bundle_command(bundle, configs, output_directory, **settings)
    with (output_directory / "log.txt").open("a") as log:
        process = subprocess.run(command, stdout=log, stderr=log)
    if process.returncode:
        raise click.ClickException(f"The run failed; see {log.name}.")


def read_history(run_directory: Path) -> list[dict[str, float]]:
    return json.loads((run_directory / "history.json").read_text())


def format_metric(scores: Sequence[Metrics], name: str = "accuracy", interval: bool = False) -> str:
    """Format the mean and standard deviation over seeds, and the mean bootstrap interval. Accuracy is in %."""
    scale = 100 if name == "accuracy" else 1
    digits = 2 if name == "accuracy" else 3
    values = scale * np.array([seed_scores[name] for seed_scores in scores])
    text = f"{values.mean():.{digits}f}"
    if len(values) > 1:
        text += f" ± {values.std(ddof=1):.{digits}f}"
    if interval:
        low, high = scale * np.mean([seed_scores["intervals"][name] for seed_scores in scores], 0)
        text += f" ({low:.{digits - 1}f} to {high:.{digits - 1}f})"
    return text


def describe_hardware() -> str:
    import torch

    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return f"{platform.machine()}, {os.cpu_count()} cores, {torch.get_num_threads()} threads, {device}"
