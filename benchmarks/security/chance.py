"""Nc before and after its correction for chance: python -m benchmarks.security.chance DATA WORK"""

from collections.abc import Iterator

import click
import numpy as np

from benchmarks.common.workspace import Workspace, pass_workspace
from benchmarks.security.attacker import IMAGE_SETS, SOLVED_IMAGE_COUNT, X_RAYS
from monai_ppe import Cipher
from monai_ppe.audit.shifted_copies import encrypt_with_shifted_copies, solve_with_shifted_copies
from monai_ppe.jigsaw.adjacency_metrics import compare_adjacencies
from monai_ppe.owner.images.letterbox import letterbox_image
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.images.volumes import prepare_volume, read_volume
from sample_data.make_volumes import draw_phantom

SIZE = 224


@click.command(help=__doc__)
@pass_workspace
def main(workspace: Workspace) -> None:
    rows = []
    for name, images, block_size in _list_cases(workspace):
        cells = []
        for zones in (1, 7):
            cipher = Cipher(workspace.get_key(), block_size=block_size, zones=zones)
            nc, corrected_nc = np.mean([_attack_image(image, cipher) for image in images], axis=0)
            cells.append(f"{nc:.2f} / {corrected_nc:.2f}")
        rows.append([name, *cells])
        print(rows[-1], flush=True)
    workspace.write_table("chance", ["Images", "No zones", "7 zones"], rows)


def _list_cases(workspace: Workspace) -> Iterator[tuple[str, list[np.ndarray], int]]:
    """Yield a name, CHW images and their tile size."""
    phantoms = [draw_phantom(seed, shape=(1, 64, 64), noise=2).values for seed in range(SOLVED_IMAGE_COUNT)]
    slices = [((values + 1000) / 2000 * 255).astype(np.uint8) for values in phantoms]
    yield "A CT phantom in a window of 2,000 HU", [letterbox_image(image, SIZE) for image in slices], 2

    paths = sorted((workspace.data_directory / "adrenal-3d/images").iterdir())[:SOLVED_IMAGE_COUNT]
    volumes = [prepare_volume(read_volume([path]), size=SIZE, redact_text=False).pixels for path in paths]
    yield "adrenal-3d", [max(volume, key=np.count_nonzero) for volume in volumes], 2

    for image_set in (*(image_set for image_set in IMAGE_SETS if not image_set.is_checked), X_RAYS):
        yield image_set.name, list(image_set.read_images(workspace, SIZE, SOLVED_IMAGE_COUNT)), 2
    yield "X-rays, tiles of 4 px", list(X_RAYS.read_images(workspace, SIZE, SOLVED_IMAGE_COUNT)), 4


def _attack_image(image: np.ndarray, cipher: Cipher) -> tuple[float, float]:
    spec = cipher.describe(len(image), SIZE, PREPROCESSING_VERSION)
    solution = solve_with_shifted_copies(encrypt_with_shifted_copies(image, cipher, spec, copy_count=1), spec)
    adjacencies = compare_adjacencies(image, solution, spec.block_size, spec.visible_bits)
    return adjacencies.nc, adjacencies.corrected_nc


if __name__ == "__main__":
    main()
