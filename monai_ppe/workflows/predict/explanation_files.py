"""The PNG files of `--explain`."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.core.files import encode_png
from monai_ppe.owner.common.path_checks import is_inside
from monai_ppe.owner.results.aggregation import ModelInfo
from monai_ppe.owner.results.outputs import check_output_directory, write_private_file
from monai_ppe.owner.sources.base import ImageSource, ScannedFile
from monai_ppe.owner.sources.directory_source import DirectorySource
from monai_ppe.workflows.predict.prediction import Prediction

_MAX_NAME_PART_LENGTH = 48


@dataclass(frozen=True)
class ExplanationDirectory:
    directory: Path
    model: ModelInfo

    def get_path(self, file: ScannedFile, prediction: Prediction) -> Path:
        parts = (
            file.identity.accession or Path(file.source_uri).name,
            prediction.image_id,
            self.model.fingerprint,
            self.model.classes[prediction.class_index],
        )
        name = "-".join(re.sub(r"\W+", "_", part, flags=re.ASCII)[:_MAX_NAME_PART_LENGTH] for part in parts)
        return self.directory / f"{name}.png"

    def has_file(self, file: ScannedFile, prediction: Prediction) -> bool:
        """Whether the explanation that was written for `prediction` is there, unchanged."""
        path = self.get_path(file, prediction)
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == prediction.explanation_digest

    def write_file(self, file: ScannedFile, prediction: Prediction, image: np.ndarray) -> str:
        """Write the RGB CHW `image`, and return the `explanation_digest`."""
        content = encode_png(image)
        write_private_file(self.get_path(file, prediction), content)
        return hashlib.sha256(content).hexdigest()


def check_explain_directory(directory: Path, source: ImageSource) -> None:
    check_output_directory(directory, "--explain")
    if isinstance(source, DirectorySource) and is_inside(directory, source.path):
        raise PPEError(
            f"--explain {directory} is inside the source, so the next run would classify its files; "
            "choose another directory."
        )
