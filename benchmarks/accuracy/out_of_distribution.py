"""How often `predict` flags an image as out of distribution: python -m benchmarks.accuracy.out_of_distribution DATA

The detector reads only each image's tile multiset, which encryption preserves, so plaintext gives the same rates.
"""

import random
from collections.abc import Iterable
from pathlib import Path

import click
import numpy as np

from monai_ppe.core.approved_settings import get_max_visible_bits
from monai_ppe.core.errors import PPEError
from monai_ppe.core.ood_detector import MahalanobisDetector
from monai_ppe.owner.images.letterbox import convert_channels
from monai_ppe.owner.images.preprocessing import prepare_file

SIZE = 224
TRAINING_IMAGE_COUNT = 1000
TEST_IMAGE_COUNT = 500
X_RAYS = ("nih-findings", "pneumonia", "covid-cxr")


def load_gray_images(paths: Iterable[Path], count: int) -> list[np.ndarray]:
    files = sorted(path for path in paths if path.is_file() and path.suffix != ".csv")
    random.Random(1).shuffle(files)
    images = []
    for path in files[:count]:
        try:
            (image,) = prepare_file(path, size=SIZE, redact_text=False, slices="middle")
        except PPEError as error:
            click.echo(f"{path}: {error}", err=True)
            continue
        images.append(convert_channels(image.pixels, 1))
    return images


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    scans = load_gray_images(data.glob("dicom-hard/*"), TEST_IMAGE_COUNT)
    photographs = load_gray_images(data.glob("imagenette/**/*"), TEST_IMAGE_COUNT)
    headings = [
        "Trained on",
        f"{TEST_IMAGE_COUNT} more of that set",
        "Those, as negatives",
        f"{len(scans)} CT, MR and ultrasound images",
        f"{len(photographs)} gray photographs",
    ]
    click.echo(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for name in X_RAYS:
        images = load_gray_images(data.glob(f"{name}/**/*"), TRAINING_IMAGE_COUNT + TEST_IMAGE_COUNT)
        detector = MahalanobisDetector.fit(images[:TRAINING_IMAGE_COUNT], get_max_visible_bits(1, SIZE, 1))
        held_out = images[TRAINING_IMAGE_COUNT:]
        negatives = [255 - image for image in held_out]
        rates = [
            np.mean([detector.is_out_of_distribution(image) for image in group])
            for group in (held_out, negatives, scans, photographs)
        ]
        click.echo(f"| `{name}` | {' | '.join(f'{rate:.1%}' for rate in rates)} |")


if __name__ == "__main__":
    main()
