"""Check a table's probabilities, and read the predictions that it gives beside them."""

from decimal import Decimal
from itertools import compress

import numpy as np

from monai_ppe.core.class_names import escape_csv_formula, normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.core.predictions import FINDINGS_COLUMN, PREDICTION_COLUMN
from monai_ppe.owner.results.aggregation import ModelInfo
from monai_ppe.owner.results.prediction_table import PredictionTable, parse_probability

_MIN_SUM_TOLERANCE = 0.02  # covers half precision, and truncation to two decimals
_NO_FINDING = {"no finding", "no findings", "none"}


def check_probability_sums(table: PredictionTable) -> None:
    """The probabilities of exclusive classes sum to 1, to within their rounding."""
    for row_number, probabilities in zip(table.row_numbers, table.probabilities):
        if not _can_sum_to_one(probabilities):
            raise PPEError(
                f"Row {row_number} of {table.path} has probabilities that sum to {sum(probabilities):.4g}, and those "
                f"of exclusive classes must sum to 1; apply a softmax, or for independent findings name the column "
                f"`{FINDINGS_COLUMN}` and not `{PREDICTION_COLUMN}`."
            )


def read_given_predictions(
    table: PredictionTable, model: ModelInfo, column_classes: list[int]
) -> list[np.ndarray | None]:
    """For each row, a mask over the model's classes, or None if it gives no prediction.

    Args:
        column_classes: the class index of each probability column.
    """
    by_heading = dict(zip(table.classes, column_classes))
    by_name = {name: index for index, name in enumerate(model.classes)}
    by_index = {str(index): index for index in range(len(model.classes))}
    notations = [_normalize_keys(indices) for indices in (by_heading, by_name, by_index)]
    known_keys = {key for indices in notations for key in indices}
    keys_by_row = [_parse_prediction(text, model.multi_label, known_keys) for text in table.predictions]

    # The owner's classes may be numbers, such as grades from 1, so prefer one notation that matches every row.
    used_keys = {key for keys in keys_by_row for key in keys or ()}
    any_notation = notations[2] | notations[1] | notations[0]
    class_indices = next((indices for indices in notations if used_keys <= indices.keys()), any_notation)

    masks: list[np.ndarray | None] = []
    for row_number, keys in zip(table.row_numbers, keys_by_row):
        if keys is None:
            masks.append(None)
            continue
        if unknown := [key for key in keys if key not in class_indices]:
            raise PPEError(
                f"Row {row_number} of {table.path} predicts {unknown[0][:60]!r}, which is neither one of the classes "
                f"{model.classes} nor its index; correct it, or remove that column to use the probabilities alone."
            )
        mask = np.zeros(len(model.classes), bool)
        mask[[class_indices[key] for key in keys]] = True
        masks.append(mask)
    return masks


def uses_custom_threshold(probabilities: np.ndarray, masks: list[np.ndarray | None], multi_label: bool) -> bool:
    """Whether some given prediction contradicts its probabilities. A tie contradicts nothing."""
    has_mask = [mask is not None for mask in masks]
    probability = probabilities[has_mask]
    is_predicted = np.array(list(compress(masks, has_mask)), bool).reshape(probability.shape)
    if multi_label:
        return bool(np.where(is_predicted, probability < 0.5, probability > 0.5).any())
    return bool(((probability * is_predicted).max(axis=1) < probability.max(axis=1)).any())


def _can_sum_to_one(probabilities: list[float]) -> bool:
    total = sum(probabilities)
    if abs(total - 1) <= _MIN_SUM_TOLERANCE + 1e-9:
        return True
    decimal_places = max(-int(Decimal(f"{value:.10g}").as_tuple().exponent) for value in probabilities)
    rounding_error = 0.5 * 10 ** -max(1, decimal_places) + 1e-9
    min_total = total - rounding_error * np.count_nonzero(probabilities)
    max_total = total + rounding_error * len(probabilities)
    return total > 0 and min_total <= 1 <= max_total


def _normalize_keys(indices: dict[str, int]) -> dict[str, int]:
    """Also accept each name as a CSV file escapes it."""
    return {
        normalize_class_name(str(variant)): index
        for name, index in indices.items()
        for variant in (escape_csv_formula(name), name)
    }


def _parse_prediction(text: str | None, multi_label: bool, known_keys: set[str]) -> list[str] | None:
    """Return the class keys in a cell, or None if it is absent, or only repeats a probability."""
    if text is None:
        return None
    if normalize_class_name(text) in known_keys:
        return [normalize_class_name(text)]
    if multi_label:
        keys = [normalize_class_name(name) for name in text.split("|") if name.strip()]
        return [key for key in keys if key in known_keys or key not in _NO_FINDING]
    if not text or parse_probability(text) is not None:
        return None
    return [normalize_class_name(text)]
