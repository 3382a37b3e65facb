"""Compare the sample of a DICOM volume with that of its conversion to NIfTI by dcm2niix and by SimpleITK.

pip install dcm2niix SimpleITK
python -m benchmarks.readers.volume_conversion [SERIES_DIRECTORY ...]
"""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.readers.dicom_rendering import PYDICOM_FILES
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.volumes import Volume, parse_windows, prepare_volume, read_volume
from sample_data.make_volumes import draw_phantom, write_enhanced_file, write_series

UNSIGNED_12_BIT = {"PixelRepresentation": 0, "BitsStored": 12, "HighBit": 11}


def write_cases(root: Path) -> Iterator[Path]:
    """Yield a directory for each kind of series."""
    axial = draw_phantom(shape=(16, 48, 56), spacing=(4, 1, 1), lesion_slices=range(3, 6))
    isotropic = axial._replace(steps=axial.steps / [[4], [1], [1]])
    rotation = Rotation.from_euler("xyz", (20, -12, 8), degrees=True).as_matrix()
    tilted_steps = axial.steps.copy()
    tilted_steps[1] = Rotation.from_euler("x", -20, degrees=True).apply(axial.steps[1])
    padded_values = axial.values.copy()
    padded_values[:, :4] = -3024
    magnitude = axial._replace(values=axial.values + 1000)
    cases = {
        "axial": (axial, {}),
        "flipped axes": (axial.reorder_axes((0, 2, 1), (-1, 1, -1)), {}),
        "coronal": (axial._replace(steps=np.array([[0, 4, 0], [0, 0, -1], [1, 0, 0]])), {}),
        "sagittal": (axial._replace(steps=np.array([[4, 0, 0], [0, 0, -1], [0, 1, 0]])), {}),
        "isotropic sagittal": (isotropic.reorder_axes((2, 0, 1), (1, -1, 1)), {}),
        "oblique": (axial._replace(steps=axial.steps @ rotation.T), {}),
        "anisotropic pixels": (axial._replace(steps=axial.steps * [[1], [0.7], [0.9]]), {}),
        "gantry tilt": (axial._replace(steps=tilted_steps), {"GantryDetectorTilt": 20}),
        "padding": (axial._replace(values=padded_values), {"PixelPaddingValue": -2000}),
        "CT in MONOCHROME1": (axial, {"PhotometricInterpretation": "MONOCHROME1"}),
        "MR": (magnitude, {"Modality": "MR", "intercept": 0}),
        "MR in MONOCHROME1": (
            magnitude,
            {"Modality": "MR", "intercept": 0, "PhotometricInterpretation": "MONOCHROME1", **UNSIGNED_12_BIT},
        ),
        "PET with per-slice rescale": (magnitude, {"Modality": "PT", "intercept": 0, "slopes": (0.5, 0.25, 1)}),
    }
    for name, (phantom, options) in cases.items():
        write_series(root / name, phantom, **options)
        yield root / name
    yield write_enhanced_file(root / "enhanced" / "CT.dcm", axial).parent


def convert_with_dcm2niix(directory: Path, output_directory: Path) -> Path:
    subprocess.run(["dcm2niix", "-f", "dcm2niix", "-o", output_directory, directory], check=True, capture_output=True)
    return max(output_directory.glob("*.nii"))  # for gantry tilt, the corrected file


def convert_with_simpleitk(directory: Path, output_directory: Path) -> Path:
    import SimpleITK  # not a dependency of the project

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory))
    image = SimpleITK.ReadImage(names if len(names) > 1 else names[0], SimpleITK.sitkFloat32)
    SimpleITK.WriteImage(image, output_directory / "itk.nii")
    return output_directory / "itk.nii"


def compare_volumes(dicom: Volume, nifti: Volume) -> str:
    windows = parse_windows(["lung", "soft-tissue"] if dicom.modality == "CT" else [])
    first, second = (prepare_volume(item, size=64, redact_text=True, windows=windows).pixels for item in (dicom, nifti))
    if first.shape != second.shape:
        return f"shape {second.shape}, not {first.shape}"
    if np.array_equal(first, second):
        return "identical"
    has_equal_values = np.array_equal(dicom.rescale.apply(dicom.voxels), nifti.rescale.apply(nifti.voxels))
    mean_error = np.abs(first.astype(int) - second).mean()
    return f"differs by a mean of {mean_error:.1f} gray levels{', from equal voxels' * has_equal_values}"


@click.command(help=__doc__)
@click.argument("directories", nargs=-1, type=Path)
def main(directories: tuple[Path, ...]) -> None:
    print("| Series | dcm2niix | SimpleITK |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as root:
        for directory in [*write_cases(Path(root)), PYDICOM_FILES / "dicomdirtests/98892001/CT5N", *directories]:
            dicom = read_volume(sorted(directory.iterdir()))
            outcomes = []
            for convert in (convert_with_dcm2niix, convert_with_simpleitk):
                try:
                    nifti = read_volume([convert(directory, Path(tempfile.mkdtemp(dir=root)))])
                    outcomes.append(compare_volumes(dicom, nifti))
                except (PPEError, RuntimeError, subprocess.CalledProcessError) as error:
                    outcomes.append(f"failed: {type(error).__name__}")
            print(f"| {directory.name} | {' | '.join(outcomes)} |")


if __name__ == "__main__":
    main()
