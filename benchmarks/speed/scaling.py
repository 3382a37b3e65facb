"""Time and peak memory at 10x the image count and 10x the pixels: python -m benchmarks.speed.scaling DATA WORK"""

import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.common.workspace import (
    AUDIT_STATUSES,
    CIFAR_OPTIONS,
    COVID_OPTIONS,
    Workspace,
    build_bundle_command,
    pass_workspace,
    run_cli,
)

# A child's peak RSS starts at its parent's, so a small launcher process starts each command.
LAUNCHER = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(status, time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


class Workload(NamedTuple):
    name: str
    source: Path
    options: tuple[object, ...]


def list_workloads(workspace: Workspace) -> list[Workload]:
    cifar_options = ("--size", 32, *CIFAR_OPTIONS)
    xrays = workspace.create_subset("covid-cxr", {"train": 200, "val": 25, "test": 25})
    return [
        Workload(
            "6,000 files to 32 px", workspace.create_subset("cifar10", {"train": 500, "test": 100}), cifar_options
        ),
        Workload("60,000 files to 32 px", workspace.data_directory / "cifar10", cifar_options),
        Workload("500 files to 224 px", xrays, COVID_OPTIONS),
        Workload("500 files to 708 px", xrays, ("--size", 708, *COVID_OPTIONS)),
    ]


def measure_command(command: list[object]) -> str:
    """Return the wall time, and the peak RSS of the largest process."""
    process = subprocess.run([sys.executable, "-c", LAUNCHER, *map(str, command)], capture_output=True, text=True)
    status, seconds, megabytes = process.stdout.split()
    if int(status) not in AUDIT_STATUSES:
        raise click.ClickException(f"{command} failed:\n{process.stderr}")
    return f"{float(seconds):.0f} s, {int(megabytes):,} MB"


def build_commands(workload: Workload, scratch: Path) -> dict[str, list[object]]:
    """Return the commands in dependency order."""
    cli = [sys.executable, "-m", "monai_ppe"]
    key = ["--key-file", scratch / "keys/owner.key"]
    export = scratch / "export"
    model = scratch / "run/model.pt"
    predictions = scratch / "inferred/predictions.csv"
    return {
        "`export`": [*cli, "export", workload.source, export, *key, *workload.options],
        "`decrypt`": [*cli, "decrypt", export, scratch / "plain", *key],
        "`audit`": [*cli, "audit", export, *key, "--out", scratch / "audit"],
        "Training, one epoch": build_bundle_command("tilenet", ["train"], model.parent, dataset_dir=export, epochs=1),
        "Inference": build_bundle_command(
            "tilenet", ["inference"], predictions.parent, dataset_dir=export, checkpoint=model, split="all"
        ),
        "`link`": [*cli, "link", predictions, *key, "--out", scratch / "linked.csv"],
        "`predict`": [*cli, "predict", workload.source, "--model", model, *key, "--out", scratch / "predicted.csv"],
    }


@click.command(help=__doc__)
@pass_workspace
def main(workspace: Workspace) -> None:
    scratch = workspace.directory / "scratch-scaling"
    rows: dict[str, list[str]] = {}
    for workload in list_workloads(workspace):
        shutil.rmtree(scratch, ignore_errors=True)
        run_cli("keygen", scratch / "keys/owner.key")
        for name, command in build_commands(workload, scratch).items():
            measurement = measure_command(command)
            rows.setdefault(name, [name]).append(measurement)
            click.echo(f"{workload.name}, {name}: {measurement}", err=True)
    workspace.write_table(
        "scaling", ["", *(workload.name for workload in list_workloads(workspace))], list(rows.values())
    )


if __name__ == "__main__":
    main()
