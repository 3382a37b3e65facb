"""Accuracy under the scheme features: python -m benchmarks.accuracy.features COMMAND DATA WORK"""

import json
from pathlib import Path

import click
import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score

from benchmarks.accuracy.default_cipher import run_bundle_in_process
from benchmarks.accuracy.encoded_dataset import SHAPES, EncodedDataset
from benchmarks.common.workspace import Metrics, Workspace, format_metric, pass_workspace
from monai_ppe.core.approved_settings import FEATURES_SCHEME
from monai_ppe.core.manifest import MANIFEST
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import DEFAULT_ENCODER, load_encoder
from monai_ppe.owner.features.whitening import fit_whitening

main = click.Group(help=__doc__)
dataset_argument = click.argument("name", metavar="DATASET", type=click.Choice(list(SHAPES)))
zones_option = click.option("--zones", default=1, show_default=True)

_FIT_IMAGE_COUNTS = (25, 50, 100, 200, 400, 1000)
_XRAY_DATASETS = ("nih-findings", "covid-cxr", "pneumonia")


def train_and_evaluate(workspace: Workspace, export: Path, seed: int, split: str) -> Metrics:
    run_directory = workspace.directory / "runs" / export.name
    model = run_directory / "model.pt"
    if not model.exists() or (run_directory / "last.pt").exists():
        run_bundle_in_process(["train"], run_directory, "feature", dataset_dir=export, seed=seed)
    if not (run_directory / split / "metrics.json").exists():
        settings = {"dataset_dir": export, "checkpoint": model, "split": split}
        run_bundle_in_process(["evaluate"], run_directory / split, "feature", **settings)
    return json.loads((run_directory / split / "metrics.json").read_text())


@main.command("score")
@dataset_argument
@zones_option
@click.option("--encoder", default=DEFAULT_ENCODER, show_default=True)
@click.option("--class-sizes", nargs=2, default=(5000, 1000), help="Training and test images per cifar10 class.")
@click.option("--public-data", "is_public", is_flag=True, help="Lift the limit on grayscale components.")
@click.option("--keys", "key_count", default=3, show_default=True)
@click.option("--split", type=click.Choice(["validation", "test"]), default="test", show_default=True)
@pass_workspace
def score_dataset(
    workspace: Workspace,
    name: str,
    zones: int,
    encoder: str,
    class_sizes: tuple[int, int],
    is_public: bool,
    key_count: int,
    split: str,
) -> None:
    """Encode DATASET once. For each key, project it and train the bundle with its defaults."""
    dataset = EncodedDataset(workspace, name, load_encoder(encoder), class_sizes)
    title = f"{dataset.title}-zones-{zones}" + ("-public" if is_public else "")
    results = []
    for key_index in range(key_count):
        export = workspace.directory / "exports" / f"{title}-{key_index}"
        if not (export / MANIFEST).exists():
            dataset.write_export(export, Secret.load(workspace.get_key(f"features-{key_index}")), zones, is_public)
        results.append(train_and_evaluate(workspace, export, key_index, split))
        (workspace.directory / f"features-{title}-{split}.json").write_text(json.dumps(results))


@main.command("confirm")
@dataset_argument
@zones_option
@pass_workspace
def score_real_export(workspace: Workspace, name: str, zones: int) -> None:
    """Score DATASET under one key through `monai-ppe export`, which `score` bypasses."""
    export = workspace.export_dataset(name, FEATURES_SCHEME, "--zones", zones)
    results = [train_and_evaluate(workspace, export, seed=0, split="test")]
    (workspace.directory / f"features-{name}-zones-{zones}-by-export-test.json").write_text(json.dumps(results))


@main.command("table")
@pass_workspace
def print_table(workspace: Workspace) -> None:
    """Print the metrics that `score` and `confirm` have saved."""
    rows = []
    for path in sorted(workspace.directory.glob("features-*.json")):
        results = json.loads(path.read_text())
        metrics = [format_metric(results, metric, interval=True) for metric in ("accuracy", "auc")]
        rows.append([path.stem.removeprefix("features-"), len(results), results[0]["images"], *metrics])
    workspace.write_table("features", ["Data", "Keys", "Images", "Accuracy, %", "AUC"], rows)


@main.command("fit-count")
@dataset_argument
@pass_workspace
def measure_fit_counts(workspace: Workspace, name: str) -> None:
    """Fit on a few images, train a ridge classifier on all the training images, and score it on validation."""
    dataset = EncodedDataset(workspace, name, load_encoder())
    raw_features = dataset.get_raw_features(zones=1)
    group_sizes = dataset.encoder.get_group_sizes(dataset.channels, dataset.size, zones=1)
    training, validation = dataset.get_rows("training"), dataset.get_rows("validation")
    truth = dataset.labels[validation]
    generator = np.random.default_rng(0)
    rows = []
    for count in _FIT_IMAGE_COUNTS:
        scores = []
        for _ in range(3):
            whitening = fit_whitening(raw_features[generator.permutation(training)[:count]], group_sizes, count // 2)
            vectors = (raw_features - whitening.mean) * whitening.scale @ (whitening.components @ whitening.matrix)
            model = RidgeCV(np.logspace(1, 4, 4)).fit(vectors[training], dataset.labels[training])
            predicted = model.predict(vectors[validation])
            scores.append([roc_auc_score(truth, predicted), (predicted.argmax(1) == truth.argmax(1)).mean()])
        auc, accuracy = np.mean(scores, 0)
        rows.append([count, vectors.shape[1], f"{auc:.3f}", "" if dataset.is_multi_label else f"{accuracy:.1%}"])
    workspace.write_table(f"fit-count-{name}", ["Images", "Components", "AUC", "Accuracy"], rows)


@main.command("misfit")
@click.option("--fit-count", type=int, help="The number of training images to fit on. By default, all.")
@pass_workspace
def measure_misfits(workspace: Workspace, fit_count: int | None) -> None:
    """Fit on `nih-findings`, and count the misfits and clipped values among other validation images."""
    encoder = load_encoder()
    fitted = EncodedDataset(workspace, "nih-findings", encoder)
    rows = np.random.default_rng(0).permutation(fitted.get_rows("training"))[:fit_count]
    projection = fitted.fit_projection(Secret.load(workspace.get_key()), 1, rows)
    features_by_name = {}
    for name in _XRAY_DATASETS:
        dataset = EncodedDataset(workspace, name, encoder)
        features_by_name[name] = dataset.get_raw_features(zones=1)[dataset.get_rows("validation")]
    for name, pattern in {"blood-cells": "images/*", "imagenette": "val/*/*"}.items():
        paths = sorted((workspace.data_directory / name).glob(pattern))
        images = [fitted.prepare_image(path) for path in paths[:: max(1, len(paths) // 50)]]
        features_by_name[name] = encoder.encode(np.stack([image for image in images if image is not None]))
    table = []
    for name, raw_features in features_by_name.items():
        result = projection.project(raw_features)
        clipped_fraction = result.clip_counts.mean() / projection.component_count
        table.append([name, len(raw_features), f"{result.is_misfit.mean():.1%}", f"{clipped_fraction:.3%}"])
    workspace.write_table(f"misfit-{len(rows)}", ["Data", "Images", "Misfits", "Clipped values"], table)


if __name__ == "__main__":
    main()
