"""Synthetic findings, added to normal chest X-rays of 224 px so that the labels have no confounder."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

FINDINGS = (
    "diffuse haze",
    "reticular pattern",
    "focal opacity",
    "small nodule",
    "thin line",
    "wider heart",
    "left, not right",
)
# In px, for the localized findings.
RADII = {"focal opacity": 14, "small nodule": 3, "thin line": 22, "left, not right": 10}
DEFAULT_CONTRAST = 56  # gray levels
CENTER = 111.5
Y, X = np.mgrid[0:224, 0:224].astype(np.float32) - CENTER

_REPEAT_COUNTS = {"train": 1, "val": 1, "test": 3}  # each test X-ray is used three times, to narrow the intervals


class SyntheticImage(NamedTuple):
    split: str
    image: np.ndarray
    is_present: np.ndarray  # one flag for each of FINDINGS
    positions: dict[str, tuple[float, float]]  # the column and row of each localized finding


def write_dataset(covid_cxr: Path, directory: Path, contrast: float) -> None:
    """Write the images and `labels.csv` to `directory`, unless they exist. The classes are f0 to f6."""
    label_file = directory / "labels.csv"
    if label_file.exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    rows = [("file", "split", "findings")]
    for image_id, synthetic in enumerate(generate_images(covid_cxr, contrast), 1):
        cv2.imwrite(str(directory / f"{image_id}.png"), synthetic.image)
        findings = "|".join(f"f{index}" for index in np.flatnonzero(synthetic.is_present))
        rows.append((f"{image_id}.png", synthetic.split, findings or "none"))
    with label_file.open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def generate_images(covid_cxr: Path, contrast: float) -> Iterator[SyntheticImage]:
    """Yield the same images on every call. Each finding is present independently, with probability 0.5.

    `contrast` is in gray levels. The heart widens by `contrast` / 8 pixels on each side.
    """
    rng = np.random.default_rng(0)
    for split, repeat_count in _REPEAT_COUNTS.items():
        for path in sorted((covid_cxr / split / "normal").iterdir()) * repeat_count:
            is_present = rng.random(len(FINDINGS)) < 0.5
            normal = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
            image, positions = add_findings(normal, is_present, contrast, rng)
            yield SyntheticImage(split, image, is_present, positions)


def add_findings(
    image: np.ndarray, is_present: np.ndarray, contrast: float, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, tuple[float, float]]]:
    """Flip the image at random, and add the findings. All but the last are equally likely on either side."""
    image = image[:, :: rng.choice([1, -1])].astype(np.float32)
    haze, reticular, focal, nodule, line, heart, left = is_present
    image = _widen_heart(image, heart * contrast / 8, rng)

    lungs = _draw_disk(-46, -12, 28, 5, stretch=2) + _draw_disk(46, -12, 28, 5, stretch=2)
    noise = cv2.GaussianBlur(rng.normal(size=image.shape), (0, 0), 1.2)
    reticular_texture = (np.exp(-((3 * noise / noise.std()) ** 2)) - 0.23) / 8
    line_center = _sample_lung_position(-30, 10, rng)
    angle = rng.uniform(0, np.pi)
    line_distance = (X - line_center[0]) * np.cos(angle) + (Y - line_center[1]) * np.sin(angle)
    focal_center = _sample_lung_position(0, 20, rng)
    nodule_center = _sample_lung_position(-30, 15, rng)
    lateral_center = (1 if left else -1) * rng.uniform(35, 45), rng.uniform(-55, -45)

    overlay = haze * lungs + reticular * lungs * reticular_texture
    overlay += focal * _draw_disk(*focal_center, RADII["focal opacity"], 4)
    overlay += nodule * _draw_disk(*nodule_center, RADII["small nodule"], 0.8)
    overlay += line * np.exp(-(line_distance**2)) * _draw_disk(*line_center, RADII["thin line"], 2)
    overlay += _draw_disk(*lateral_center, RADII["left, not right"], 3)  # in every image
    centers = {
        "focal opacity": focal_center,
        "small nodule": nodule_center,
        "thin line": line_center,
        "left, not right": lateral_center,
    }
    positions = {name: (x + CENTER, y + CENTER) for name, (x, y) in centers.items()}
    return np.rint(image + contrast * overlay).clip(0, 255).astype(np.uint8), positions


def _widen_heart(image: np.ndarray, pixels: float, rng: np.random.Generator) -> np.ndarray:
    """Every image gets a small random warp, so that resampling artifacts do not reveal the label."""
    widening = (pixels + rng.uniform(-2, 2)) * np.tanh(X / 25) * _draw_disk(0, 25, 50, 15)
    columns = X + CENTER - widening + rng.uniform(-0.5, 0.5)
    return cv2.remap(image, columns.astype(np.float32), Y + CENTER, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)


def _sample_lung_position(top: float, bottom: float, rng: np.random.Generator) -> tuple[float, float]:
    return rng.choice([1, -1]) * rng.uniform(38, 60), rng.uniform(top, bottom)


def _draw_disk(x: float, y: float, radius: float, edge_width: float, stretch: float = 1) -> np.ndarray:
    distance = np.hypot(X - x, (Y - y) / stretch)
    return (1 + np.tanh((radius - distance) / edge_width)) / 2
