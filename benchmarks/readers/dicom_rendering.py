"""Compare the DICOM reader with dcmtk's `dcmj2pnm`, on pydicom's test files and on the given directories.

python -m benchmarks.readers.dicom_rendering DATA/dicom DATA/dicom-hard --pictures /tmp/differences
"""

import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import click
import cv2
import numpy as np
import pydicom
from PIL import Image

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers import read_frames, read_header
from monai_ppe.owner.images.readers.common import NotAnImageError

PYDICOM_FILES = Path(pydicom.__file__).with_name("data") / "test_files"
TOLERANCE = 2  # gray levels: dcmtk truncates, and the reader rounds to nearest
JPEG_LS = (pydicom.uid.JPEGLSLossless, pydicom.uid.JPEGLSNearLossless)


def render_with_reader(path: Path) -> np.ndarray:
    read_header(path)
    _, image = next(read_frames(path, 0))
    return image.transpose(1, 2, 0)


def render_with_dcmtk(path: Path, temporary_directory: Path) -> np.ndarray | None:
    """Render the first frame without overlays. dcmtk has no JPEG 2000 codec, so GDCM decodes those files first."""
    dataset = pydicom.dcmread(path, force=True)
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax in pydicom.uid.JPEG2000TransferSyntaxes:
        path = temporary_directory / "decoded.dcm"
        try:
            dataset.decompress(decoding_plugin="gdcm")
        except RuntimeError, ValueError:
            return None
        dataset.save_as(path)
    program = "dcml2pnm" if syntax in JPEG_LS else "dcmj2pnm"
    command = [
        program,
        "--no-overlays",
        "--write-raw-pnm",
        *get_window_options(dataset),
        path,
        temporary_directory / "shown.pnm",
    ]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        return None
    return np.atleast_3d(Image.open(temporary_directory / "shown.pnm"))


def get_window_options(dataset: pydicom.Dataset) -> list[str]:
    """dcmj2pnm applies no window by default, so select the one that a viewer would."""
    if any(item.get("LUTData") for item in dataset.get("VOILUTSequence") or []):
        return ["--use-voi-lut", "1"]
    if dataset.get("WindowWidth"):
        return ["--use-window", "1"]
    is_plain_8_bit = dataset.get("BitsStored") == 8 and not dataset.get("PixelRepresentation")
    return [] if is_plain_8_bit else ["--min-max-window"]


def compare_renderings(path: Path, temporary_directory: Path, output_directory: Path | None) -> tuple[str, str]:
    """Return the comparison's status and details."""
    try:
        actual = render_with_reader(path)
    except NotAnImageError:
        return "no image", ""
    except PPEError as error:
        return ("both refuse" if render_with_dcmtk(path, temporary_directory) is None else "only dcmtk reads it"), str(
            error
        )
    expected = render_with_dcmtk(path, temporary_directory)
    if expected is None:
        return "only we read it", ""
    if expected.shape[:2] != actual.shape[:2]:  # dcmj2pnm does not correct the pixel aspect ratio
        expected = np.atleast_3d(cv2.resize(expected, actual.shape[1::-1], interpolation=cv2.INTER_LINEAR_EXACT))
    actual, expected = np.broadcast_arrays(actual, expected)
    difference = np.abs(actual.astype(int) - expected)
    if difference.max() <= TOLERANCE:
        return "same", ""
    if output_directory:
        output_directory.mkdir(parents=True, exist_ok=True)
        comparison = np.hstack([actual, expected, (4 * difference).clip(0, 255).astype(np.uint8)])
        Image.fromarray(comparison.squeeze()).save(output_directory / f"{path.name}.png")
    return "differs", f"by {difference.mean():.1f} levels on average, {difference.max()} at most"


@click.command()
@click.argument("directories", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--pictures",
    "output_directory",
    type=click.Path(path_type=Path),
    help="Save both renderings and their difference here.",
)
def main(directories: tuple[Path, ...], output_directory: Path | None) -> None:
    files = [
        path for directory in (*directories, PYDICOM_FILES) for path in sorted(directory.rglob("*")) if path.is_file()
    ]
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for path in files:
            outcome, details = compare_renderings(path, Path(temporary_directory), output_directory)
            outcomes[outcome] += 1
            if outcome not in ("same", "no image"):
                print(f"{path.name}: {outcome} {details}")
    print(dict(outcomes))


if __name__ == "__main__":
    main()
