"""What the ciphers leak: python -m benchmarks.security.attacks COMMAND DATA WORK"""

from itertools import product
from typing import NamedTuple

import click
import cv2
import numpy as np
from skimage.restoration import wiener

from benchmarks.common.workspace import Workspace, pass_workspace
from benchmarks.security.attacker import CIFAR, IMAGE_SETS, X_RAYS, Attacker, ImageSet
from benchmarks.security.tile_localization import View, compute_known_zone_fraction, localize_tiles
from monai_ppe.audit.attack_registry import ATTACKS
from monai_ppe.audit.attacks.learned_reconstruction import reconstruct_images
from monai_ppe.audit.equivalent_resolution import compute_equivalent_resolution
from monai_ppe.audit.leaks import KNOWN_IMAGE, SAME_PATIENT, find_known_images, find_same_patient
from monai_ppe.audit.sample import AuditSample
from monai_ppe.audit.scores import score_reconstruction
from monai_ppe.audit.shifted_copies import get_shifted_copy_limits
from monai_ppe.core.approved_settings import MAX_ZONES, MIN_ZONE_SIZE, TILE_SIZE
from monai_ppe.core.cipher_spec import clear_masked_bits

main = click.Group(help=__doc__)

SIZES = (16, 32, 64, 112, 224, 448)
WIENER_BALANCE = 0.0001  # the best of four powers of ten, for the attacker


class Setting(NamedTuple):
    size: int
    zones: int


