"""Accuracy by volume: python -m benchmarks.accuracy.volumes COMMAND DATA WORK

Settings are chosen with `--split validation`. Bundles run in this process, since starting one takes longer than
training it.
"""

import json
import shutil
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pandas as pd
import torch
from monai.bundle import run
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from torch.nn import functional as F

from benchmarks.accuracy.volume_features import write_feature_export
from benchmarks.accuracy.volume_reference import LabeledVolumes, ResNetSettings, train_resnet
from benchmarks.common.synthetic_volumes import SIZE, write_dataset
from benchmarks.common.workspace import Workspace, get_config_paths, pass_workspace
from monai_ppe import Exports, load_model
from monai_ppe.core.cipher_spec import ALL_SLICES, BYTE_BITS
from monai_ppe.core.manifest import MANIFEST, Export
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import load_encoder
from monai_ppe.owner.features.projection_file import load_projection
from monai_ppe.owner.features.samples import SampleFeatures, encode_samples, project_samples
from monai_ppe.owner.images.volumes import parse_windows, prepare_volume, read_volume
from monai_ppe.server.training.baseline import compute_baseline_logits, compute_volume_histograms, fit_baseline

main = click.Group(help=__doc__)

type Splits = dict[str, LabeledVolumes]


class DataSet(NamedTuple):
    """A directory with NIfTI files and `labels.csv`, and its options of `export`."""

    source: Path
    classes: tuple[str, str]
    size: int
    windows: tuple[str, ...] = ()
    depth: int | None = None

    @property
    def name(self) -> str:
        return f"{self.source.name}-{self.size}px-depth-{self.depth or ALL_SLICES}"


_FOLD_COUNT = 5
_SPLIT_NAMES = {"training": "train", "validation": "val", "test": "test"}
_PROSTATE_WINDOW = "1500,3000"  # a range for each volume would discard the absolute ADC values
_PROSTATE_NATIVE_SIZE = 32
_CONFIRMED_VOLUME_COUNT = 20
_PROSTATE_RESNET = ResNetSettings(crop_fraction=0.5, stride=1, epoch_count=40)
_ADRENAL_RESNET = ResNetSettings(crop_fraction=1, stride=2, epoch_count=10)


def add_scoring_options(command: Callable[..., None]) -> Callable[..., None]:
    command = click.option("--seeds", "seed_count", default=3, show_default=True)(command)
    return click.option("--split", type=click.Choice(["validation", "test"]), default="test", show_default=True)(
        command
    )


@main.command("lesion")
@click.option("--bundle", default="tilenet", show_default=True)
@add_scoring_options
@pass_workspace
def score_lesion(workspace: Workspace, bundle: str, split: str, seed_count: int) -> None:
    """A synthetic lesion of 60 HU in 5 of 24 slices, under `tiles` with no zones."""
    source = workspace.directory / "lesion-3d"
    with workspace.get_lock(source.name):
        write_dataset(source)
    data_set = DataSet(source, ("normal", "lesion"), SIZE, ("soft-tissue",))
    export = export_volumes(workspace, data_set, "tiles")
    aucs = [score_bundle(workspace, bundle, export, seed, split) for seed in range(seed_count)]
    baseline_auc = score_histogram(read_splits(data_set, source / "labels.csv"), split)
    write_results(workspace, f"lesion-3d-{bundle}-{split}", {bundle: aucs, "histogram": [baseline_auc]})


@main.command("adrenal")
@add_scoring_options
@pass_workspace
def score_adrenal(workspace: Workspace, split: str, seed_count: int) -> None:
    """`adrenal-3d` under `features`, on its official splits."""
    data_set = DataSet(workspace.data_directory / "adrenal-3d", ("normal", "mass"), size=32, depth=32)
    label_file = data_set.source / "labels.csv"
    splits = read_splits(data_set, label_file)
    seeds = range(seed_count)
    aucs = {
        "feature": [score_features(workspace, data_set, label_file, seed, split) for seed in seeds],
        "resnet": [score_resnet(workspace, data_set.name, splits, _ADRENAL_RESNET, seed, split) for seed in seeds],
        "histogram": [score_histogram(splits, split)],
    }
    write_results(workspace, f"adrenal-3d-{split}", aucs)


