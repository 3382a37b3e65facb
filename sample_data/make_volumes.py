"""Draw synthetic CT volumes, and write them as a DICOM series, an enhanced file or NIfTI. None shows a real person."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import nibabel
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

AIR_HU = -1000
TISSUE_HU = 40
BONE_HU = 700
_SOP_CLASSES = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage, "PT": uid.PositronEmissionTomographyImageStorage}
_ENHANCED_SOP_CLASSES = {"CT": uid.EnhancedCTImageStorage, "MR": uid.EnhancedMRImageStorage}


class Phantom(NamedTuple):
    """Values in real units, on a grid in DICOM's LPS coordinates."""

    values: np.ndarray  # (slices, rows, columns)
    steps: np.ndarray  # row n is the displacement of one step along axis n, in mm
    origin: np.ndarray

    def reorder_axes(self, axes: Sequence[int], signs: Sequence[int] = (1, 1, 1)) -> Self:
        """Return the same object in space, stored along `axes`, each reversed if its sign is -1."""
        values = self.values.transpose(axes)
        steps = self.steps[list(axes)]
        origin = self.origin + ((np.array(values.shape) - 1) * (np.array(signs) < 0)) @ steps
        flips = tuple(slice(None, None, sign) for sign in signs)
        return type(self)(values[flips], steps * np.array(signs)[:, None], origin)


def draw_phantom(
    seed: int = 0,
    *,
    shape: tuple[int, int, int] = (12, 64, 64),
    spacing: tuple[float, float, float] = (5, 2, 2),
    lesion_slices: range = range(0),
    lesion_contrast: float = 60,
    noise: float = 8,
) -> Phantom:
    """Return an axial abdomen in HU, with a spine, an asymmetric organ, and a lesion in `lesion_slices`."""
    rng = np.random.default_rng(seed)
    slice_count, height, width = shape
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j] * rng.uniform(0.95, 1.1)
    lesion_x, lesion_y = rng.uniform(0.1, 0.4), rng.uniform(-0.3, 0.1)
    values = np.full(shape, AIR_HU, np.int16)
    for index, plane in enumerate(values):
        taper = 1 - 0.15 * index / slice_count
        is_body = np.hypot(x / 0.85, y / 0.7) < taper
        plane[is_body] = TISSUE_HU
        plane[np.hypot((x + 0.35) / 0.25, (y + 0.05) / 0.35) < taper] += 25
        plane[np.hypot(x, y - 0.4) < 0.12] = BONE_HU
        if index in lesion_slices:
            plane[np.hypot(x - lesion_x, y - lesion_y) < 0.14] += round(lesion_contrast)
        plane[is_body] += rng.normal(0, noise, np.count_nonzero(is_body)).round().astype(np.int16)
    steps = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 0]]) * np.array(spacing, float)[:, None]
    return Phantom(values, steps, np.array([-60.0, -70.0, 100.0]))


def write_series(
    directory: Path, phantom: Phantom, *, slopes: Sequence[float] = (1,), intercept: float = -1024, **tags: Any
) -> list[Path]:
    """Write a file for each slice, and return their paths. `slopes` repeats; `tags` override the defaults."""
    paths = []
    for index, plane in enumerate(phantom.values):
        slope = slopes[index % len(slopes)]
        dataset = _create_dataset(directory, _SOP_CLASSES, (plane - intercept) / slope, index, tags)
        dataset.update(_get_plane_tags(phantom, index) | {"RescaleSlope": slope, "RescaleIntercept": intercept} | tags)
        paths.append(_save_dataset(directory / f"IM{index + 1:04}", dataset))
    return paths


