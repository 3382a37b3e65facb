"""Draw the synthetic sample data. No image here shows a real person, and no id belongs to one."""

import csv
from datetime import date, timedelta
from pathlib import Path

import cv2
import nibabel
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset, FileMetaDataset, uid

SIZE = 224
STUDY_SIZE = 128
FAINT_STRENGTHS = (
    0.1,
    0.25,
    0.4,
)  # every fourth opacity has one of these, so that no model classifies every phantom correctly


def make_noise(rng: np.random.Generator, size: int, sigma: float) -> np.ndarray:
    blurred = cv2.GaussianBlur(rng.normal(size=(size, size)).astype(np.float32), (0, 0), sigma)
    return blurred / blurred.std()


def draw_chest(rng: np.random.Generator, opacity: float, size: int = SIZE) -> np.ndarray:
    """A chest phantom, with patches of coarse texture in its lungs: 1 is a clear `opacity`, and 0 is none."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j] * rng.uniform(0.92, 1.08) + rng.normal(0, 0.03, (2, 1, 1))

    def draw_ellipse(
        center_x: float, center_y: float, width: float, height: float, softness: float = 0.08
    ) -> np.ndarray:
        return (1 + np.tanh((1 - np.hypot((x - center_x) / width, (y - center_y) / height)) / softness)) / 2

    body = np.maximum(draw_ellipse(0, 0.25, 0.86, 1.15), draw_ellipse(0, -0.9, 0.24, 0.5))
    heart = draw_ellipse(0.1, 0.3, rng.uniform(0.26, 0.34), 0.3)
    lungs = (
        (draw_ellipse(-0.37, -0.02, 0.29, 0.66) + draw_ellipse(0.37, -0.02, 0.29, 0.66))
        * (1 - heart)
        * (1 - draw_ellipse(0, 0.95, 1, 0.45))
    )
    ribs = np.sin(27 * (y - 0.9 * (np.abs(x) - 0.3) ** 2) + rng.uniform(0, 6)).clip(0) * draw_ellipse(
        0, -0.05, 0.76, 0.8
    )
    spine = np.exp(-((x / 0.08) ** 2)) * (1 + 0.2 * np.sin(50 * y))
    image = 0.06 + body * (0.52 + 0.1 * y + 0.14 * spine) - 0.34 * lungs + 0.08 * ribs + 0.07 * heart
    image += 0.015 * lungs * make_noise(rng, size, size / 90)
    if opacity:
        patches = sum(draw_ellipse(sign * 0.38, rng.uniform(-0.3, 0.3), 0.22, 0.3, 0.4) for sign in (-1, 1))
        image += opacity * patches * lungs * (0.06 + rng.uniform(0.03, 0.06) * make_noise(rng, size, size / 200))
    image = image.clip(0.01) ** rng.uniform(0.8, 1.25) * rng.uniform(0.9, 1.15) + 0.012 * make_noise(rng, size, 0.5)
    return (image.clip(0, 1) * 255).round().astype(np.uint8)


def draw_color_image(rng: np.random.Generator, stripes: float) -> np.ndarray:
    y, x = np.mgrid[0 : 1 : SIZE * 1j, 0 : 1 : SIZE * 1j]
    angle = rng.uniform(0, np.pi)
    frequency = rng.uniform(25, 45)
    wave = np.sin(frequency * (x * np.cos(angle) + y * np.sin(angle))) if stripes else np.tanh(make_noise(rng, SIZE, 7))
    hue = np.stack([make_noise(rng, SIZE, 30) for _ in range(3)], -1)
    image = 128 + 25 * hue + wave[..., None] * rng.uniform(15, 45, 3) + rng.normal(0, 7, (SIZE, SIZE, 3))
    return image.clip(0, 255).astype(np.uint8)


def write_dicom(path: Path, image: np.ndarray, patient: str, is_inverted: bool) -> None:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.Modality, dataset.PatientID, dataset.PatientName = "CR", patient, f"PHANTOM^{patient}"
    dataset.set_pixel_data(
        (~image if is_inverted else image).astype(np.uint16) * 16, f"MONOCHROME{2 - is_inverted}", 12
    )
    dataset.StudyInstanceUID, dataset.SOPInstanceUID = (
        uid.generate_uid(entropy_srcs=[patient, suffix]) for suffix in ("", path.name)
    )
    dataset.WindowCenter, dataset.WindowWidth = 2041, 4081
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)


def write_archive(directory: Path, rng: np.random.Generator) -> None:
    """A small PACS tree with burned-in text, one NIfTI file, and a label table."""
    rows = [("file", "label", "patient_id")]
    for index in range(12):
        patient, opacity = f"{index // 2 + 1 if index < 4 else index:04}", index % 4 > 1
        image = Image.fromarray(draw_chest(rng, opacity, 256))
        ImageDraw.Draw(image).text((6, 4), f"PHANTOM {patient}", 255, ImageFont.load_default(12))
        path = directory / "pacs" / patient / (f"IM{index % 2 + 1:04}" if index < 11 else "chest.nii.gz")
        path.parent.mkdir(parents=True, exist_ok=True)
        if index < 11:
            write_dicom(path, np.asarray(image), patient, is_inverted=index % 3 == 0)
        else:
            nibabel.Nifti1Image(np.asarray(image).T[..., None], np.diag([-1, -1, 1, 1])).to_filename(path)
        rows.append((path.relative_to(directory / "pacs").as_posix(), "opacity" if opacity else "clear", patient))
    with (directory / "labels.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_study(directory: Path, index: int, day: date, opacity: bool, rng: np.random.Generator) -> None:
    """A frontal view. Every fourth study also has a lateral one, and every sixth a screen capture."""
    views = {"PA": draw_chest(rng, opacity, STUDY_SIZE)}
    if index % 4 == 0:
        views["LL"] = np.roll(draw_chest(rng, opacity, STUDY_SIZE), STUDY_SIZE // 4, axis=1)
    if index % 6 == 0:
        views[""] = np.tile(np.linspace(0, 255, STUDY_SIZE).astype(np.uint8), (STUDY_SIZE, 1))
    for series, (view, image) in enumerate(views.items(), 1):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.SOPClassUID = uid.ComputedRadiographyImageStorage if view else uid.SecondaryCaptureImageStorage
        dataset.Modality = "CR" if view else "OT"
        dataset.ViewPosition = view
        dataset.PatientID = f"{index + 100:06}"
        dataset.PatientName = f"PHANTOM^{dataset.PatientID}"
        dataset.AccessionNumber = f"{index + 52000:08}"
        dataset.StudyDate = f"{day:%Y%m%d}"
        dataset.StudyTime = "093000"
        dataset.StudyID = str(index)
        dataset.set_pixel_data(image, "MONOCHROME2", 8)
        dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[f"study {index}"])
        dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[f"series {index} {series}"])
        dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[f"image {index} {series}"])
        dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
        path = directory / dataset.AccessionNumber / f"IM{series}"
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)


def write_studies(directory: Path, rng: np.random.Generator) -> None:
    """January's studies with a label table as a RIS exports it, and February's, which have no reports yet."""
    rows = [("Accession No.", "Patient ID", "Exam Date", "Finding")]
    for index in range(1, 31):
        day = date(2026, 1, 5) + timedelta(days=index)
        opacity = index % 3 == 0 or index % 7 == 1
        month = "january" if day.month == 1 else "february"
        write_study(directory / "studies" / month, index, day, opacity, rng)
        if month == "january":
            finding = "opacity" if opacity else "clear"
            rows.append((f"{index + 52000:08}", f"{index + 100:06}", f"{day:%d/%m/%Y}", finding))
    with (directory / "reports.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def main(directory: Path) -> None:
    rng = np.random.default_rng(0)
    for name, draw, classes, counts in (
        ("chest", draw_chest, ("clear", "opacity"), {"train": 64, "val": 12, "test": 24}),
        ("colour", draw_color_image, ("blobs", "stripes"), {"": 10}),
    ):
        for split, count in counts.items():
            for label, class_name in enumerate(classes):
                (directory / name / split / class_name).mkdir(parents=True, exist_ok=True)
                for index in range(count):
                    path = directory / name / split / class_name / f"{index:03}.jpg"
                    strength = label * (FAINT_STRENGTHS[index // 4 % len(FAINT_STRENGTHS)] if index % 4 == 3 else 1)
                    Image.fromarray(draw(rng, strength)).save(path, quality=92, subsampling=0)
    write_archive(directory, rng)
    write_studies(directory, np.random.default_rng(1))


if __name__ == "__main__":
    main(Path(__file__).parent)
