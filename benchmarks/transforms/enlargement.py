"""How enlarging an X-ray before encryption helps the jigsaw solver.

    python -m benchmarks.transforms.enlargement DATA WORK

Each image is center-cropped and resized back to 224 px. The attacker has one shifted copy.
"""

from itertools import product

import click
import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.common.workspace import Workspace, pass_workspace
from benchmarks.security.attacker import X_RAYS, Attacker

SIZE = 224
FACTORS = (1, 1.25, 1.5, 2, 3, 4)
MODES = ("area", "bilinear")  # `area` is the default of MONAI's `Resize`
SOLVED_IMAGE_COUNT = 4


def enlarge_center(images: np.ndarray, factor: float, mode: str) -> np.ndarray:
    crop_size = round(SIZE / factor)
    start = (SIZE - crop_size) // 2
    crops = torch.from_numpy(images[..., start : start + crop_size, start : start + crop_size]).float()
    return F.interpolate(crops, (SIZE, SIZE), mode=mode).round().byte().numpy()


@click.command(help=__doc__)
@pass_workspace
def main(workspace: Workspace) -> None:
    rows = []
    for zones, factor, mode in product((1, 7), FACTORS, MODES):
        if factor == 1 and mode != MODES[0]:
            continue
        attacker = Attacker(workspace, X_RAYS, SIZE, zones)
        attacker.images = enlarge_center(attacker.images, factor, mode)
        attacker.targets = attacker.images[:SOLVED_IMAGE_COUNT]
        match_rate = attacker.measure_unique_match_rate()
        nc = attacker.run_gradient_jigsaw(copy_count=1).nc
        rows.append([zones, factor, mode, f"{match_rate:.2f}", f"{nc:.2f}"])
        print(rows[-1], flush=True)
    workspace.write_table("enlargement", ["Zones", "Factor", "Interpolation", "Unique matches", "Nc"], rows)


if __name__ == "__main__":
    main()
