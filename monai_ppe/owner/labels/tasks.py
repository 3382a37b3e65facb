"""Detect whether two exports label the same task. Class names such as `yes` and `no` do not identify a task."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from monai_ppe.core.class_names import normalize_class_name

type Labels = tuple[str, ...]
type LabelPairs = Mapping[tuple[Labels, Labels], int]  # the number of images with each pair of labels

# Class names that do not name a finding. Numbers do not either.
_GENERIC_CLASSES = {"yes", "no", "y", "n", "true", "false", "positive", "negative", "pos", "neg", "present", "absent"}

# Corrected labels agree far above chance, and labels of another finding do not.
_MIN_KAPPA = 0.5


class Task(NamedTuple):
    """`name` is `--task`, or else the label column's heading. It is empty for directories and generic headings."""

    name: str
    classes: list[str]
    multi_label: bool

    @property
    def class_keys(self) -> frozenset[str]:
        return _get_class_keys(self.classes)


def have_compatible_classes(first: Task, second: Task) -> bool:
    """Return whether a model of one task could be scored on the other, by class names alone."""
    is_nested = first.class_keys <= second.class_keys or second.class_keys <= first.class_keys
    return is_nested and first.multi_label == second.multi_label


def is_same_task(first: Task, second: Task, label_pairs: LabelPairs) -> bool:
    """Compare two tasks by name, and by the labels that they give to the images in both."""
    if first.name and first.name == second.name:
        return True
    pairs = _restrict_to_shared_classes(label_pairs, first, second)
    if first.name and second.name:
        is_descriptive = not any(key in _GENERIC_CLASSES or key.isdecimal() for key in first.class_keys)
        return is_descriptive and have_compatible_classes(first, second) and not _count_disagreements(pairs)
    return _compute_kappa(pairs) >= _MIN_KAPPA


def count_changed_labels(first: Task, second: Task, label_pairs: LabelPairs) -> int:
    return _count_disagreements(_restrict_to_shared_classes(label_pairs, first, second))


type _KeyPairs = Counter[tuple[frozenset[str], frozenset[str]]]


def _restrict_to_shared_classes(label_pairs: LabelPairs, first: Task, second: Task) -> _KeyPairs:
    """A finding that only one task labels does not count as a disagreement."""
    shared = first.class_keys & second.class_keys
    pairs: _KeyPairs = Counter()
    for (first_labels, second_labels), image_count in label_pairs.items():
        first_keys = _get_class_keys(first_labels)
        second_keys = _get_class_keys(second_labels)
        if first.multi_label:
            first_keys &= shared
            second_keys &= shared
        pairs[first_keys, second_keys] += image_count
    return pairs


def _count_disagreements(pairs: _KeyPairs) -> int:
    return sum(image_count for (first, second), image_count in pairs.items() if first != second)


def _compute_kappa(pairs: _KeyPairs) -> float:
    """Cohen's kappa: 1 for equal labels, and 0 for independent ones."""
    disagreement_count = _count_disagreements(pairs)
    if disagreement_count == 0:
        return 1.0
    first_counts = Counter[frozenset[str]]()
    second_counts = Counter[frozenset[str]]()
    for (first, second), image_count in pairs.items():
        first_counts[first] += image_count
        second_counts[second] += image_count
    chance_agreements = sum(count * second_counts[labels] for labels, count in first_counts.items()) / pairs.total()
    return 1 - disagreement_count / (pairs.total() - chance_agreements)


def _get_class_keys(names: Iterable[str]) -> frozenset[str]:
    return frozenset(map(normalize_class_name, names))
