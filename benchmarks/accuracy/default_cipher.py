"""Accuracy under the default cipher: python -m benchmarks.accuracy.default_cipher COMMAND DATA WORK"""

import json
from pathlib import Path

import click
import yaml

from benchmarks.common.workspace import (
    DATASET_OPTIONS,
    Metrics,
    Workspace,
    format_metric,
    get_config_paths,
    pass_workspace,
    read_history,
)

main = click.Group(help=__doc__)

DEFAULT_BUNDLE = "tilenet"
_SAVED_METRICS = ("accuracy", "auc", "intervals", "per_class", "images")


def export_with_zones(workspace: Workspace, dataset: str, zones: int, size: int | None = None) -> Path:
    """Under one key, `export` excludes zone grids that do not nest, so each grid has its own workspace and key."""
    zone_workspace = Workspace(workspace.data_directory, workspace.directory / f"zones-{zones}")
    return zone_workspace.export_dataset(dataset, "tiles", "--zones", zones, *(("--size", size) if size else ()))


def run_bundle_in_process(
    configs: list[str], output_dir: Path, bundle: str = DEFAULT_BUNDLE, **settings: object
) -> None:
    """Avoid a subprocess, because importing MONAI takes as long as training on a GPU."""
    from monai.bundle import run

    overrides = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    run(config_file=get_config_paths(bundle, configs), output_dir=str(output_dir), **overrides)


def describe_variant(bundle: str, overlays: tuple[str, ...], settings: tuple[str, ...]) -> list[str]:
    """Return the words that distinguish a run from one of the default bundle with its defaults."""
    return [*([] if bundle == DEFAULT_BUNDLE else [bundle]), *overlays, *settings]


def train_model(
    workspace: Workspace,
    export: Path,
    seed: int,
    overlays: tuple[str, ...] = (),
    bundle: str = DEFAULT_BUNDLE,
    settings: tuple[str, ...] = (),
) -> Path:
    """Train, unless the run is cached. Each of `settings` is NAME=VALUE, with the value in YAML."""
    variant = describe_variant(bundle, overlays, settings)
    run_directory = workspace.directory / "runs" / "-".join([export.name, *variant, str(seed)])
    overrides = {name: yaml.safe_load(value) for name, _, value in (setting.partition("=") for setting in settings)}
    if not (run_directory / "model.pt").exists() or (run_directory / "last.pt").exists():
        run_bundle_in_process(["train", *overlays], run_directory, bundle, dataset_dir=export, seed=seed, **overrides)
    return run_directory


@main.command("score")
@click.argument("dataset", type=click.Choice(list(DATASET_OPTIONS)))
@click.option("--zones", default=1, show_default=True)
@click.option("--size", type=int, help="Overrides the data set's image size.")
@click.option(
    "--bundle", type=click.Choice(["tilenet", "efficientnet", "convmixer"]), default=DEFAULT_BUNDLE, show_default=True
)
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Overrides one of the bundle's settings.")
@click.option("--overlay", "overlays", multiple=True, help="The name of one of the bundle's overlay configs.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--split", type=click.Choice(["validation", "test"]), default="test", show_default=True)
@pass_workspace
def score_dataset(
    workspace: Workspace,
    dataset: str,
    zones: int,
    size: int | None,
    bundle: str,
    settings: tuple[str, ...],
    overlays: tuple[str, ...],
    seeds: int,
    split: str,
) -> None:
    """Export DATASET, train the bundle with its defaults, and save the metrics for `table`."""
    export = export_with_zones(workspace, dataset, zones, size)
    variant = describe_variant(bundle, overlays, settings)
    name = " ".join([dataset, f"zones {zones}", *([f"at {size} px"] if size else []), *variant, split])
    results = []
    for seed in range(seeds):
        run_directory = train_model(workspace, export, seed, overlays, bundle, settings)
        if not (run_directory / split / "metrics.json").exists():
            run_bundle_in_process(
                ["evaluate"],
                run_directory / split,
                dataset_dir=export,
                checkpoint=run_directory / "model.pt",
                split=split,
            )
        scores = json.loads((run_directory / split / "metrics.json").read_text())
        result = {metric: scores[metric] for metric in _SAVED_METRICS}
        result["histogram"] = {metric: scores["histogram_baseline"][metric] for metric in _SAVED_METRICS}
        result["seconds"] = sum(epoch["seconds"] for epoch in read_history(run_directory))
        results.append(result)
        path = workspace.directory / f"accuracy-{name.replace(' ', '-')}.json"
        path.write_text(json.dumps({"name": name, "seeds": results}))


@main.command("table")
@pass_workspace
def print_table(workspace: Workspace) -> None:
    """Print the metrics that `score` has saved."""
    rows = []
    for path in sorted(workspace.directory.glob("accuracy-*.json")):
        saved = json.loads(path.read_text())
        seeds: list[Metrics] = saved["seeds"]
        histogram = [seeds[0]["histogram"]]
        model_metrics = [format_metric(seeds, metric, interval=True) for metric in ("accuracy", "auc")]
        histogram_metrics = [format_metric(histogram, metric) for metric in ("accuracy", "auc")]
        rows.append([saved["name"], len(seeds), seeds[0]["images"], *model_metrics, *histogram_metrics])
    headings = ["Data", "Seeds", "Images", "Accuracy, %", "AUC", "Histogram's accuracy, %", "Histogram's AUC"]
    workspace.write_table("accuracy", headings, rows)


if __name__ == "__main__":
    main()
