"""Regenerate the papers' figures and the README's overview: python -m benchmarks.papers.figures COMMAND OUT"""

import atexit
import math
import shutil
import tempfile
from functools import cache
from pathlib import Path

import click
import numpy as np
import torch
from matplotlib.figure import Figure
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.common.workspace import run_cli
from monai_ppe import BlockOrient, Cipher, PermutedConvMixer, Plan, generate_key
from monai_ppe.audit.attack_registry import ATTACKS, LEARNED_RECONSTRUCTION
from monai_ppe.audit.attack_result import AttackResult, ImageResult, run_attack
from monai_ppe.audit.sample import AuditSample
from monai_ppe.owner.cipher.engine import Engine
from monai_ppe.owner.cipher.plan import Geometry
from monai_ppe.owner.cipher.schemes import SCHEMES
from monai_ppe.owner.images.readers import read_frames
from monai_ppe.server.data.augmentation import BatchAugmentation
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.networks.adaptnet import AdaptNet
from monai_ppe.workflows.assets import get_asset_directory

main = click.Group(help=__doc__)
output_argument = click.argument("output_directory", metavar="OUT", type=click.Path(path_type=Path))
SAMPLES = get_asset_directory("sample_data")


@cache
def get_temporary_directory() -> Path:
    directory = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, directory)
    return directory


@cache
def get_key() -> Path:
    key_file = get_temporary_directory() / "key"
    generate_key(key_file)
    return key_file


def save_image_grid(path: Path, rows: list[dict[str, np.ndarray]]) -> None:
    columns = max(map(len, rows))
    figure = Figure(figsize=(2.1 * columns, 2.3 * len(rows) + 0.3), layout="constrained")
    for row, panels in zip(rows, figure.subplots(len(rows), columns, squeeze=False)):
        for axes in panels:
            axes.axis("off")
        for axes, (title, image) in zip(panels, row.items()):
            axes.imshow(image.transpose(1, 2, 0).squeeze(), cmap="gray", vmin=0, vmax=255, interpolation="nearest")
            axes.set_title(title, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=112, pil_kwargs={"quality": 85} if path.suffix == ".jpg" else None)


def export_and_attack(source: Path, scheme: str, names: tuple[str, ...], zones: int = 1) -> dict[str, AttackResult]:
    export = get_temporary_directory() / f"{scheme}-{zones}"
    run_cli("export", source, export, "--key-file", get_key(), "--scheme", scheme, "--zones", zones, "--public-data")
    sample = AuditSample(export, get_key(), public_directory=SAMPLES / "chest/train" if zones > 1 else None)
    return {
        attack.name: run_attack(attack._replace(uses_full_size=True), sample)
        for attack in ATTACKS
        if attack.name in names
    }


@main.command("overview")
@output_argument
def plot_overview(output_directory: Path) -> None:
    """The README's overview image."""
    source = get_temporary_directory() / "eight"
    source.mkdir()
    for path in sorted((SAMPLES / "chest/test/opacity").iterdir())[:8]:
        shutil.copy(path, source)
    plaintext = next(read_frames(source / "000.jpg"))[1]

    def get_image_result(scheme: str, attack: str, zones: int = 1) -> ImageResult:
        image_results = export_and_attack(source, scheme, (attack,), zones)[attack].image_results
        return next(image_result for image_result in image_results if np.array_equal(image_result.plaintext, plaintext))

    published = get_image_result("etc-gray", "Jigsaw, many images")
    default = get_image_result("tiles", "Jigsaw, one image")
    zoned = get_image_result("tiles", LEARNED_RECONSTRUCTION, zones=7)
    ciphertexts = {
        "The hospital's image\n(a synthetic phantom)": plaintext,
        "Sent under\na published cipher": published.ciphertext,
        "Sent under\nour default": default.ciphertext,
        "Sent with\n7 zones": zoned.ciphertext,
    }
    reconstructions = {
        "": np.full_like(plaintext, 255),
        "Solved as a jigsaw,\nwith no key": published.aligned_reconstruction,
        "The jigsaw fails": default.aligned_reconstruction,
        "Reconstructed by a network\ntrained on such phantoms": zoned.reconstruction,
    }
    save_image_grid(output_directory / "overview.jpg", [ciphertexts, reconstructions])


