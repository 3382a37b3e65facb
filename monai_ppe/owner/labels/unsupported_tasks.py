"""Reject regression targets and segmentation masks, which would otherwise be exported as classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import pairwise

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError

_MEASUREMENT = re.compile(r"([-+]?\d+(?:[.,]\d+)?) ?[a-z%]{0,6}")  # 54.3, 54,3, 054y, 12 mm
_MAX_FRACTIONAL_CLASSES = 10  # a clinical scale may have half grades
_MAX_INTEGER_CLASSES = 20  # unless they are class indices

_IMAGE_DIRECTORY = re.compile(r"(images?|imgs?|volumes?|scans?)([-_ ]?(tr|ts|train|val|test))?")
_MASK_DIRECTORY = re.compile(
    r"(labels?|masks?|segs?|segmentations?|annotations?|gt|ground[-_ ]?truth)([-_ ]?(tr|ts|train|val|test))?"
)
_IMAGE_FILE = re.compile(r".+\.(nii|nii\.gz|nrrd|mha|mhd|png|jpe?g|tiff?|bmp|dcm)")


def check_labels_are_classes(labels: Collection[str], is_from_table: bool) -> None:
    """`labels` are the distinct labels of an export that has no `--classes`."""
    keys = [normalize_class_name(label) for label in labels]
    if keys and all(_IMAGE_FILE.fullmatch(key) for key in keys):
        raise PPEError(
            f"The labels are file names, such as {min(labels)!r}: segmentation is not supported, because a mask cannot "
            "stay aligned with a ciphertext. Give each image a class, or select another column with --label-column."
        )
    matches = [_MEASUREMENT.fullmatch(key) for key in keys]
    values = sorted(float(match[1].replace(",", ".")) for match in matches if match)
    if 10 * len(values) >= 9 * len(keys) and _is_continuous(values, is_from_table):
        raise PPEError(
            f"The labels are {len(values)} different numbers from {values[0]:g} to {values[-1]:g}: regression is not "
            "supported. Bin them into a few classes, or list them in --classes if each number is a class."
        )


def check_no_mask_directory(relative_paths: Iterable[str], classes: Collection[str]) -> None:
    """Reject a directory of masks beside one of images, such as `labelsTr` beside `imagesTr`."""
    children = defaultdict(set)
    for directory in {path.rpartition("/")[0] for path in relative_paths}:
        parts = directory.split("/")
        for depth, name in enumerate(parts):
            children["/".join(parts[:depth])].add(name)
    listed_keys = {normalize_class_name(name) for name in classes}
    for names in children.values():
        image_names = [name for name in names if _IMAGE_DIRECTORY.fullmatch(normalize_class_name(name))]
        mask_names = [name for name in names if _MASK_DIRECTORY.fullmatch(normalize_class_name(name))]
        if image_names and mask_names and normalize_class_name(min(mask_names)) not in listed_keys:
            raise PPEError(
                f"The directory {min(mask_names)!r} holds masks for {min(image_names)!r}: segmentation is not "
                "supported, because a mask cannot stay aligned with a ciphertext. To classify the images, export "
                f"{min(image_names)!r} alone, with --labels."
            )


def _is_continuous(values: list[float], is_from_table: bool) -> bool:
    """`values` are sorted. Directories with integer names are classes or patients, never measurements."""
    if not all(value.is_integer() for value in values):
        return len(values) > _MAX_FRACTIONAL_CLASSES
    if not is_from_table or len(values) <= _MAX_INTEGER_CLASSES:
        return False
    are_class_indices = values[0] in (0, 1) and all(second - first == 1 for first, second in pairwise(values))
    return not are_class_indices
