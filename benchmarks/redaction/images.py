"""The real images on which the text detector is measured. None of them was trained on.

Thresholds are chosen on `val`, never on `test`. MR has no `val` split, so it is held out from tuning entirely.
"""

import tarfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pydicom

from monai_ppe.owner.images.readers import read_frames

PYDICOM_FILES = Path(pydicom.__file__).with_name("data") / "test_files"
CT_WINDOWS = ((40, 400), (40, 80), (400, 2000))  # center and width: soft tissue, brain, bone

type ImageEntry = tuple[str, np.ndarray]


def load_modalities(data: Path, extra: Path, split: str) -> dict[str, list[ImageEntry]]:
    image_sets = {
        "X-ray": list(load_x_rays(data, split)),
        "CT": list(load_ct(data, extra, split)),
        "Ultrasound": list(load_ultrasound(data, extra, split)),
        "Microscopy": list(read_images(select_split(data / "blood-cells/images", split, step=3))),
        "Photographs": list(read_images(sorted(data.glob(f"imagenette/{'train' if split == 'val' else 'val'}/*/*")))),
    }
    if split == "test":
        image_sets["MR"] = list(load_mr(data, extra))
    return image_sets


def load_x_rays(data: Path, split: str) -> Iterator[ImageEntry]:
    yield from read_images(sorted((data / "covid-cxr" / split).glob("*/*")))
    yield from read_images(select_split(data / "nih-findings/images", split, step=8))
    yield from read_images(select_split(data / "pneumonia/images", split, step=12))


def load_full_size_x_rays(data: Path) -> list[ImageEntry]:
    return [(name, image) for name, image in read_images(sorted((data / "dicom").iterdir())) if image.shape[1] > 1000]


def load_ct(data: Path, extra: Path, split: str) -> Iterator[ImageEntry]:
    """One head: its axial slices for `val`, and the other two planes for `test`."""
    with tarfile.open(extra / "Cranium.inv3") as archive:
        member = next(member for member in archive if member.name.endswith("matrix.dat"))
        volume = np.frombuffer(archive.extractfile(member).read(), "<i2").reshape(108, 256, 256)
    if split == "val":
        slices = list(volume)
        for name, image in read_images([data / "dicom-hard/dicompyler-ct.0.dcm", PYDICOM_FILES / "CT_small.dcm"]):
            yield from generate_variants(name, image)
    else:
        reformatted = [*volume.transpose(1, 0, 2)[20:236:2], *volume.transpose(2, 0, 1)[40:216:2]]
        slices = [cv2.resize(plane[::-1], (256, 169)) for plane in reformatted]
        yield from generate_variants(*next(read_images([PYDICOM_FILES / "J2K_pixelrep_mismatch.dcm"])))
    for index, plane in enumerate(slices):
        for center, width in CT_WINDOWS:
            windowed = ((plane - center) / width + 0.5).clip(0, 1) * 255
            yield f"head {index}, window {width}", windowed.astype(np.uint8)[None]


def load_ultrasound(data: Path, extra: Path, split: str) -> Iterator[ImageEntry]:
    """Scanners annotate the border of a scan, so each one is cropped to its text-free interior."""
    if split == "val":
        crops = {
            data / "dicom-hard/US1_J2KI.dcm": np.s_[:, 110:335, 45:595],
            data / "dicom-hard/OBXXXX1A_rle.dcm": np.s_[:, 100:400, 330:700],
            PYDICOM_FILES / "examples_ybr_color.dcm": np.s_[:, 25:215, 45:285],
        }
    else:
        crops = {
            extra / "ultrasound-multiframe.dcm": np.s_[:, 30:560, 90:690],
            extra / "GREYSCALE_CINE.dcm": np.s_[:, 60:530, 125:700],
        }
    for path, crop in crops.items():
        for index, frame in read_frames(path, "all"):
            yield from generate_variants(f"{path.name} {index}", frame[crop])


def load_mr(data: Path, extra: Path) -> Iterator[ImageEntry]:
    """A human head and a macaque's brain in three planes, and two clinical slices."""
    for name in ("ch2.nii.gz", "inia19-t1-brain.nii.gz"):
        volume = np.concatenate([frame for _, frame in read_frames(extra / name, "all")])[::-1]
        for axis in range(3):
            for index, plane in enumerate(np.moveaxis(volume, axis, 0)):
                if index % 2 and np.mean(plane > 16) > 0.05:
                    yield f"{name} {axis} {index}", np.ascontiguousarray(plane[None])
    for name, image in read_images([data / "dicom-hard/nema-mr1_jply.dcm", data / "dicom-hard/GH340.dcm"]):
        yield from generate_variants(name, image)


def generate_variants(name: str, image: np.ndarray) -> Iterator[ImageEntry]:
    """Augment a small image set: yield the image at three scales, each also flipped."""
    for scale in (1, 0.7, 0.45):
        scaled = np.stack(
            [cv2.resize(plane, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for plane in image]
        )
        yield f"{name} x{scale}", scaled
        yield f"{name} x{scale} flipped", scaled[..., ::-1].copy()


def select_split(directory: Path, split: str, step: int) -> list[Path]:
    return sorted(directory.iterdir())[int(split == "test") :: step]


def read_images(paths: list[Path]) -> Iterator[ImageEntry]:
    for path in paths:
        _, image = next(read_frames(path))
        yield path.name, image
