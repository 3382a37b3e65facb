"""Map a model's classes to the owner's names. The server usually knows only their indices."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import compute_class_set_id
from monai_ppe.core.predictions import NAMED_CLASS_SET
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index.history import RunRecord
from monai_ppe.owner.results.aggregation import ModelInfo
from monai_ppe.owner.results.given_predictions import (
    check_probability_sums,
    read_given_predictions,
    uses_custom_threshold,
)
from monai_ppe.owner.results.prediction_table import MAX_CLASSES, PredictionTable, parse_probability

UNNAMED_CLASSES_WARNING = (
    "The classes have only indices: the model was trained on another key's export, made with no --classes."
)


class ParsedPredictions(NamedTuple):
    """A predictions table, in terms of the owner's classes. The arrays have one row for each image."""

    model: ModelInfo
    probability: np.ndarray
    given_predictions: Sequence[np.ndarray | None]
    notes: list[str]


def find_training_run(class_set: str, class_count: int, runs: Sequence[RunRecord], secret: Secret) -> RunRecord | None:
    """Return the newest run under this key whose classes and task have the id `class_set`."""
    for run in reversed(runs):
        classes = run.classes[:class_count]  # an index of format 1 or 2 has only the last list, which may have grown
        if compute_class_set_id(secret.compute_class_tags(classes, run.task_number)) == class_set:
            return replace(run, classes=classes)
    return None


def read_classes(
    table: PredictionTable, runs: Sequence[RunRecord], listing_run_ids: set[int], secret: Secret
) -> ParsedPredictions:
    """`listing_run_ids` are the runs that last listed the table's images."""
    if not table.class_set:
        return _read_minimal_table(table, _find_numbering_run(runs, listing_run_ids))
    if not table.classes:
        raise PPEError(f"{table.path} has no probability columns; ask the server for its file again, unedited.")
    class_set = table.class_set.removeprefix(NAMED_CLASS_SET).strip()
    training_run = find_training_run(class_set, len(table.classes), runs, secret)
    names = table.classes
    column_classes = list(range(len(table.classes)))
    if not table.class_set.startswith(NAMED_CLASS_SET):
        column_classes = _parse_class_indices(table)
        names = training_run.classes if training_run else []
    model = ModelInfo(
        classes=names or [str(class_index) for class_index in range(len(table.classes))],
        multi_label=table.multi_label,
        fingerprint=table.model,
        task_number=training_run.task_number if training_run else None,
        has_names=bool(names),
    )
    return _read_probabilities(table, model, column_classes, [] if names else [UNNAMED_CLASSES_WARNING])


def _read_probabilities(
    table: PredictionTable, model: ModelInfo, column_classes: list[int], notes: list[str]
) -> ParsedPredictions:
    """`column_classes` has the class index of each probability column."""
    if sorted(column_classes) != list(range(len(model.classes))):
        raise PPEError(f"{table.path} must have one probability for each of {len(model.classes)} classes.")
    if not model.multi_label:
        check_probability_sums(table)
    probability = np.array(table.probabilities)[:, np.argsort(column_classes)]
    given_predictions = read_given_predictions(table, model, column_classes)
    if uses_custom_threshold(probability, given_predictions, model.multi_label):
        model = replace(model, has_custom_threshold=True)
        notes = [*notes, "Some predictions differ from what their probabilities imply. They were kept as given."]
    return ParsedPredictions(model, probability, given_predictions, notes)


def _parse_class_indices(table: PredictionTable) -> list[int]:
    index_strings = [str(class_index) for class_index in range(len(table.classes))]
    if set(index_strings) != set(table.classes):
        raise PPEError(f"{table.path} lacks the column of a class; ask the server for its file again, unedited.")
    return [int(name) for name in table.classes]


def _find_numbering_run(runs: Sequence[RunRecord], listing_run_ids: set[int]) -> RunRecord | None:
    """Return the run whose class indices a minimal table uses: that of its images, or the key's only class list."""
    labeled_runs = [run for run in runs if len(run.classes) > 1 or run.multi_label]
    candidates = [run for run in labeled_runs if run.run_id in listing_run_ids] or labeled_runs
    newest_run_by_export = {run.export_id: run for run in candidates}
    class_lists = {tuple(map(normalize_class_name, run.classes)) for run in newest_run_by_export.values()}
    return candidates[-1] if len(class_lists) == 1 else None


