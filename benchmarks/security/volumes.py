"""What volumes leak: python -m benchmarks.security.volumes COMMAND DATA WORK

DATA has Cranium.inv3 and ch2.nii.gz in any subdirectory. That is /usr/share, after
`apt-get install invesalius-examples mricron-data`.
"""

import shutil
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from PIL import Image

from benchmarks.common.workspace import Workspace, pass_workspace
from benchmarks.security.faces import TRAINING_COUNT, Population, compute_front_depth, correlate_arrays, extract_relief
from benchmarks.security.heads import SIZE, Head, find_head_files, read_head, register_mask, segment_head
from monai_ppe import Cipher
from monai_ppe.audit.attack_registry import ATTACKS
from monai_ppe.audit.attack_result import run_attack
from monai_ppe.audit.attacks.learned_edges import train_edge_model
from monai_ppe.audit.attacks.outline import draw_outline, measure_areas
from monai_ppe.audit.image_store import TARGET_COUNT, select_evenly
from monai_ppe.audit.sample import AuditSample
from monai_ppe.audit.shifted_copies import (
    compute_unique_match_rate,
    encrypt_with_shifted_copies,
    get_shifted_copy_limits,
    solve_with_shifted_copies,
)
from monai_ppe.audit.volume_outline import compute_dice, render_surface
from monai_ppe.core.approved_settings import get_max_visible_bits
from monai_ppe.core.cipher_spec import clear_masked_bits
from monai_ppe.jigsaw.adjacency_metrics import compare_adjacencies
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION

main = click.Group(help=__doc__)

ZONE_COUNTS = (1, 2, 4, 7, 8)
EDGE_TRAINING_STEPS = 1500
CONTROL_THUMBNAIL_SIZE = 28
WINDOWS_BY_HEAD = {"CT": ("soft-tissue",), "MR": ()}
# The head, its windows, and further options of `export`.
EXPORTS = (
    ("CT", ("soft-tissue",), ()),
    ("CT", ("brain",), ()),
    ("CT", ("bone",), ()),
    ("CT", ("brain", "bone", "lung"), ()),
    ("MR", (), ()),
    ("MR", (), ("--block-size", 8, "--public-data")),
)
LEARNED_WINDOWS = (("soft-tissue",), ("brain",))  # the exports that also get the learned solver, which is slow
WINDOW_PAIRS = (("soft-tissue", "41.5,400"), ("soft-tissue", "brain"), ("soft-tissue", "bone"))
JIGSAW_NAMES = (
    "Jigsaw, one image",
    "Adjacent slices",
    "Overlapping copies",
    "Jigsaw with a moved copy",
    "Learned jigsaw with a moved copy",
)


@main.command("limits")
@pass_workspace
def check_limits(workspace: Workspace) -> None:
    """Run the jigsaw attacks on exports of each head. Fails if default settings exceed a limit."""
    rows = []
    violations = []
    for head_name, windows, options in EXPORTS:
        name = " ".join(map(str, [head_name, *windows, *options]))
        sample = _export_head(workspace, head_name, windows, options)
        attacks = [attack for attack in ATTACKS if attack.name in JIGSAW_NAMES]
        if windows in LEARNED_WINDOWS:
            _train_edge_model(sample.full_size)
        else:
            attacks = [attack for attack in attacks if not attack.requires_training]
        results = [run_attack(attack, sample).to_dict() for attack in attacks]
        nc_by_name = {result["name"]: result["nc"] for result in results}
        rates = [compute_unique_match_rate(sample.decrypt_image(i), sample.cipher, sample.spec) for i in sample.ids]
        match_rate = np.mean([rate.raw for rate in rates])
        limits = get_shifted_copy_limits(sample.spec)
        is_over_limit = match_rate >= limits.unique_match_rate or max(nc_by_name.values()) >= limits.nc
        if not options and (is_over_limit or any(result["recovered"] for result in results)):
            violations.append(name)
        worst_scores = [max(result[score] for result in results) for score in ("worst_nc", "worst_detail")]
        scores = [match_rate, *map(nc_by_name.get, JIGSAW_NAMES), *worst_scores]
        rows.append([name, *("" if score is None else f"{score:.2f}" for score in scores)])
        print(rows[-1], flush=True)
    workspace.write_table("volume-limits", ["Head", "Unique matches", *JIGSAW_NAMES, "Worst Nc", "Worst Detail"], rows)
    if violations:
        raise click.ClickException(f"A limit is exceeded for {', '.join(violations)}.")


def _train_edge_model(sample: AuditSample) -> None:
    """The model trains on the attacked volume, which favors the attacker."""
    slices = clear_masked_bits(sample.load_images(sample.ids).plaintext, sample.spec.visible_bits)
    torch.manual_seed(0)
    sample.edge_model = train_edge_model(slices, sample.spec.block_size, EDGE_TRAINING_STEPS, np.random.default_rng(0))


def _export_head(workspace: Workspace, head_name: str, windows: tuple[str, ...], options: tuple) -> AuditSample:
    tag = "".join(f"-{value}" for value in (*windows, *options))
    source = workspace.directory / f"source-{head_name}"
    source.mkdir(exist_ok=True)
    shutil.copy(find_head_files(workspace)[head_name], source)
    window_options = [value for window in windows for value in ("--window", window)]
    key = head_name + tag  # one key would exclude a head that it has sent with other settings
    export = workspace.export_images(source, "tiles", *window_options, *options, key=key, tag=tag)
    return AuditSample(export, workspace.get_key(key))


@main.command("windows")
@pass_workspace
def measure_window_pairs(workspace: Workspace) -> None:
    """Attack the CT head in two exports with different windows, given which of their tiles belong together."""
    bits = get_max_visible_bits(1, SIZE, zones=1)
    cipher = Cipher(workspace.get_key(), visible_bits=bits)
    spec = cipher.describe(3, SIZE, PREPROCESSING_VERSION)
    rows = []
    for windows in WINDOW_PAIRS:
        slices = read_head("CT", find_head_files(workspace)["CT"], windows).slices  # a channel for each window
        scores = []
        for image in slices[select_evenly(np.arange(len(slices)), TARGET_COUNT)]:
            puzzles = [encrypt_with_shifted_copies(image, cipher, spec, copy_count) for copy_count in (0, 1)]
            solutions = [solve_with_shifted_copies(puzzle, spec) for puzzle in puzzles]
            nc_values = [compare_adjacencies(image, solution, spec.block_size, bits).nc for solution in solutions]
            scores.append([*nc_values, compute_unique_match_rate(image, cipher, spec).raw])
        rows.append([" and ".join(windows), *(f"{score:.2f}" for score in np.mean(scores, axis=0))])
        print(rows[-1], flush=True)
    workspace.write_table("windows", ["Windows", "Nc", "Nc with a shifted copy", "Unique matches"], rows)


def _read_heads(workspace: Workspace) -> list[Head]:
    return [read_head(name, path, WINDOWS_BY_HEAD[name]) for name, path in find_head_files(workspace).items()]


@main.command("outline")
@pass_workspace
def draw_outlines(workspace: Workspace) -> None:
    """Fit a smooth surface, and the other head, to each zone's exact area. Saves outline-HEAD.png."""
    heads = _read_heads(workspace)
    masks = [segment_head(head.slices) for head in heads]
    rows = []
    for head, original, other in zip(heads, masks, masks[::-1]):
        prior = register_mask(other, original)
        columns = {"No ciphertext": (original, prior)}
        for zones in ZONE_COUNTS:
            areas = measure_areas(original, zones)
            columns[str(zones)] = (draw_outline(areas, SIZE), draw_outline(areas, SIZE, prior))
        for name, drawings in columns.items():
            cells = [_score_outline(head, original, drawn) for drawn in drawings]
            rows.append([head.name, name, "" if drawings[0] is original else cells[0], cells[1]])
            print(rows[-1], flush=True)
        shape = (round(len(original) * head.slice_spacing / head.pixel_spacing), SIZE)
        views = [
            [render_surface(view, shape) for drawn in drawings for view in (drawn, drawn.swapaxes(1, 2))]
            for drawings in columns.values()
        ]
        _save_columns(workspace.directory / f"outline-{head.name}.png", views)
    workspace.write_table("outline", ["Head", "Zones", "Smooth: Dice / relief", "Other head: Dice / relief"], rows)


def _score_outline(head: Head, original: np.ndarray, drawn: np.ndarray) -> str:
    reliefs = [
        extract_relief(compute_front_depth(masks), head.slice_spacing, head.pixel_spacing)
        for masks in (original, drawn)
    ]
    return f"{compute_dice(original, drawn):.2f} / {correlate_arrays(*reliefs):.2f}"


@main.command("faces")
@pass_workspace
def predict_faces(workspace: Workspace) -> None:
    """Measure how much of the CT head's individual facial relief a trained attacker predicts. Saves faces.png."""
    population = Population(workspace, read_head("CT", find_head_files(workspace)["CT"], WINDOWS_BY_HEAD["CT"]))
    settings = {f"features, zones {zones}": partial(population.encrypt_features, zones) for zones in (1, 2)}
    settings |= {f"tiles, zones {zones}": partial(population.describe_tiles, zones) for zones in (1, 2, 4, 8)}
    settings["Control: thumbnails"] = partial(population.describe_thumbnails, CONTROL_THUMBNAIL_SIZE)
    rows = []
    columns = [population.depth_maps[TRAINING_COUNT:]]
    for name, compute_representations in settings.items():
        columns.append(population.predict_faces(compute_representations()))
        rows.append([name, f"{population.score_faces(columns[-1]):.0%}"])
        print(rows[-1], flush=True)
    views = [list(map(population.render_face, column)) for column in columns]
    _save_columns(workspace.directory / "faces.png", views)
    workspace.write_table("faces", ["Setting", "Variance explained"], rows)


def _save_columns(path: Path, columns: list[list[np.ndarray]]) -> None:
    Image.fromarray(np.hstack([np.hstack(column)[0] for column in columns])).save(path)


if __name__ == "__main__":
    main()
