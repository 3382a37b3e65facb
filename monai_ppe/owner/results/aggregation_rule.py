"""The rules that combine the probabilities of several images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum

import numpy as np

from monai_ppe.core.class_names import find_positive_class
from monai_ppe.core.errors import PPEError


class AggregationRule(StrEnum):
    """The values of `--aggregate`."""

    MEAN = "mean"
    MAX = "max"


def parse_aggregation_rule(text: str | None) -> AggregationRule | None:
    """Return None for the default, which depends on the images. Raises `PPEError` for an unknown rule."""
    if text is not None and text not in AggregationRule:
        raise PPEError(f"--aggregate is {text!r}; give mean or max.")
    return None if text is None else AggregationRule(text)


def combine_probabilities(probabilities: np.ndarray, rule: AggregationRule, negative_index: int | None) -> np.ndarray:
    """Combine the rows of an (images, classes) array.

    Args:
        probabilities: one row for each image.
        rule: under `MAX`, a finding in any image is a finding of the whole.
        negative_index: the class that means no finding, or None for independent labels. A maximum for each class would
            tie a lesion with the normal slices around it, so `MAX` takes the row in which this class is least probable.
    """
    if rule is AggregationRule.MEAN:
        return probabilities.mean(axis=0)
    if negative_index is None:
        return probabilities.max(axis=0)
    return probabilities[probabilities[:, negative_index].argmin()]


def list_negative_candidates(classes: Sequence[str], positive: str | None) -> list[int]:
    """Return the classes that may mean no finding: those whose names say so, or else all but `positive`."""
    indices = [index for index, name in enumerate(classes) if name != positive] or [0]
    named_indices = [
        index
        for index in indices
        if any(find_positive_class([classes[index], classes[other]]) == classes[other] for other in indices)
    ]
    return named_indices or indices


def infer_negative_class(candidates: Sequence[int], series_probabilities: Iterable[np.ndarray]) -> int:
    """Return the candidate that is predicted in the most series, and then in the most images.

    Normal slices occur in nearly every series, and a finding only in those that have it.
    """
    series_counts = Counter[int]()
    image_counts = Counter[int]()
    for probabilities in series_probabilities:
        predicted_indices = probabilities.argmax(axis=1).tolist()
        series_counts.update(set(predicted_indices))
        image_counts.update(predicted_indices)
    return max(candidates, key=lambda index: (series_counts[index], image_counts[index]))