@main.command("prostate")
@add_scoring_options
@pass_workspace
def score_prostate(workspace: Workspace, split: str, seed_count: int) -> None:
    """`prostate-3d` under `features`, cross-validated by patient."""
    data_set = get_prostate_data_set(workspace)
    seeds = range(seed_count)
    fold_aucs: dict[str, list[list[float]]] = {"feature": [], "resnet": [], "histogram": []}
    for label_file in write_folds(data_set.source / "labels.csv", workspace.directory / "prostate-folds"):
        splits = read_splits(data_set._replace(size=_PROSTATE_NATIVE_SIZE), label_file)
        fold_aucs["feature"].append([score_features(workspace, data_set, label_file, seed, split) for seed in seeds])
        fold_aucs["resnet"].append(
            [score_resnet(workspace, label_file.stem, splits, _PROSTATE_RESNET, seed, split) for seed in seeds]
        )
        fold_aucs["histogram"].append([score_histogram(splits, split)])
    for method, aucs in fold_aucs.items():
        print(f"{method}, by fold: {np.mean(aucs, 1).round(3)}")
    seed_aucs = {method: np.mean(aucs, 0).tolist() for method, aucs in fold_aucs.items()}
    write_results(workspace, f"prostate-3d-{split}", seed_aucs)


@main.command("confirm")
@pass_workspace
def confirm_features(workspace: Workspace) -> None:
    """Run `export` on a few prostate volumes, and compare it with the cached features under the same projection."""
    data_set = get_prostate_data_set(workspace)
    table = pd.read_csv(data_set.source / "labels.csv").head(_CONFIRMED_VOLUME_COUNT)
    source = workspace.directory / "prostate-sample"
    (source / "images").mkdir(parents=True, exist_ok=True)
    for name in table["file"]:
        shutil.copy(data_set.source / name, source / name)
    table.to_csv(source / "labels.csv", index=False)
    export = Export(export_volumes(workspace, data_set._replace(source=source), "features"))

    projection = load_projection(Secret.load(workspace.get_key(source.name)), export.manifest.cipher.projection)
    samples = project_samples(projection, encode_volumes(workspace, data_set)[: len(table)])
    expected = np.stack([sample.pixels for sample in samples]).astype(int)
    differences = [np.abs(expected - export.read(volume_id)).reshape(len(table), -1) for volume_id in export.ids]
    nearest = np.stack([rows[rows.sum(1).argmin()] for rows in differences])  # ids do not name the source files
    print(
        f"{len(nearest)} of {len(table)} volumes were exported, {projection.component_count} components: "
        f"{np.mean(nearest > 0):.3%} of the values differ, by at most {nearest.max()}."
    )


def get_prostate_data_set(workspace: Workspace) -> DataSet:
    source = workspace.data_directory / "prostate-3d"
    return DataSet(source, ("not_significant", "significant"), size=64, windows=(_PROSTATE_WINDOW,))


def export_volumes(workspace: Workspace, data_set: DataSet, scheme: str) -> Path:
    """Run `export` without redaction, under a key that is named after the source."""
    labels = ("--labels", data_set.source / "labels.csv", "--classes", ",".join(data_set.classes))
    options = ("--size", data_set.size, "--window", *data_set.windows, "--keep-text")
    return workspace.export_images(data_set.source, scheme, *labels, *options, key=data_set.source.name)


def write_folds(label_file: Path, output_directory: Path) -> list[Path]:
    """Write one label table for each fold, in which that fold is the test split and the next one is validation."""
    table = pd.read_csv(label_file)
    folds = np.zeros(len(table), int)
    splitter = StratifiedGroupKFold(_FOLD_COUNT, shuffle=True, random_state=0)
    for fold, (_, indices) in enumerate(splitter.split(table, table["label"], table["patient"])):
        folds[indices] = fold
    output_directory.mkdir(exist_ok=True)
    paths = [output_directory / f"fold{fold}.csv" for fold in range(_FOLD_COUNT)]
    for fold, path in enumerate(paths):
        splits = np.select([folds == fold, folds == (fold + 1) % _FOLD_COUNT], ["test", "val"], "train")
        table.assign(split=splits).to_csv(path, index=False)
    return paths


def read_table(data_set: DataSet, label_file: Path) -> tuple[list[int], dict[str, list[int]]]:
    """Return each volume's class index, and the indices of each split's volumes."""
    table = pd.read_csv(label_file)
    labels = [data_set.classes.index(label) for label in table["label"]]
    return labels, {split: table.index[table["split"] == name].tolist() for split, name in _SPLIT_NAMES.items()}


@cache
def read_volumes(data_set: DataSet) -> torch.Tensor:
    """Return the (N, 1, H, W, D) plaintext, prepared as by `export --keep-text`."""
    windows = parse_windows(data_set.windows)
    volumes = []
    for name in pd.read_csv(data_set.source / "labels.csv")["file"]:
        volume = read_volume([data_set.source / name])
        prepared = prepare_volume(volume, size=data_set.size, redact_text=False, windows=windows, depth=data_set.depth)
        volumes.append(prepared.pixels)
    return torch.from_numpy(np.stack(volumes)).movedim(1, -1)


