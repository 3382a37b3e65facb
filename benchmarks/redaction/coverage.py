"""Measure the text detector on real images: the area it redacts in text-free images, and the names it covers.

    python -m benchmarks.redaction.coverage DATA EXTRA --split test --output-directory /tmp/redacted

EXTRA contains files from three packages, and a directory `fonts` of fonts that the detector was not trained on:

    Debian's invesalius-examples    Cranium.inv3
    Debian's mricron-data           ch2.nii.gz, inia19-t1-brain.nii.gz
    PyPI's deid-data                ultrasound-multiframe.dcm, GREYSCALE_CINE.dcm (unzipped)

The published figures use these fonts, from Debian: Caladea, Cantarell, Carlito, FreeMono, FreeSerif, Go, Go Mono,
Inconsolata, Lato (regular and italic), and Open Sans (regular, bold and condensed bold).
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np
from numpy.random import Generator

from benchmarks.redaction.images import ImageEntry, load_full_size_x_rays, load_modalities
from benchmarks.redaction.names import STYLES, TextSpec, burn_name
from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.text import find_text

MAX_REDACTED_FRACTION = 0.02
TEXT_PRESENT_PATH = Path(__file__).with_name("text_present.txt")
ANGLE_STEP = 15  # degrees
FONT_SIZES = (10, 14, 20, 28)

type Detector = Callable[[np.ndarray], Sequence[Box]]


class Trial(NamedTuple):
    modality: str
    spec: TextSpec
    groups: list[str]  # the reported figures that count it


def detect_boxes(image: np.ndarray) -> Sequence[Box]:
    return find_text(image).boxes


def create_pp_ocr_detector(model_path: Path) -> Detector:
    """PaddleOCR's detector, with its default thresholds. A small image is upscaled by 2, so that small text is found.

    In a text-free image it often detects the whole patient as one character, so boxes that thick are dropped.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)

    def detect(image: np.ndarray) -> list[Box]:
        _, height, width = image.shape
        scale = min(2, 960 / max(height, width))
        shape = [32 * max(1, round(length * scale / 32)) for length in (width, height)]
        planes = np.stack([cv2.resize(plane, shape) for plane in np.broadcast_to(image, (3, height, width))[::-1]])
        probabilities = session.run(None, {"x": np.float32(planes[None] / 127.5 - 1)})[0][0, 0]
        probabilities = cv2.resize(probabilities, (width, height))
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(np.uint8(probabilities > 0.3))
        boxes = []
        for label, (left, top, box_width, box_height, _) in enumerate(statistics.tolist()):
            is_thin = min(box_width, box_height) < max(height, width) / 10
            if label and is_thin and probabilities[labels == label].mean() > 0.5:
                margin = 2 + round(1.6 * box_width * box_height / (2 * (box_width + box_height)))
                box = Box(top, left, top + box_height, left + box_width)
                boxes.append(box.expand(margin, margin).clip(height, width))
        return boxes

    return detect


def report_redacted_area(
    modality: str, images: list[ImageEntry], detect: Detector, output_directory: Path | None
) -> None:
    """Public images contain real text too. Those that are listed in TEXT_PRESENT_PATH are counted separately."""
    with_text = {line for line in TEXT_PRESENT_PATH.read_text().splitlines() if not line.startswith("#")}
    detect(images[0][1])
    start_time = time.process_time()
    detections = [detect(image) for _, image in images]
    milliseconds = (time.process_time() - start_time) * 1000 / len(images)
    fractions = {}
    for (name, image), boxes in zip(images, detections):
        fractions[name] = create_box_mask(boxes, image.shape[1:]).mean()
        if output_directory and fractions[name] > MAX_REDACTED_FRACTION:
            save_outlined_image(output_directory / modality / f"{name}.png", image, boxes)
    over_limit = {name for name, fraction in fractions.items() if fraction > MAX_REDACTED_FRACTION}
    print(
        f"{modality}: {len(over_limit - with_text)} of {len(fractions.keys() - with_text)} "
        f"lose over {MAX_REDACTED_FRACTION:.0%}, "
        f"and {len(over_limit & with_text)} of {len(fractions.keys() & with_text)} that have text; "
        f"{np.mean(list(fractions.values())):.2%} redacted on average; {milliseconds:.2f} ms of CPU each",
        flush=True,
    )