def _read_minimal_table(table: PredictionTable, run: RunRecord | None) -> ParsedPredictions:
    """Parse a table that has no `class_set` column to identify its classes, as the user's own code writes."""
    multi_label = table.multi_label or bool(run and run.multi_label)
    cells = [cell or "" for cell in table.predictions]
    predicted_names = [[name.strip() for name in cell.split("|") if name.strip()] for cell in cells]
    used_names = table.classes or sorted({name for names in predicted_names for name in names})
    if not table.classes:
        if not _are_integers(used_names) and all(parse_probability(cell) is not None for cell in cells):
            return _read_one_probability(table, run)
        if not multi_label and any(len(names) != 1 for names in predicted_names):
            raise PPEError(f"{table.path} gives some image no prediction, or several; give each one class.")
    if len(used_names) > MAX_CLASSES:
        raise PPEError(f"{table.path} has more than {MAX_CLASSES:,} classes; give one class for each image.")

    classes = run.classes if run else used_names
    class_indices = (
        _find_class_indices(run, used_names, table) if run else {name: index for index, name in enumerate(used_names)}
    )
    model = ModelInfo(
        classes=classes,
        multi_label=multi_label,
        fingerprint=table.model,
        has_names=run is not None or not _are_integers(used_names),
        has_probabilities=bool(table.classes),
    )
    notes = []
    if not model.has_names:
        notes.append("The classes have only indices: no single class list under this key matches these images.")
    elif any(normalize_class_name(name) != normalize_class_name(classes[class_indices[name]]) for name in used_names):
        mapping_text = ", ".join(f"{class_index} as {name}" for class_index, name in enumerate(classes))
        notes.append(f"Class indices were mapped as in the export: {mapping_text}.")
    if table.classes:
        return _read_probabilities(table, model, [class_indices[name] for name in used_names], notes)

    probability = np.zeros((len(table.ids), len(classes)))
    for row, names in zip(probability, predicted_names):
        row[[class_indices[name] for name in names]] = 1
    return ParsedPredictions(model, probability, [None] * len(table.ids), notes)


def _find_class_indices(run: RunRecord, used_names: list[str], table: PredictionTable) -> dict[str, int]:
    """Return the index in the run's classes of each name or index that the table uses."""
    by_name = {normalize_class_name(name): index for index, name in enumerate(run.classes)}
    by_index = {str(index): index for index in range(len(run.classes))}
    keys = {normalize_class_name(name) for name in used_names}

    # The owner's classes may themselves be numbers, such as grades from 1. The server saw them only if named.
    for indices in (by_name, by_index) if run.has_named_classes else (by_index, by_name):
        if keys <= indices.keys():
            return {name: indices[normalize_class_name(name)] for name in used_names}
    unknown_key = min(keys - by_name.keys() - by_index.keys() or keys)
    raise PPEError(
        f"{table.path} predicts {unknown_key[:60]!r}, which is neither one of the classes {run.classes} nor its "
        "index from 0; give all names, or all indices."
    )


def _are_integers(names: list[str]) -> bool:
    return all(normalize_class_name(name).isdecimal() for name in names)


def _read_one_probability(table: PredictionTable, run: RunRecord | None) -> ParsedPredictions:
    """`prediction` holds the probability of the second of two classes."""
    if run and (len(run.classes) != 2 or run.multi_label):
        raise PPEError(
            f"{table.path} gives one probability per image, and there are {len(run.classes)} classes; "
            "give the class, or a column `probability_<class>` for each."
        )
    classes = run.classes if run else ["0", "1"]
    positive_probability = np.array([parse_probability(cell or "") for cell in table.predictions], float)
    model = ModelInfo(classes=classes, multi_label=False, fingerprint=table.model, has_names=bool(run))
    note = f"Each prediction was read as the probability of class 1, {classes[1]}."
    return ParsedPredictions(
        model, np.column_stack([1 - positive_probability, positive_probability]), [None] * len(table.ids), [note]
    )
