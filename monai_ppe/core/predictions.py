"""The format of `predictions.csv`: an id, the prediction, each class's probability, and the class set's id."""

import csv
import hashlib
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_ppe.core.class_names import escape_csv_formula
from monai_ppe.core.files import atomic_write
from monai_ppe.core.manifest import compute_class_set_id
from monai_ppe.core.metrics import predict_classes

PROBABILITY_PREFIX = "probability_"
NAMED_CLASS_SET = "named"
PREDICTION_COLUMN = "prediction"
FINDINGS_COLUMN = "findings"


class Predictions(NamedTuple):
    """A model's predictions for the images of an export."""

    ids: list[str]
    probability: np.ndarray  # (images, classes)
    classes: list[str]
    class_set: str  # from `format_class_set`
    multi_label: bool
    model: str = ""  # from `compute_model_fingerprint`
    seen: list[bool] | None = None  # whether the model was trained or calibrated on each image

    def write(self, path: Path) -> None:
        header = [
            "id",
            get_prediction_column(self.multi_label),
            *(PROBABILITY_PREFIX + name for name in self.classes),
            "class_set",
        ]
        with atomic_write(path) as file:
            writer = csv.writer(file)
            writer.writerow([*header, "model", "seen"])
            for index, (image_id, probability) in enumerate(zip(self.ids, self.probability)):
                prediction = format_prediction(probability, self.classes, self.multi_label)
                cells = [f"{value:.7g}" for value in probability]
                seen = "" if self.seen is None else int(self.seen[index])
                writer.writerow([image_id, escape_csv_formula(prediction), *cells, self.class_set, self.model, seen])


def format_class_set(class_tags: Sequence[str], has_names: bool) -> str:
    """Identify the classes and the task of a model's training export. Earlier releases wrote `named` alone."""
    return f"{NAMED_CLASS_SET} {compute_class_set_id(class_tags)}" if has_names else compute_class_set_id(class_tags)


def get_prediction_column(multi_label: bool) -> str:
    return FINDINGS_COLUMN if multi_label else PREDICTION_COLUMN


def format_prediction(probability: np.ndarray, classes: Sequence[str], multi_label: bool) -> str:
    """Return one image's most probable class, or its findings separated by `|`."""
    (is_predicted,) = predict_classes(probability[None], multi_label)
    return "|".join(compress(classes, is_predicted))


def compute_model_fingerprint(path: str | Path) -> str:
    """Return a prefix of a checkpoint's SHA-256, after a letter that stops a spreadsheet parsing a number."""
    with open(path, "rb") as file:
        return "m" + hashlib.file_digest(file, "sha256").hexdigest()[:12]