def save_outlined_image(path: Path, image: np.ndarray, boxes: Sequence[Box]) -> None:
    canvas = cv2.merge(list(np.broadcast_to(image, (3, *image.shape[1:]))[::-1]))
    mask = create_box_mask(boxes, image.shape[1:]).view(np.uint8)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    cv2.drawContours(canvas, contours, -1, (0, 0, 255))
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), canvas)


def generate_trials(modalities: list[str], name_count: int, rng: Generator) -> Iterator[Trial]:
    """Every style in every modality, horizontal and rotated; then plain names in X-rays, by angle and by font size."""
    for modality in modalities:
        for style in STYLES * name_count:
            rotated_spec = TextSpec(style, rng.uniform(0, 360), is_flipped=rng.random() < 0.5)
            for orientation, spec in (("horizontal", TextSpec(style)), ("any angle", rotated_spec)):
                groups = [modality] if modality == "Photographs" else [modality, f"medical, {style}", "medical, all"]
                yield Trial(modality, spec, [f"{group}, {orientation}" for group in groups])
    for angle in list(range(0, 360, ANGLE_STEP)) * name_count:
        for is_flipped in (False, True):
            groups = [f"X-ray at 14 px, {group}" for group in (f"{angle:3} degrees", f"flipped={is_flipped}", "all")]
            yield Trial("X-ray", TextSpec(angle=angle, is_flipped=is_flipped, font_size=14), groups)
    for font_size in FONT_SIZES * 4 * name_count:
        spec = TextSpec(angle=rng.uniform(0, 360), is_flipped=rng.random() < 0.5, font_size=font_size)
        yield Trial("X-ray", spec, [f"X-ray at any angle, {font_size} px"])


def report_coverage(
    image_sets: dict[str, list[ImageEntry]], detect: Detector, fonts: list[Path], name_count: int, seed: int
) -> None:
    """A name is covered if every one of its pixels is redacted."""
    rng = np.random.default_rng(seed)
    results = defaultdict(list)
    for trial in generate_trials(list(image_sets), name_count, rng):
        images = image_sets[trial.modality]
        _, image = images[rng.integers(len(images))]
        named = burn_name(image, trial.spec, fonts, rng)
        if named is None:
            continue
        is_covered = create_box_mask(detect(named.image), named.text_mask.shape)[named.text_mask].all()
        for group in trial.groups:
            results[group].append(is_covered)
    for group, outcomes in sorted(results.items()):
        print(f"{group}: {np.mean(outcomes):.1%} of {len(outcomes)} names covered")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@click.argument("extra", type=click.Path(exists=True, path_type=Path))
@click.option("--split", type=click.Choice(["val", "test"]), default="val")
@click.option("--names", "name_count", default=100, help="Names for each style, orientation and modality.")
@click.option("--max-images", type=int, help="Measure the redacted area on about this many images of each modality.")
@click.option("--output-directory", type=click.Path(path_type=Path), help="Save the images that lose over 2% here.")
@click.option("--pp-ocr", type=click.Path(exists=True, path_type=Path), help="Measure this ONNX detector instead.")
def main(
    data: Path,
    extra: Path,
    split: str,
    name_count: int,
    max_images: int | None,
    output_directory: Path | None,
    pp_ocr: Path | None,
) -> None:
    cv2.setNumThreads(1)
    detect = create_pp_ocr_detector(pp_ocr) if pp_ocr else detect_boxes
    image_sets = load_modalities(data, extra, split) | {"Full-size X-ray": load_full_size_x_rays(data)}
    for modality, images in image_sets.items():
        step = max(1, len(images) // max_images) if max_images else 1
        report_redacted_area(modality, images[::step], detect, output_directory)
    report_coverage(image_sets, detect, sorted((extra / "fonts").iterdir()), name_count, seed=int(split == "test"))


if __name__ == "__main__":
    main()
