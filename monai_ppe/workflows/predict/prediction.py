"""The model's output for one frame or volume, as the cache holds it, and the result that it gives."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.volumes import SliceSource
from monai_ppe.owner.results.aggregation import ImageResult, SliceReference
from monai_ppe.owner.sources.base import ScannedFile
from monai_ppe.workflows.predict.key_slices import weigh_frames
from monai_ppe.workflows.predict.worker import ExcludedFrame

_OUT_OF_DISTRIBUTION_WARNING = "The image is unlike the model's training images."
_RADIOGRAPH_MODALITIES = {"CR", "DX"}  # treated as one modality


class Prediction(NamedTuple):
    """It depends on the file, the checkpoint and the key, and not on the index, the labels or other files."""

    frame_index: int
    image_id: str
    probability: np.ndarray
    is_outlier: bool
    slice_sources: tuple[tuple[SliceSource, ...], ...] = ()  # the source frames of each slice of a volume
    slice_weights: np.ndarray | None = None  # (D,), for a volume's most probable class, if they were requested
    explanation_digest: str = ""  # of the PNG file that `--explain` wrote

    @property
    def class_index(self) -> int:
        """The index of the most probable class."""
        return int(self.probability.argmax())


type FrameOutcome = Prediction | ExcludedFrame


def create_results(
    file: ScannedFile, outcomes: list[FrameOutcome] | PPEError, empty_result: ImageResult, modalities: set[str]
) -> list[ImageResult]:
    """Complete `empty_result`, which has the patient, for each frame. `modalities` are the training images'."""
    if isinstance(outcomes, PPEError):
        return [replace(empty_result, warning=str(outcomes))]
    results = []
    for outcome in outcomes:
        if isinstance(outcome, ExcludedFrame):
            result = replace(empty_result, frame=outcome.frame_index, warning=outcome.reason, is_excluded=True)
        else:
            outlier_warning = _OUT_OF_DISTRIBUTION_WARNING if outcome.is_outlier else ""
            result = replace(
                empty_result,
                frame=outcome.frame_index,
                image_id=outcome.image_id,
                probability=outcome.probability,
                warning=_find_modality_warning(file.identity.modality, modalities) or outlier_warning,
                slices=_list_slices(file, outcome) if file.is_volume else (),
            )
        results.append(result)
    return results


def _list_slices(volume: ScannedFile, prediction: Prediction) -> tuple[SliceReference, ...]:
    frames_by_slice = [
        [SliceReference(volume.volume_files[file_index].identity, frame) for file_index, frame in sources]
        for sources in prediction.slice_sources
    ]
    weights = np.zeros(len(frames_by_slice)) if prediction.slice_weights is None else prediction.slice_weights
    return weigh_frames(frames_by_slice, weights)


def _find_modality_warning(modality: str, modalities: set[str]) -> str:
    known_modalities = modalities | (_RADIOGRAPH_MODALITIES if modalities & _RADIOGRAPH_MODALITIES else set())
    if modality and known_modalities and "" not in known_modalities and modality not in known_modalities:
        return f"The modality is {modality}, and the model was trained on {' and '.join(sorted(modalities))}."
    return ""
