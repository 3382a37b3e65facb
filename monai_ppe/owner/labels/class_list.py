"""Choose an export's classes and their order."""

import re
from collections.abc import Iterable

from monai_ppe.core.class_names import normalize_class_name, normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.labels.options import LabelOptions


def choose_classes(
    options: LabelOptions, previous_classes: list[str], are_classes_declared: bool, names_in_use: Iterable[str]
) -> list[str]:
    """Return the classes of this run, in order.

    Args:
        options: its `classes`, if set, take precedence.
        previous_classes: the classes of the export's last run.
        are_classes_declared: whether those came from --classes, and so persist until it is passed again.
        names_in_use: the labels of the files now found, and of the images that the export keeps without a file.
    """
    names_by_key: dict[str, str] = {}
    if len(options.label_columns) > 1:
        names_by_key = {normalize_class_name(name): normalize_text(name) for name in options.label_columns}
    for name in names_in_use:
        names_by_key.setdefault(normalize_class_name(name), name)

    if options.classes:
        return _validate_declared_classes(
            [normalize_text(name) for name in options.classes], previous_classes, names_by_key
        )
    if are_classes_declared:
        return previous_classes

    # A new class takes the index of a removed one, so that correcting a spelling moves no other class.
    new_keys = sorted(
        names_by_key.keys() - {normalize_class_name(name) for name in previous_classes}, key=_get_natural_sort_key
    )
    new_classes = [names_by_key[key] for key in new_keys]
    classes = []
    for name in previous_classes:
        if normalize_class_name(name) in names_by_key:
            classes.append(name)
        elif new_classes:
            classes.append(new_classes.pop(0))
    return classes + new_classes


def _validate_declared_classes(
    declared_classes: list[str], previous_classes: list[str], names_by_key: dict[str, str]
) -> list[str]:
    """A new list may drop a class that has no images, but the others keep their order."""
    retained_classes = [name for name in previous_classes if normalize_class_name(name) in names_by_key]
    retained_keys = [normalize_class_name(name) for name in retained_classes]
    if [
        normalize_class_name(name) for name in declared_classes if normalize_class_name(name) in retained_keys
    ] != retained_keys:
        raise PPEError(
            f"--classes must include {','.join(retained_classes)}, in that order, because the export has images of "
            "each. To drop a class, relabel its files, or remove them and add --prune."
        )
    return declared_classes


def _get_natural_sort_key(key: str) -> str:
    """`grade 2` comes before `grade 10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), key) + key