@main.command("steps")
@output_argument
def plot_cipher_steps(output_directory: Path) -> None:
    """Fig. 2 of each paper: the cipher's steps, and the augmentations."""

    def render_stages(scheme: str, path: Path, middle_title: str) -> dict[str, np.ndarray]:
        cipher, image = Cipher(get_key(), scheme), next(read_frames(path))[1]
        plan, images = cipher.plan(image.shape, ""), {f"{scheme}: plain": image}
        identity_moves = np.tile(np.arange(plan.moves.shape[1]), (len(plan.moves), 1))
        partial_plans = (
            Plan(plan.source, plan.variant, identity_moves),
            Plan(plan.source, plan.variant, plan.moves),
            plan,
        )
        for title, step in zip(("blocks permuted", middle_title, "negated"), partial_plans):
            images[title] = np.empty_like(image)
            Engine(step, image.shape, cipher.block_size).apply(image[None], images[title][None])
        return images

    ahmad = render_stages("etc-gray", SAMPLES / "chest/test/opacity/000.jpg", "blocks rotated")
    ciphertext = ahmad["negated"]
    oriented = {
        f"corner, orientation {orientation}": BlockOrient(8, orientation)(ciphertext)[:, -32:, -32:]
        for orientation in range(8)
    }
    torch.manual_seed(0)
    augment = BatchAugmentation("conventional", DataSpec())
    augmented = augment({"image": torch.tensor(ciphertext[None])})["image"][0].numpy()
    qi = render_stages("block-scramble", SAMPLES / "colour/blobs/000.jpg", "values shuffled")
    corners = list(oriented.items())
    save_image_grid(
        output_directory / "steps.jpg",
        [qi, ahmad | {"conventional augmentation": augmented}, dict(corners[:4]), dict(corners[4:])],
    )


@main.command("attacks")
@output_argument
@click.option("--source", type=click.Path(exists=True, path_type=Path), default=SAMPLES / "colour")
def plot_attacks(output_directory: Path, source: Path) -> None:
    """Qi et al., Fig. 4, with our attack beside theirs."""
    results = export_and_attack(source, "block-scramble", ("FR, neighbours", "GAN", "ITN", "Unshuffle, then jigsaw"))
    first = results["GAN"].image_results[0]
    row = {"Plain": first.plaintext, "Encrypted": first.ciphertext}
    for name, attack_result in sorted(results.items()):
        image_result = attack_result.image_results[0]
        row[f"{name}\nSSIM {image_result.scores.ssim:.2f}"] = image_result.aligned_reconstruction
        metrics = attack_result.to_dict()
        print(f"{name}: mean SSIM {metrics['ssim']:.2f}, Detail {metrics['detail']:.2f}")
    save_image_grid(output_directory / "attacks.jpg", [row])


@main.command("cost")
@output_argument
def plot_network_cost(output_directory: Path) -> None:
    """Qi et al., Fig. 5 and eqs. 12 to 19, from the networks and the plans themselves."""
    networks = {
        "ConvMixer-512/16": lambda size: PermutedConvMixer(512, 16, 9, 16, size, 10, permutation=False),
        "with the matrix": lambda size: PermutedConvMixer(512, 16, 9, 16, size, 10),
        "ELE-AdaptNet and ShakeDrop": lambda size: AdaptNet(10, 3, size, size // 8, shared=False),
    }
    figure, sizes = Figure(figsize=(9, 3.4), layout="constrained"), (32, 64, 128, 224)
    panels = figure.subplots(1, 2)
    for (name, build), style in zip(networks.items(), ("o-", "x--", "s-")):
        costs = []
        for size in sizes:
            with torch.device("meta"), FlopCounterMode(display=False) as counter:
                network = build(size).eval()
                network(torch.zeros(1, 3, size, size))
            costs.append(
                (sum(parameter.numel() for parameter in network.parameters()) / 1e6, counter.get_total_flops() / 2e9)
            )
            print(f"{name}, {size} px: {costs[-1][0]:.2f} M parameters, {costs[-1][1]:.2f} G multiply-adds")
        for axes, values, label in zip(panels, zip(*costs), ("Parameters, millions", "Multiply-adds, billions")):
            axes.semilogy(sizes, values, style, label=name)
            axes.set(xlabel="Image size, px", ylabel=label, xticks=sizes)
    panels[0].legend()
    output_directory.mkdir(parents=True, exist_ok=True)
    figure.savefig(output_directory / "cost.svg")
    for scheme in SCHEMES:
        print(f"{scheme}: 2^{count_key_bits(scheme, 1):.0f} gray, 2^{count_key_bits(scheme, 3):.0f} RGB, at 224 px")


def count_key_bits(name: str, channels: int) -> float:
    """Return the entropy, in bits, of the values that a scheme draws from its stream."""

    class EntropyCounter:
        bits = 0.0

        def permutation(self, count: int) -> np.ndarray:
            self.bits += math.lgamma(count + 1) / math.log(2)
            return np.arange(count)

        def choices(self, count: int, options: int) -> np.ndarray:
            self.bits += count * math.log2(options)
            return np.zeros(count, int)

    scheme, counter = SCHEMES[name], EntropyCounter()
    block_size = Cipher(get_key(), name).block_size
    scheme.draw(counter, Geometry(channels * (1 + scheme.halves), block_size, (224 // block_size) ** 2))
    return math.floor(counter.bits)


if __name__ == "__main__":
    main()
