"""Input files and timing helpers for the speed jobs."""

import csv
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from benchmarks.common.workspace import Workspace

LARGE_SIZE = 2500
BITS = 12
SYNTAXES = {
    "uncompressed": uid.ExplicitVRLittleEndian,
    "JPEG 2000": uid.JPEG2000Lossless,
    "JPEG Lossless": uid.JPEGLosslessSV1,
}


class Timing(NamedTuple):
    job: str
    alternative: str
    our_time: float
    alternative_time: float


def measure_min_time(
    job: Callable[[], object], repeat_count: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the minimum time of `repeat_count` calls, in seconds."""
    times = []
    for _ in range(repeat_count):
        start_time = clock()
        job()
        times.append(clock() - start_time)
    return min(times)


def create_dicom_files(workspace: Workspace, count: int, size: int = LARGE_SIZE, syntax: str = "uncompressed") -> Path:
    """Write X-rays of `size` px, with noise and a burned-in name, as 12-bit DICOM, and `labels.csv` beside them.

    An uncompressed file of 2,500 px takes 12 MB. All files must fit in the page cache, or disk I/O affects the timings.
    """
    directory = workspace.directory / "dicom" / f"{count}-{size}-{syntax.replace(' ', '-')}" / "images"
    label_file = directory.with_name("labels.csv")
    if label_file.exists():
        return directory

    directory.mkdir(parents=True, exist_ok=True)
    sources = sorted((workspace.data_directory / "nih-findings/images").iterdir()) + sorted(
        (workspace.data_directory / "pneumonia/images").iterdir()
    )
    noise = np.random.default_rng(0).normal(0, 20, (size, size)).astype(np.float32)
    rows = [("file", "label")]
    for index, source in enumerate(sources[:count]):
        image = cv2.imread(str(source), cv2.IMREAD_GRAYSCALE)
        image = cv2.resize(image, (size, size), interpolation=cv2.INTER_CUBIC)
        corner = (size // 50, size // 28)
        cv2.putText(image, f"PHANTOM {index:06}", corner, cv2.FONT_HERSHEY_SIMPLEX, 1.5 * size / LARGE_SIZE, 255, 2)
        pixels = (image * np.float32(16) + noise).clip(0, 2**BITS - 1).astype(np.uint16)
        build_dicom(pixels, index, SYNTAXES[syntax]).save_as(directory / f"{index}.dcm", enforce_file_format=True)
        rows.append((f"{index}.dcm", ("normal", "covid")[index % 2]))
    with label_file.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return directory


def build_dicom(pixels: np.ndarray, index: int, syntax: uid.UID) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = uid.ComputedRadiographyImageStorage
    dataset.Modality = "CR"
    dataset.PatientID = f"P{index}"
    dataset.StudyInstanceUID = uid.generate_uid()
    dataset.SeriesInstanceUID = uid.generate_uid()
    dataset.WindowCenter = 2 ** (BITS - 1)
    dataset.WindowWidth = 2**BITS
    dataset.PixelSpacing = [0.14, 0.14]
    dataset.set_pixel_data(pixels, "MONOCHROME2", BITS)
    if syntax.is_compressed:
        dataset.PixelData = encapsulate([compress_pixels(pixels, syntax)])
        dataset["PixelData"].VR = "OB"
        dataset["PixelData"].is_undefined_length = True
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def compress_pixels(pixels: np.ndarray, syntax: uid.UID) -> bytes:
    if syntax == uid.JPEG2000Lossless:
        return imagecodecs.jpeg2k_encode(pixels, codecformat="j2k", reversible=True, bitspersample=BITS)
    return imagecodecs.jpeg8_encode(pixels, lossless=True, predictor=1, bitspersample=BITS)
