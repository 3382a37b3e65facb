"""Synthetic abdominal CT, in which every second volume has a liver lesion of +60 HU in 5 of its 24 slices.

Patients differ in size, attenuation, contrast enhancement and noise. The aorta, the hepatic vessels and the rims of
bones can have the lesion's attenuation, so its presence cannot be read from one intensity.
"""

import csv
from pathlib import Path

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter

SIZE = 96  # px, of 4 mm
DEPTH = 24
LESION_CONTRAST = 60  # HU
LESION_DEPTH = 5
_SPLIT_SIZES = {"train": 240, "val": 60, "test": 100}
_VOXEL_SIZE = (4, 4, 8)  # mm


def write_dataset(directory: Path) -> None:
    """Write NIfTI files and `labels.csv`, unless they exist."""
    if (directory / "labels.csv").exists():
        return
    directory.mkdir(parents=True, exist_ok=True)
    splits = [split for split, volume_count in _SPLIT_SIZES.items() for _ in range(volume_count)]
    rows = [("file", "label", "split")]
    for index, split in enumerate(splits):
        has_lesion = index % 2 == 1
        voxels = draw_abdomen(np.random.default_rng(index), has_lesion)
        nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*_VOXEL_SIZE, 1])), directory / f"{index}.nii")
        rows.append((f"{index}.nii", "lesion" if has_lesion else "normal", split))
    with (directory / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)


def draw_abdomen(rng: np.random.Generator, has_lesion: bool) -> np.ndarray:
    """Return int16 Hounsfield units, whose axes point to the patient's right, front and head."""
    scale = rng.uniform(0.85, 1.1) * SIZE / 2  # px in one unit of `x` and `y`
    x, y, z = np.ogrid[:SIZE, :SIZE, :DEPTH]
    x, y = (x - SIZE / 2) / scale, (y - SIZE / 2) / scale
    voxels = np.full((SIZE, SIZE, DEPTH), -1000.0)

    def create_mask(center: tuple[float, ...], radii: tuple[float, ...]) -> np.ndarray:
        return sum(((axis - middle) / radius) ** 2 for axis, middle, radius in zip((x, y, z), center, radii)) <= 1

    def draw_organ(center: tuple[float, ...], radii: tuple[float, ...], mean: float, deviation: float) -> None:
        mask = create_mask(tuple(rng.normal(center, (0.015, 0.015, 1))), tuple(rng.uniform(0.9, 1.1, 3) * radii))
        voxels[mask] = rng.normal(mean, deviation)

    draw_organ((0, 0, 12), (0.82, 0.66, np.inf), -100, 10)  # subcutaneous fat
    draw_organ((0, 0, 12), (0.7, 0.54, np.inf), 45, 6)  # muscle
    draw_organ((0, 0.02, 12), (0.58, 0.44, np.inf), -90, 10)  # visceral fat
    for _ in range(6):  # bowel, with gas or fluid
        center = (rng.uniform(-0.4, 0), rng.uniform(0, 0.3), rng.uniform(0, DEPTH))
        draw_organ(center, (0.08, 0.08, 4), rng.choice([-700, 20]), 15)
    draw_organ((-0.42, -0.14, 18), (0.13, 0.18, 6), 50, 8)  # spleen
    for side in (-1, 1):
        draw_organ((0.27 * side, -0.27, 3), (0.11, 0.12, 6), 35, 6)  # kidney
    draw_organ((0.28, 0.07, 14), (0.3, 0.33, 13), 55, 10)  # liver
    enhancement = rng.uniform(45, 180)
    draw_organ((-0.06, -0.1, 12), (0.06, 0.06, np.inf), enhancement, 5)  # aorta
    for _ in range(5):  # hepatic vessels
        center = (rng.uniform(0.15, 0.4), rng.uniform(-0.1, 0.22), rng.uniform(9, 19))
        draw_organ(center, (0.025, 0.025, 3), enhancement, 10)
    draw_organ((0, -0.31, 12), (0.11, 0.1, np.inf), 300, 50)  # spine

    lesion_center = (rng.uniform(0.2, 0.36), rng.uniform(-0.03, 0.17), rng.integers(9, 20))
    lesion_radius = rng.uniform(3, 6) / scale
    lesion_mask = create_mask(lesion_center, (lesion_radius, lesion_radius, LESION_DEPTH / 2))
    voxels[lesion_mask] += LESION_CONTRAST * has_lesion

    noise = gaussian_filter(rng.normal(size=voxels.shape), (0.5, 0.5, 0))
    noise *= rng.uniform(8, 18) / noise.std()
    return (gaussian_filter(voxels, (0.6, 0.6, 0)) + noise).round().astype(np.int16)