def write_enhanced_file(path: Path, phantom: Phantom, *, frame_order: Sequence[int] = (), **tags: Any) -> Path:
    """Write one multi-frame file, whose frame n is slice `frame_order[n]`."""
    frame_order = list(frame_order or range(len(phantom.values)))
    dataset = _create_dataset(path, _ENHANCED_SOP_CLASSES, phantom.values[frame_order] + 1024, 0, tags)
    plane_tags = _get_plane_tags(phantom, 0)
    dataset.SharedFunctionalGroupsSequence = _create_sequence(
        PlaneOrientationSequence=_create_sequence(ImageOrientationPatient=plane_tags["ImageOrientationPatient"]),
        PixelMeasuresSequence=_create_sequence(PixelSpacing=plane_tags["PixelSpacing"]),
        PixelValueTransformationSequence=_create_sequence(RescaleSlope=1, RescaleIntercept=-1024, RescaleType="HU"),
    )
    positions = [_get_plane_tags(phantom, index)["ImagePositionPatient"] for index in frame_order]
    dataset.PerFrameFunctionalGroupsSequence = [
        _create_sequence(PlanePositionSequence=_create_sequence(ImagePositionPatient=position))[0]
        for position in positions
    ]
    dataset.update(tags)
    return _save_dataset(path, dataset)


def write_nifti(path: Path, phantom: Phantom, **header_fields: Any) -> Path:
    """Write the values in their own type, with an sform."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([*phantom.steps[::-1], phantom.origin]) * np.array([[-1], [-1], [1]])
    image = nibabel.Nifti1Image(phantom.values.T, affine)
    for name, value in header_fields.items():
        image.header[name] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def _create_dataset(
    path: Path, sop_classes: dict[str, str], stored: np.ndarray, index: int, tags: dict[str, Any]
) -> Dataset:
    """The patient and the UIDs derive from the last two parts of `path`, so that a rerun writes the same bytes."""
    name = f"{path.parent.name}/{path.name}"
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.Modality = tags.get("Modality", "CT")
    dataset.SOPClassUID = sop_classes[dataset.Modality]
    dataset.set_pixel_data(np.rint(stored).astype(np.int16), "MONOCHROME2", 16)
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    dataset.PatientID = path.stem
    dataset.PatientName = f"Phantom^{path.stem}"
    dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[name, "study"])
    dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[name, "series"])
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[name, str(index)])
    dataset.SeriesNumber = 1
    dataset.InstanceNumber = index + 1
    return dataset


def _get_plane_tags(phantom: Phantom, index: int) -> dict[str, list[float]]:
    spacing = np.linalg.norm(phantom.steps, axis=1)
    directions = phantom.steps / spacing[:, None]
    return {
        "ImagePositionPatient": (phantom.origin + index * phantom.steps[0]).round(4).tolist(),
        "ImageOrientationPatient": directions[[2, 1]].ravel().round(6).tolist(),
        "PixelSpacing": spacing[1:].round(6).tolist(),
    }


def _create_sequence(**tags: Any) -> list[Dataset]:
    item = Dataset()
    item.update(tags)
    return [item]


def _save_dataset(path: Path, dataset: Dataset) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def main(directory: Path) -> None:
    """Write 12 volumes, every second one with a lesion: two series, an enhanced file, and NIfTI files."""
    rows = []
    for number in range(1, 13):
        has_lesion = number % 2 == 0
        first_slice = number % 5 + 1
        lesion_slices = range(first_slice, first_slice + 3 * has_lesion)
        phantom = draw_phantom(number, shape=(10, 48, 48), spacing=(10, 4, 4), lesion_slices=lesion_slices)
        name = f"CT{number:02}"
        case_directory = directory / "images" / name
        if number <= 2:
            paths = write_series(case_directory, phantom, WindowCenter=40, WindowWidth=400)
        elif number == 3:
            paths = [write_enhanced_file(case_directory / f"{name}.dcm", phantom, WindowCenter=40, WindowWidth=400)]
        else:
            paths = [write_nifti(case_directory / f"{name}.nii.gz", phantom)]
        rows += [(f"{name}/{path.name}", "lesion" if has_lesion else "normal", name) for path in paths]
    with (directory / "labels.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([("file", "label", "patient_id"), *rows])


if __name__ == "__main__":
    main(Path(__file__).parent / "volumes")
