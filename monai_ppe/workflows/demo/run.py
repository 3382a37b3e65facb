"""Run the commands and bundles in the order that a user would, and write the report."""

import csv
import json
import logging
import shlex
import subprocess
import sys
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from monai_ppe.core.errors import PPEError
from monai_ppe.core.progress import logger
from monai_ppe.reporting.html import write_page
from monai_ppe.reporting.metrics_report import create_metric_plots
from monai_ppe.workflows.assets import get_asset_directory
from monai_ppe.workflows.demo.attacks import attack_common_image
from monai_ppe.workflows.demo.data import DemoData, find_demo_data


class Method(NamedTuple):
    """A scheme, the bundle that trains under it, and the bundle's overrides for each kind of data."""

    scheme: str
    bundle: str
    network: str
    phantom_overrides: dict[str, Any]
    real_overrides: dict[str, Any]


_FROM_SCRATCH = {"pretrained": False, "epochs": 20, "patience": 0, "batch_size": 8}
METHODS = {
    "tiles": Method("tiles", "tilenet", "ZoneNet", {}, {}),
    "ahmad": Method("etc-gray", "efficientnet", "EfficientNetV2-B0", _FROM_SCRATCH, {"epochs": 5}),
    "qi": Method("block-scramble", "convmixer", "ConvMixer", {"epochs": 30, "patience": 0, "batch_size": 16}, {}),
}

# Without pretrained weights, and on few phantoms, a small network is far more accurate than a large one.
_SMALL_CONVMIXER = {
    "permutation": False,
    "patch_size": 4,
    "dim": 16,
    "depth": 2,
    "augmentation": "conventional",
    "learning_rate": 0.01,
    "epochs": 40,
    "patience": 0,
    "batch_size": 8,
}
_PHANTOM_PLAINTEXT_METHOD = Method("plain", "convmixer", "A small ConvMixer", _SMALL_CONVMIXER, {})
_PLAINTEXT_METHOD = Method("plain", "efficientnet", "EfficientNetV2-B0", {}, {"epochs": 2})
_ACCEPTED_EXIT_STATUSES = (0, 3)  # 3 means that some files failed
_MAX_ROWS_SHOWN = 5


class _DemoPaths:
    """The owner's and the server's files, in one output directory."""

    def __init__(self, path: Path) -> None:
        if path.exists() and any(path.iterdir()):
            raise PPEError(f"--out {path} is not empty; choose a new directory.")
        self.path = path
        self.key = path / "demo.key"
        self.results = path / "results.csv"
        self.page = path / "report.html"

    def get_export_directory(self, scheme: str) -> Path:
        return self.path / f"export-{scheme}"

    def get_run_directory(self, scheme: str) -> Path:
        return self.path / f"run-{scheme}"


def run_demo(data_directory: Path | None, method_name: str, output_directory: Path | None, epochs: int | None) -> Path:
    """Run `METHODS[method_name]` on `data_directory`, or on the sample phantoms, and return the report's path."""
    method = METHODS[method_name]
    data = find_demo_data(data_directory)
    paths = _DemoPaths(output_directory or _find_unused_directory())
    paper_scheme = "etc-gray" if method.scheme == "tiles" else method.scheme

    _run_module("monai_ppe", "keygen", paths.key)
    for scheme in ("tiles", paper_scheme, "plain"):
        _export_images(data, paths, scheme)
    metrics = _train_and_evaluate(method, paths, data, epochs)
    linked_rows = _predict_and_link(method, paths)
    plaintext_method = _PHANTOM_PLAINTEXT_METHOD if data.is_synthetic else _PLAINTEXT_METHOD
    plaintext_metrics = _train_and_evaluate(plaintext_method, paths, data, epochs)
    logger.info("Attacking both ciphers, without the key.")
    schemes = ("tiles", paper_scheme)
    attack_results = attack_common_image([paths.get_export_directory(scheme) for scheme in schemes], paths.key)

    history = json.loads((paths.get_run_directory(method.scheme) / "history.json").read_text())
    write_page(
        paths.page,
        "demo.html",
        private=True,
        method=method,
        is_synthetic=data.is_synthetic,
        metrics=metrics,
        plaintext_method=plaintext_method,
        plaintext_metrics=plaintext_metrics,
        attack_results=dict(zip(schemes, attack_results)),
        linked_rows=linked_rows,
        learning_curves=_plot_learning_curves(history),
        metric_plots=create_metric_plots(metrics | {"histogram_baseline": plaintext_metrics["histogram_baseline"]}),
    )
    logger.info(
        f"Test accuracy: {metrics['accuracy']:.1%} under {method.scheme}, {plaintext_metrics['accuracy']:.1%} on "
        f"plaintext, {plaintext_metrics['histogram_baseline']['accuracy']:.1%} from the histogram alone."
    )
    return paths.page