def read_splits(data_set: DataSet, label_file: Path) -> Splits:
    labels, indices_by_split = read_table(data_set, label_file)
    return {
        split: LabeledVolumes(read_volumes(data_set)[indices], torch.tensor(labels)[indices])
        for split, indices in indices_by_split.items()
    }


def encode_volumes(workspace: Workspace, data_set: DataSet) -> list[SampleFeatures]:
    """Return each volume's raw features, which are cached in the workspace."""
    cache_file = workspace.directory / f"{data_set.name}.npz"
    if not cache_file.exists():
        samples = encode_samples(load_encoder(), read_volumes(data_set).numpy(), zones=1)
        np.savez(cache_file, *(np.stack(arrays) for arrays in zip(*samples)))
    with np.load(cache_file) as archive:
        return [SampleFeatures(*arrays) for arrays in zip(*archive.values())]


def score_features(workspace: Workspace, data_set: DataSet, label_file: Path, seed: int, split: str) -> float:
    """Return the feature bundle's AUC. Each label table and seed has its own projection."""
    directory = workspace.directory / "exports" / f"{data_set.name}-{label_file.stem}-{seed}"
    if not (directory / MANIFEST).exists():
        secret = Secret.load(workspace.get_key())
        labels, indices_by_split = read_table(data_set, label_file)
        depth = data_set.depth or ALL_SLICES
        write_feature_export(
            directory, secret, encode_volumes(workspace, data_set), labels, indices_by_split, data_set.size, depth
        )
    return score_bundle(workspace, "feature", directory, seed, split)


def score_bundle(workspace: Workspace, bundle: str, export: Path, seed: int, split: str) -> float:
    """Train with the bundle's defaults, unless the run is cached, and return its AUC."""
    run_directory = workspace.directory / "runs" / f"{export.name}-{bundle}-{seed}"
    if not (run_directory / "model.pt").exists() or (run_directory / "last.pt").exists():
        run_directory.mkdir(parents=True, exist_ok=True)
        with (run_directory / "log.txt").open("a") as log, redirect_stdout(log):
            config_paths = get_config_paths(bundle, ["train"])
            run(config_file=config_paths, dataset_dir=str(export), output_dir=str(run_directory), seed=seed)
    model = load_model(run_directory / "model.pt")
    dataset = Exports(export).dataset(split, model.spec)
    with torch.no_grad():
        logits = torch.cat([model(volumes) for volumes in dataset.iter_pixel_batches()])
    return compute_auc(dataset.labels.argmax(1), logits)


def score_histogram(splits: Splits, split: str) -> float:
    """Return the AUC of the bundles' baseline, on the plaintext: a `features` export has no pixels."""
    features = {
        name: torch.stack([compute_volume_histograms(volume, BYTE_BITS) for volume in volumes])
        for name, (volumes, _) in splits.items()
    }
    labels = {name: F.one_hot(class_indices).float() for name, (_, class_indices) in splits.items()}
    baseline = fit_baseline(
        features["training"], labels["training"], features["validation"], labels["validation"], multi_label=False
    )
    return compute_auc(splits[split].labels, compute_baseline_logits(baseline, features[split]))


def score_resnet(
    workspace: Workspace, name: str, splits: Splits, settings: ResNetSettings, seed: int, split: str
) -> float:
    cache_file = workspace.directory / ("-".join(map(str, ("resnet", name, *settings, seed))) + ".json")
    if not cache_file.exists():
        predict_logits = train_resnet(splits["training"], settings, seed)
        aucs = {
            held_out: compute_auc(splits[held_out].labels, predict_logits(splits[held_out].volumes))
            for held_out in ("validation", "test")
        }
        cache_file.write_text(json.dumps(aucs))
    return json.loads(cache_file.read_text())[split]


def compute_auc(labels: torch.Tensor, logits: torch.Tensor) -> float:
    return float(roc_auc_score(labels, logits[:, 1] - logits[:, 0]))


def write_results(workspace: Workspace, name: str, aucs_by_method: dict[str, list[float]]) -> None:
    rows = [
        [method, f"{np.mean(aucs):.3f}", ", ".join(f"{auc:.3f}" for auc in aucs)]
        for method, aucs in aucs_by_method.items()
    ]
    workspace.write_table(name, [name, "AUC", "By seed"], rows)


if __name__ == "__main__":
    main()