@main.command("limits")
@pass_workspace
def check_limits(workspace: Workspace) -> None:
    """Check both limits for an attacker with one shifted copy, on each image set. Fails if one is exceeded."""
    rows = []
    violations = []
    for image_set in IMAGE_SETS:
        max_zones = min(7, image_set.size // MIN_ZONE_SIZE)
        for zones in (1, max_zones):
            attacker = Attacker(workspace, image_set, image_set.size, zones)
            match_rate = attacker.measure_unique_match_rate()
            jigsaw_scores = attacker.run_best_jigsaw(copy_count=1)
            limits = get_shifted_copy_limits(attacker.spec)
            if image_set.is_checked and (match_rate >= limits.unique_match_rate or jigsaw_scores.nc >= limits.nc):
                violations.append(f"{image_set.name} with {zones} zones")
            metrics = [f"{value:.2f}" for value in (match_rate, jigsaw_scores.nc, jigsaw_scores.loose_nc)]
            rows.append([image_set.name, image_set.size, zones, attacker.spec.visible_bits, *metrics])
            print(rows[-1], flush=True)
    workspace.write_table(
        "limits", ["Images", "Size", "Zones", "Visible bits", "Unique matches", "Nc", "Loose Nc"], rows
    )
    if violations:
        raise click.ClickException(f"A limit is exceeded for {', '.join(violations)}.")


@main.command("bits")
@pass_workspace
def check_visible_bits(workspace: Workspace) -> None:
    """Check each approved setting on its worst image set, also with one more bit. Nc is the gradient solver's."""
    settings = [
        Setting(size, zones)
        for size, zones in product(SIZES, (1, 2, 4, 7, MAX_ZONES))
        if size % (zones * TILE_SIZE) == 0 and size // zones >= MIN_ZONE_SIZE
    ]
    rows = []
    violations = []
    for channels, setting in product((1, 3), settings):
        image_sets = [image_set for image_set in IMAGE_SETS if image_set.is_checked and image_set.channels == channels]
        image_sets = [image_set for image_set in image_sets if image_set.max_size >= setting.size]
        attackers = [Attacker(workspace, image_set, *setting) for image_set in image_sets]
        if not attackers:
            continue
        spec = attackers[0].spec
        match_rate = max(attacker.measure_unique_match_rate() for attacker in attackers)
        rate_with_extra_bit = ""
        if spec.visible_bits < 8:
            rates = [attacker.measure_unique_match_rate(extra_bits=1) for attacker in attackers]
            rate_with_extra_bit = f"{max(rates):.3f}"
        solved = attackers if setting.size < 224 else []  # `limits` has 224
        nc = max((attacker.run_gradient_jigsaw(copy_count=1).nc for attacker in solved), default=None)
        limits = get_shifted_copy_limits(spec)
        if match_rate >= limits.unique_match_rate or (nc or 0) >= limits.nc:
            violations.append(str(spec))
        rows.append(
            [channels, *setting, spec.visible_bits, f"{match_rate:.3f}", rate_with_extra_bit, f"{nc:.2f}" if nc else ""]
        )
        print(rows[-1], flush=True)
    workspace.write_table(
        "bits", ["Channels", "Size", "Zones", "Visible bits", "Unique matches", "With one more bit", "Nc"], rows
    )
    if violations:
        raise click.ClickException(f"A limit is exceeded for {', '.join(violations)}.")


@main.command("copies")
@pass_workspace
def measure_shifted_copies(workspace: Workspace) -> None:
    """Measure what 2, 4, 16 and 64 copies of an X-ray leak, and the three pairs of exports that `export` excludes."""
    unzoned = Attacker(workspace, X_RAYS, 224, zones=1)
    zoned = Attacker(workspace, X_RAYS, 224, zones=7)
    rows = []
    for count in (1, 2, 4, 16, 64):
        # Each group of four covers every sub-tile shift. Further groups shift by whole tiles, evenly over a zone.
        groups_per_axis = round(max(1, count / 4) ** 0.5)
        offsets = [16 * step // groups_per_axis for step in range(groups_per_axis)]
        phases = min(count - 1, 2)  # the solver uses the horizontally and vertically shifted copies
        reconstructions = [
            _reconstruct_by_localization(zoned, image, list(product(offsets, offsets))) for image in zoned.targets
        ]
        thumbnail_size = compute_equivalent_resolution(zoned.targets, np.stack(reconstructions)).thumbnail_size
        scores = [f"{attacker.run_best_jigsaw(phases).nc:.2f}" for attacker in (unzoned, zoned)]
        rows.append([count, *scores, f"{thumbnail_size} px"])
    workspace.write_table("copies", ["Copies", "Nc, no zones", "Nc, 7 zones", "Tile localization, 7 zones"], rows)

    eight_zones = Attacker(workspace, X_RAYS, 224, zones=8)
    large_tiles = Attacker(workspace, X_RAYS, 224, zones=1, block_size=4)
    fractions = []
    for image in zoned.targets:
        original_view = _create_view(zoned, image)
        shifted_view = _create_view(zoned, image, (0, 1))
        edge_columns = localize_tiles([original_view, shifted_view], TILE_SIZE).certain_fraction[:, ::16]
        two_grids = localize_tiles([original_view, _create_view(eight_zones, image)], TILE_SIZE).certain_fraction
        large = clear_masked_bits(large_tiles.cipher.scramble(image[None])[0], zoned.spec.visible_bits)
        fractions.append(
            (edge_columns.mean(), two_grids.mean(), compute_known_zone_fraction(large, original_view, TILE_SIZE))
        )
    edge_fraction, grid_fraction, zone_fraction = np.mean(fractions, 0)
    pairs = [
        ["A copy moved by one whole tile", f"{edge_fraction:.0%} of the tiles in each zone's edge column"],
        ["The same image with 8 zones", f"The position of {grid_fraction:.0%} of the tiles in a 14 x 14 grid"],
        ["The same image with tiles of 4 px", f"The zone of {zone_fraction:.0%} of those tiles"],
    ]
    workspace.write_table("pairs", ["The server holds an image with 7 zones, and", "It learns"], pairs)


def _create_view(attacker: Attacker, image: np.ndarray, shift: tuple[int, int] = (0, 0)) -> View:
    shifted = np.roll(image, (-TILE_SIZE * shift[0], -TILE_SIZE * shift[1]), (1, 2))
    ciphertext = attacker.cipher.scramble(shifted[None])[0]
    return View(clear_masked_bits(ciphertext, attacker.spec.visible_bits), attacker.spec.zones, shift)


def _reconstruct_by_localization(attacker: Attacker, image: np.ndarray, shifts: list[tuple[int, int]]) -> np.ndarray:
    """Return the localized tiles' cell brightness, interpolated to the image size."""
    brightness = localize_tiles([_create_view(attacker, image, shift) for shift in shifts], TILE_SIZE).brightness
    cells_per_axis = attacker.spec.zones * round(len(shifts) ** 0.5)
    cells = cv2.resize(brightness, (cells_per_axis, cells_per_axis), interpolation=cv2.INTER_AREA)
    return _upsample_cells(attacker, cells)


def _upsample_cells(attacker: Attacker, cells: np.ndarray) -> np.ndarray:
    """Upsample a grid of visible-bit brightness values to a uint8 CHW image."""
    size = attacker.spec.size
    masked_bits_mean = (255 - attacker.spec.visible_mask) / 2
    image = cv2.resize(cells + masked_bits_mean, (size, size), interpolation=cv2.INTER_CUBIC)
    return image.clip(0, 255).round().astype(np.uint8)[None]


@main.command("changed-copies")
@pass_workspace
def measure_perturbed_copies(workspace: Workspace) -> None:
    """Measure what zoned copies leak after intensity jitter and JPEG compression, when `export` cannot match them."""
    zoned = Attacker(workspace, X_RAYS, 224, zones=7)
    rng = np.random.default_rng(0)
    rows = []
    for copies_per_axis in (1, 2, 4, 8):
        reconstructions = [_reconstruct_from_zone_means(zoned, image, copies_per_axis, rng) for image in zoned.targets]
        quality = compute_equivalent_resolution(zoned.targets, np.stack(reconstructions))
        rows.append([copies_per_axis**2, f"{quality.thumbnail_size} px"])
    workspace.write_table("changed-copies", ["Copies", "As a thumbnail of"], rows)


def _reconstruct_from_zone_means(
    attacker: Attacker, image: np.ndarray, copies_per_axis: int, rng: np.random.Generator
) -> np.ndarray:
    """Interleave the copies' zone means, which sample the box-filtered image, and deconvolve the result."""
    zones = attacker.spec.zones
    tiles_per_step = image.shape[-1] // (zones * copies_per_axis * TILE_SIZE)
    original = _create_view(attacker, image).image
    samples = np.zeros((zones * copies_per_axis,) * 2)
    for row, column in product(range(copies_per_axis), repeat=2):
        copy = _perturb_image(image, rng) if row or column else image
        ciphertext = _create_view(attacker, copy, (row * tiles_per_step, column * tiles_per_step)).image[0]
        normalized = (ciphertext - ciphertext.mean()) / ciphertext.std() * original.std() + original.mean()
        zone_means = cv2.resize(normalized, (zones, zones), interpolation=cv2.INTER_AREA)
        samples[row::copies_per_axis, column::copies_per_axis] = zone_means

    box = np.full((copies_per_axis, copies_per_axis), 1 / copies_per_axis**2)
    cells = wiener(samples, box, balance=WIENER_BALANCE, clip=False)
    cells = np.roll(cells, (copies_per_axis - 1) // 2, (0, 1))  # each sample is indexed by its box's corner
    return _upsample_cells(attacker, cells)


def _perturb_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    jittered = image[0] * rng.uniform(0.9, 1.1) + rng.uniform(-10, 10)
    _, jpeg = cv2.imencode(".jpg", jittered.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 75])
    return cv2.imdecode(jpeg, cv2.IMREAD_GRAYSCALE)[None]


@main.command("redraw")
@pass_workspace
def measure_learned_reconstruction(workspace: Workspace) -> None:
    """Measure the learned reconstruction attack on 64 held-out images, after training on 1,500."""
    rows = []
    nih = ImageSet("nih-findings", "nih-findings", channels=1)
    for image_set, zone_counts in ((nih, (1, 2, 4, 7)), (CIFAR, (1, 2, 4))):
        images = image_set.read_images(workspace, image_set.size, count=1564)
        targets, public_images = np.split(images, [64])
        mean_image = public_images.mean(0).round().astype(np.uint8)
        baseline = compute_equivalent_resolution(targets, np.stack([mean_image] * len(targets)))
        rows.append([image_set.name, "No ciphertext", f"{baseline.psnr:.1f}", f"{baseline.thumbnail_size} px", ""])
        for zones in zone_counts:
            attacker = Attacker(workspace, image_set, image_set.size, zones)
            reconstructions = reconstruct_images(attacker.cipher.scramble(targets), public_images, attacker.spec)
            quality = compute_equivalent_resolution(targets, reconstructions)
            details = [
                score_reconstruction(*pair, mean_image, None).scores.detail for pair in zip(targets, reconstructions)
            ]
            detail = f"{np.mean(details):.2f}, worst {max(details):.2f}"
            rows.append([image_set.name, zones, f"{quality.psnr:.1f}", f"{quality.thumbnail_size} px", detail])
            print(rows[-1], flush=True)
    workspace.write_table("redraw", ["Images", "Zones", "dB", "As a thumbnail of", "Detail"], rows)


@main.command("table")
@pass_workspace
def audit_schemes(workspace: Workspace) -> None:
    """Audit each scheme. A cell has Nc (where defined), SSIM and Detail. Bold marks a recovery."""
    xrays = workspace.create_subset("covid-cxr", {"test": 100})
    thorough = ("--thorough", "--public", workspace.data_directory / "covid-cxr/train")
    tiles_reports = {
        "tiles, X-rays": workspace.audit_export(workspace.export_images(xrays, "tiles")),
        "tiles, 7 zones, X-rays": workspace.audit_export(
            workspace.export_images(xrays, "tiles", "--zones", 7, tag="-7"), *thorough
        ),
        "tiles of 4 px, X-rays": workspace.audit_export(
            workspace.export_images(xrays, "tiles", "--public-data", "--block-size", 4, tag="-4")
        ),
        "tiles, photographs": workspace.audit_export(workspace.export_images("imagenette", "tiles", "--public-data")),
    }
    published = {"etc-gray, X-rays": workspace.audit_export(workspace.export_images(xrays, "etc-gray"))}
    for scheme in ("block-scramble", "etc", "le", "ele", "pixel", "vit-enc"):
        published[scheme] = workspace.audit_export(workspace.export_images("imagenette", scheme))

    for name, reports in (("attacks-tiles", tiles_reports), ("attacks-published", published)):
        by_name = [{entry["name"]: entry for entry in report["attacks"]} for report in reports.values()]
        rows = [["No ciphertext", *(_format_cell(report["without_ciphertext"]) for report in reports.values())]]
        rows += [[attack.name, *(_format_cell(entry.get(attack.name)) for entry in by_name)] for attack in ATTACKS]
        workspace.write_table(name, ["Attack", *reports], [row for row in rows if any(row[1:])])


def _format_cell(metrics: dict | None) -> str:
    if metrics is None:
        return ""
    text = " / ".join(f"{metrics[name]:.2f}" for name in ("nc", "ssim", "detail") if metrics[name] is not None)
    return f"**{text}**" if metrics.get("recovered") else text


@main.command("leaks")
@pass_workspace
def measure_leaks(workspace: Workspace) -> None:
    """Measure membership inference and re-identification under `tiles`, with no zones and with 7."""
    columns = []
    for zones in (1, 7):
        column = {}
        export = workspace.export_dataset("nih-findings", "tiles", "--zones", zones)
        sample = AuditSample(export, workspace.find_export_key(export))
        for name, leak in ((KNOWN_IMAGE, find_known_images(sample)), (SAME_PATIENT, find_same_patient(sample))):
            column[f"{name} in nih-findings"] = f"{leak.found} of {leak.trials} (chance {leak.chance:.2%})"
        columns.append(column)
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    workspace.write_table("leaks", ["Attack", "No zones", "7 zones"], rows)


if __name__ == "__main__":
    main()