def _find_unused_directory() -> Path:
    names = ("ppe-demo" if suffix == 1 else f"ppe-demo-{suffix}" for suffix in count(1))
    return next(Path(name) for name in names if not Path(name).exists())


def _export_images(data: DemoData, paths: _DemoPaths, scheme: str) -> None:
    options = ["--key-file", str(paths.key), "--classes", ",".join(data.classes)]
    if scheme != "tiles":
        options += ["--scheme", scheme, "--public-data"]
    _run_module("monai_ppe", "export", data.directory, paths.get_export_directory(scheme), *options)


def _train_and_evaluate(method: Method, paths: _DemoPaths, data: DemoData, epochs: int | None) -> dict[str, Any]:
    settings = method.phantom_overrides if data.is_synthetic else method.real_overrides
    if epochs:
        settings = settings | {"epochs": epochs}
    _run_bundle(method, paths, "train", settings)
    _run_bundle(method, paths, "evaluate", {})
    return json.loads((paths.get_run_directory(method.scheme) / "metrics.json").read_text())


def _predict_and_link(method: Method, paths: _DemoPaths) -> list[dict[str, str]]:
    """Return a few rows of the result table, with each path shortened to its last three parts."""
    _run_bundle(method, paths, "inference", {})
    predictions = paths.get_run_directory(method.scheme) / "predictions.csv"
    _run_module("monai_ppe", "link", predictions, "--key-file", paths.key, "--out", paths.results)
    with paths.results.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    shown_rows = rows[:: max(1, len(rows) // _MAX_ROWS_SHOWN)][:_MAX_ROWS_SHOWN]
    return [row | {"file": "/".join(Path(row["file"]).parts[-3:])} for row in shown_rows]


def _run_bundle(method: Method, paths: _DemoPaths, config: str, overrides: dict[str, Any]) -> None:
    settings = {
        "config_file": get_asset_directory("bundles") / f"{method.bundle}_classification/configs/{config}.yaml",
        "dataset_dir": paths.get_export_directory(method.scheme),
        "output_dir": paths.get_run_directory(method.scheme),
        **overrides,
    }
    flags = [argument for name, value in settings.items() for argument in (f"--{name}", value)]
    _run_module("monai.bundle", "run", *flags)


def _run_module(module: str, *arguments: object) -> None:
    """Print a command as a user would type it, and run it."""
    argument_strings = [str(argument) for argument in arguments]
    program = "monai-ppe" if module == "monai_ppe" else f"python -m {module}"
    logger.info("$ %s %s", program, shlex.join(argument_strings))
    output = sys.stdout if logger.isEnabledFor(logging.INFO) else subprocess.DEVNULL  # `--json` redirects `sys.stdout`
    process = subprocess.run([sys.executable, "-W", "ignore", "-m", module, *argument_strings], stdout=output)
    if process.returncode not in _ACCEPTED_EXIT_STATUSES:
        raise PPEError(f"`{program} {arguments[0]}` exited with status {process.returncode}; see its error above.")


def _plot_learning_curves(history: list[dict[str, float]]) -> Figure:
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = {
        "Loss": {"train_loss": "training", "val_loss": "validation"},
        "Validation metrics": {"val_accuracy": "accuracy", "val_auc": "AUC"},
    }
    for axes, (title, curves) in zip(figure.subplots(1, 2), panels.items()):
        for name, label in curves.items():
            records = [record for record in history if name in record]
            axes.plot([record["epoch"] for record in records], [record[name] for record in records], ".-", label=label)
        axes.set(title=title, xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure
