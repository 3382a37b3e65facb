"""Regenerate both papers' tables: python -m benchmarks.papers.tables COMMAND DATA WORK --preset PRESET

\b
full    the published networks, images and epochs; it needs a GPU
medium  small networks on all the images, in a few hours on a CPU
small   small networks on some of the images, in minutes
steps   `full` on a few images for one epoch, as a smoke test

An interrupted command resumes. Several may share WORK, so rows can be trained in parallel with --only.
"""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from benchmarks.common.workspace import CIFAR_OPTIONS, COVID_OPTIONS, Metrics, Workspace, format_metric, pass_workspace
from monai_ppe import Cipher, load_model
from monai_ppe.audit.attacks.unshuffle import embed_in_grid

main = click.Group(help=__doc__)
preset_option = click.option("--preset", type=click.Choice(["small", "medium", "full", "steps"]), default="small")
epochs_option = click.option("--epochs", type=int, help="Overrides the preset's epoch count.")
only_option = click.option("--only", type=int, multiple=True, help="The number of a row to run, from 1.")

SMOKE_TEST_SETTINGS = {"epochs": 1, "batch_size": 8}


class TrainingRun(NamedTuple):
    directory: Path
    export: Path


def select_rows[Row](rows: list[Row], only: tuple[int, ...]) -> list[Row]:
    return [row for row_number, row in enumerate(rows, 1) if not only or row_number in only]


def format_epoch_counts(scores: list[Metrics]) -> str:
    return ", ".join(str(seed_scores["epochs"]) for seed_scores in scores)


def format_histogram_accuracy(scores: Metrics) -> str:
    return format_metric([scores["histogram_baseline"]])


# Ahmad and Shin


class AhmadRow(NamedTuple):
    scheme: str
    augmentation: str
    published: str


AHMAD_ROWS = [
    AhmadRow("plain", "conventional", "98.78 ± 0.31"),
    AhmadRow("etc-gray", "block", "97.0 ± 0.01"),
    AhmadRow("etc-gray", "conventional", "95.56 ± 0.14"),
]
AHMAD_EPOCHS = {"small": 2, "medium": 8, "full": 32, "steps": 1}  # passes over the images, counting each orientation


def train_ahmad_models(
    workspace: Workspace, preset: str, scheme: str, augmentation: str, epochs: int | None = None, seeds: int = 3
) -> list[TrainingRun]:
    """Every method gets the same number of steps."""
    if preset == "steps":
        export = workspace.export_images(
            workspace.create_subset("covid-cxr", {"train": 8, "val": 2, "test": 2}), scheme, *COVID_OPTIONS
        )
    else:
        export = workspace.export_dataset("covid-cxr", scheme)

    epochs = epochs or AHMAD_EPOCHS[preset]
    name = f"ahmad-{preset}-{scheme}-{augmentation}-{epochs}"
    settings: dict[str, Any] = {"epochs": epochs, "batch_size": 32, "patience": 0}
    overlays = []
    if preset in ("small", "medium"):
        settings["augmentation"] = augmentation  # `block` samples one orientation per step
    else:
        overlays.append(f"ahmad_{augmentation}")
        if augmentation == "block":
            settings["epochs"] = math.ceil(epochs / 8)  # an epoch has each image in 8 orientations
    if preset == "steps":
        settings |= SMOKE_TEST_SETTINGS

    return [
        TrainingRun(
            workspace.train_bundle(f"{name}-{seed}", "efficientnet", export, *overlays, seed=seed, **settings), export
        )
        for seed in range(seeds)
    ]


@main.command("ahmad-table")
@preset_option
@epochs_option
@only_option
@click.option("--seeds", default=3, show_default=True)
@pass_workspace
def reproduce_ahmad_table(
    workspace: Workspace, preset: str, epochs: int | None, only: tuple[int, ...], seeds: int
) -> None:
    """Ahmad and Shin, Table I."""
    rows = []
    for row in select_rows(AHMAD_ROWS, only):
        runs = train_ahmad_models(workspace, preset, row.scheme, row.augmentation, epochs, seeds)
        scores = [workspace.evaluate_model(run.directory, run.export) for run in runs]
        rows.append([*row, format_metric(scores), format_epoch_counts(scores), format_histogram_accuracy(scores[0])])
    workspace.write_table(
        f"ahmad-table-{preset}", ["Images", "Augmentation", "Published", preset, "Epochs", "Histogram"], rows
    )


# Qi, MaungMaung and Kiya


class QiRow(NamedTuple):
    scheme: str
    network: str
    published: str = ""
    published_verdict: str = ""  # the paper's verdict on the cipher


QI_ROWS = [
    QiRow("plain", "ConvMixer", "96.80"),
    QiRow("block-scramble", "ConvMixer", "89.14", "strong"),
    QiRow("block-scramble", "ConvMixer + matrix", "92.65", "strong"),
    QiRow("plain", "ShakeDrop", "96.70"),
    QiRow("le", "LE-AdaptNet", "94.49", "weak"),
    QiRow("etc", "ELE-AdaptNet", "89.09", "strong"),
    QiRow("ele", "ELE-AdaptNet", "83.06", "strong"),
    QiRow("pixel", "ResNet-18", "91.33", "weak"),
    QiRow("plain", "ViT", "99.11"),
    QiRow("vit-enc", "ViT", "96.64", "weak"),
]
QI_BUDGETS: dict[str, dict[str, int]] = {
    "small": {"epochs": 4, "batch_size": 64},
    "medium": {"epochs": 10, "batch_size": 128, "patience": 0},
    "full": {},
    "steps": SMOKE_TEST_SETTINGS,
}
QI_IMAGES_PER_CLASS = {"small": {"train": 2000, "test": 200}, "steps": {"train": 3, "test": 1}}


@dataclass(frozen=True)
class RowConfig:
    """The export and training settings of one table row."""

    size: int
    block_size: int
    bundle: str
    settings: dict[str, Any]
    overlays: list[str] = field(default_factory=list)


def build_convmixer_config(row: QiRow, is_full_size: bool) -> RowConfig:
    """Both sizes have 14 x 14 blocks."""
    permutation = "matrix" in row.network
    if not is_full_size:
        return RowConfig(56, 4, "convmixer", {"permutation": permutation, "patch_size": 4, "learning_rate": 0.01})
    epochs = 300 if row.scheme == "plain" else 400
    return RowConfig(
        224, 16, "convmixer", {"permutation": permutation, "patch_size": 16, "epochs": epochs}, ["qi_cifar10"]
    )


def build_vit_config(is_full_size: bool) -> RowConfig:
    model = "vit_base" if is_full_size else "vit_tiny"
    settings = {
        "model_name": f"{model}_patch16_224.augreg_in21k_ft_in1k",
        "epochs": 10,
        "batch_size": 32,
        "learning_rate": 0.0001 if is_full_size else 0.0003,
        "augmentation": "none",
    }
    return RowConfig(224 if is_full_size else 64, 16, "efficientnet", settings)


def build_resnet_config() -> RowConfig:
    settings = {
        "model_name": "resnet18",
        "pretrained": False,
        "epochs": 300,
        "patience": 0,
        "batch_size": 32,
        "learning_rate": 0.003,
        "augmentation": "none",
    }
    return RowConfig(32, 1, "efficientnet", settings)


def build_pyramidnet_config(row: QiRow, is_full_size: bool) -> RowConfig:
    adapt = {"ShakeDrop": False, "LE-AdaptNet": "le", "ELE-AdaptNet": "ele"}[row.network]
    sizes = {} if is_full_size else {"depth": 14, "alpha": 48}
    return RowConfig(32, 4, "convmixer", {"adapt": adapt, **sizes}, ["madono_cifar10"])


def build_qi_config(row: QiRow, preset: str) -> RowConfig:
    is_full_size = preset in ("full", "steps")
    if row.network.startswith("ConvMixer"):
        return build_convmixer_config(row, is_full_size)
    if row.network == "ViT":
        return build_vit_config(is_full_size)
    if row.network == "ResNet-18":
        return build_resnet_config()
    return build_pyramidnet_config(row, is_full_size)


def export_qi_dataset(workspace: Workspace, preset: str, scheme: str, config: RowConfig) -> Path:
    source = (
        workspace.create_subset("cifar10", QI_IMAGES_PER_CLASS[preset]) if preset in QI_IMAGES_PER_CLASS else "cifar10"
    )
    block_size = 1 if scheme == "plain" else config.block_size
    options = ("--size", config.size, "--block-size", block_size, *CIFAR_OPTIONS)
    return workspace.export_images(source, scheme, *options, tag=f"-{config.size}")


def train_qi_model(workspace: Workspace, preset: str, row: QiRow, **overrides: object) -> TrainingRun:
    config = build_qi_config(row, preset)
    export = export_qi_dataset(workspace, preset, row.scheme, config)

    overlays = list(config.overlays)
    if preset != "small" and config.bundle == "convmixer":
        os.environ["MONAI_PPE_PUBLIC_KEY_FILE"] = str(workspace.get_key())
        overlays.append("qi_augmentation")

    override_names = [f"{setting}-{value}" for setting, value in overrides.items()]
    name = "-".join(["qi", preset, row.scheme, row.network.replace(" + ", "-"), *override_names])
    settings = config.settings | QI_BUDGETS[preset] | overrides
    return TrainingRun(workspace.train_bundle(name, config.bundle, export, *overlays, **settings), export)


def get_audit_verdict(workspace: Workspace, export: Path) -> str:
    """The paper's attacker has no plaintext, so note when only the known-plaintext attack succeeds."""
    report = workspace.audit_export(export)
    if report["recovered_by"] == ["Known plaintext"]:
        return f"{report['verdict']}, given a few originals"
    return report["verdict"]


@main.command("qi-table")
@preset_option
@epochs_option
@only_option
@click.option(
    "--add",
    type=(str, click.Choice(sorted({row.network for row in QI_ROWS}))),
    multiple=True,
    help="An additional row: a registered scheme and a network.",
)
@click.option("--audit/--no-audit", default=True, help="Whether to attack each export too.")
@pass_workspace
def reproduce_qi_table(
    workspace: Workspace,
    preset: str,
    epochs: int | None,
    only: tuple[int, ...],
    add: tuple[tuple[str, str], ...],
    audit: bool,
) -> None:
    """Qi et al., Table 1, with the audit's verdict beside the paper's."""
    overrides = {"epochs": epochs} if epochs else {}
    extra_rows = [QiRow(scheme, network) for scheme, network in add]
    rows = []
    for row in select_rows(QI_ROWS + extra_rows, only):
        run = train_qi_model(workspace, preset, row, **overrides)
        scores = workspace.evaluate_model(run.directory, run.export)
        is_audited = audit and row.scheme != "plain" and preset != "steps"
        audit_verdict = get_audit_verdict(workspace, run.export) if is_audited else ""
        metrics = [row.published, format_metric([scores]), scores["epochs"], format_histogram_accuracy(scores)]
        rows.append([row.scheme, row.network, *metrics, row.published_verdict, audit_verdict])
    headings = ["Scheme", "Network", "Published", preset, "Epochs", "Histogram", "Paper", "Audit"]
    workspace.write_table(f"qi-table-{preset}", headings, rows)


class MatrixLeak(NamedTuple):
    """What a learned permutation matrix leaks. Each value is a fraction."""

    key_match_rate: float  # blocks restored when the matrix is used as the inverse permutation
    nearest_is_neighbor_rate: float  # adjacent blocks learn similar columns
    nc: float  # of a layout built from the column similarities


