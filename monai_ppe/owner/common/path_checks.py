"""Check the location of an output path."""

from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import DATALIST, IMAGES, MANIFEST


def is_inside(path: Path, directory: Path) -> bool:
    return path.resolve().is_relative_to(directory.resolve())


def check_outside_exports(private_path: Path) -> None:
    for directory in (private_path.resolve(), *private_path.resolve().parents):
        if (directory / MANIFEST).exists() and (directory / DATALIST).exists() and (directory / IMAGES).is_dir():
            raise PPEError(
                f"{private_path} is inside the export {directory}, and would be sent with it; choose another path."
            )
