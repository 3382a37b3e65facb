"""Find the images and classes that the demo runs on."""

from pathlib import Path
from typing import NamedTuple

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.labels.assignment import parse_split_name
from monai_ppe.workflows.assets import get_asset_directory


class DemoData(NamedTuple):
    directory: Path
    classes: list[str]
    is_synthetic: bool


def find_demo_data(data_directory: Path | None) -> DemoData:
    """Default to the sample phantoms. Of the COVID-19 Radiography Database's four classes, select two."""
    if data_directory is None:
        return DemoData(get_asset_directory("sample_data") / "chest", ["clear", "opacity"], is_synthetic=True)
    if not data_directory.is_dir():
        raise PPEError(f"--data {data_directory} is not a directory; give one with a subdirectory for each class.")

    directories = _list_subdirectories(data_directory)
    while len(directories) == 1 and not parse_split_name(directories[0].name):  # an archive's top-level directory
        data_directory = directories[0]
        directories = _list_subdirectories(data_directory)
    class_names = set()
    for directory in directories:
        class_directories = _list_subdirectories(directory) if parse_split_name(directory.name) else [directory]
        class_names |= {path.name for path in class_directories}
    if len(class_names) < 2:
        raise PPEError(f"--data {data_directory} has fewer than two classes; put each class in its own subdirectory.")
    covid_classes = [
        name for expected in ("normal", "covid") for name in class_names if name.lower().removesuffix("-19") == expected
    ]
    classes = covid_classes if len(covid_classes) == 2 else sorted(class_names)
    return DemoData(data_directory, classes, is_synthetic=False)


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if path.is_dir() and path.name[0] not in "._")