def measure_matrix_leak(matrix: np.ndarray) -> MatrixLeak:
    """`matrix` has its columns in the plain image's order."""
    block_count = len(matrix)
    blocks_per_axis = math.isqrt(block_count)
    _, matched = linear_sum_assignment(-np.abs(matrix))

    positions = np.indices((blocks_per_axis, blocks_per_axis)).reshape(2, -1).T
    is_adjacent = np.abs(positions[:, None] - positions).sum(-1) == 1
    shuffle = np.random.default_rng(0).permutation(block_count)  # hides the true order from the attack
    by_similarity = (-np.corrcoef(matrix[:, shuffle].T)).argsort(1)
    nearest = shuffle[by_similarity[:, 1]]

    rank = by_similarity.argsort(1)
    mutual_rank = np.minimum((rank + rank.T) / 2, 12)
    layout = shuffle[embed_in_grid(np.sqrt(mutual_rank), blocks_per_axis)]
    return MatrixLeak(
        key_match_rate=np.mean(matched == np.arange(block_count)),
        nearest_is_neighbor_rate=is_adjacent[shuffle, nearest].mean(),
        nc=is_adjacent[np.ix_(layout, layout)][is_adjacent].mean(),
    )


PUBLISHED_LAMBDA = 0.0001


@main.command("qi-matrix")
@preset_option
@epochs_option
@only_option
@pass_workspace
def analyze_qi_matrix(workspace: Workspace, preset: str, epochs: int | None, only: tuple[int, ...]) -> None:
    """Measure whether the learned matrix leaks the key, and the effect of its penalty weight."""
    rows = []
    for weight in select_rows([0, PUBLISHED_LAMBDA, 1.0], only):
        overrides: dict[str, float] = {"epochs": epochs} if epochs else {}
        if weight != PUBLISHED_LAMBDA:
            overrides["penalty_weight"] = weight
        run = train_qi_model(workspace, preset, QiRow("block-scramble", "ConvMixer + matrix"), **overrides)

        model = load_model(run.directory / "model.pt")
        spec = model.spec.cipher
        plan = Cipher.from_spec(workspace.get_key(), spec).plan((spec.channels, spec.size, spec.size), "")
        layer = model.body.permutation
        with torch.no_grad():
            penalty = float(layer.penalty())
            leak = measure_matrix_leak(layer.matrix.numpy()[:, np.argsort(plan.source)])
        accuracy = format_metric([workspace.evaluate_model(run.directory, run.export)])
        rows.append([weight, accuracy, f"{penalty:.3f}", *(f"{rate:.1%}" for rate in leak)])
    headings = ["Lambda", "Accuracy", "L_U", "Blocks restored", "Nearest column is adjacent", "Nc from similarity"]
    workspace.write_table(f"qi-matrix-{preset}", headings, rows)


SMALL_FINETUNING = {"pretrained": False, "dim": 128, "depth": 4, "batch_size": 16}
FINETUNING: dict[str, dict[str, Any]] = {
    "small": SMALL_FINETUNING | {"epochs": 30},
    "medium": SMALL_FINETUNING | {"epochs": 100},
    "full": {},
    "steps": {"pretrained": False} | SMOKE_TEST_SETTINGS,
}


@main.command("qi-finetune")
@preset_option
@pass_workspace
def reproduce_qi_finetuning(workspace: Workspace, preset: str) -> None:
    """Qi et al., Table 2, on Imagenette: fine-tune a plain ConvMixer on ciphertext, with a new matrix.

    `full` starts from timm's ImageNet weights. The others first train the plain network themselves.
    """
    source = workspace.create_subset("imagenette", {"train": 2, "val": 1}) if preset == "steps" else "imagenette"
    classes = ",".join(
        sorted(directory.name for directory in (workspace.data_directory / "imagenette/train").iterdir())
    )
    settings = dict(FINETUNING[preset])
    rows = []
    for scheme, published in (("plain", 76.94), ("block-scramble", 63.72)):
        export = workspace.export_images(source, scheme, "--block-size", 14, "--classes", classes)
        name = f"qi-finetune-{preset}-{scheme}"
        run = workspace.train_bundle(
            name, "convmixer", export, "qi_imagenet", permutation=scheme != "plain", **settings
        )
        if preset != "full":
            settings["finetune_from"] = run / "model.pt"
        scores = workspace.evaluate_model(run, export, "validation")
        rows.append([scheme, published, format_metric([scores], interval=True), format_histogram_accuracy(scores)])
    workspace.write_table(
        f"qi-finetune-{preset}", ["Scheme", "Published, ImageNet", f"{preset}, validation", "Histogram"], rows
    )


if __name__ == "__main__":
    main()
