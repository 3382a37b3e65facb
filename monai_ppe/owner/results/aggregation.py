"""A model's result for one image, and for the images of a series, a study or a patient together."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.core.metrics import predict_classes
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.images.readers.common import VOLUME_MODALITIES
from monai_ppe.owner.labels.patient_groups import is_patient_group, merge_patient_groups
from monai_ppe.owner.results.aggregation_rule import (
    AggregationRule,
    combine_probabilities,
    infer_negative_class,
    list_negative_candidates,
)

MAX_KEY_SLICE_COUNT = 3


class AggregationLevel(StrEnum):
    """What one row of results represents."""

    IMAGE = "image"
    SERIES = "series"
    STUDY = "study"
    PATIENT = "patient"


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """The classes and identity of the model that produced some results."""

    classes: list[str]
    multi_label: bool
    fingerprint: str = ""
    task_number: int | None = None  # None if the predictions do not identify their task
    has_names: bool = True  # False if its classes have only indices
    has_probabilities: bool = True  # else each is 1 for a predicted class, and 0 for the others
    has_custom_threshold: bool = False  # some given prediction is not the one that its probabilities imply
    positive: str | None = None  # the positive class, if it is known

    def check_has_names(self) -> None:
        if not self.has_names:
            raise PPEError(
                "--dicom needs the names of the model's classes, and this key's index does not have them; "
                "use the key of its training export, or omit --dicom."
            )


class SliceReference(NamedTuple):
    """A source frame on which a result is based."""

    identity: Identity
    frame: int = 0
    weight: float = 0  # its importance to the result, such as its attention weight; 0 if unknown


@dataclass(frozen=True, kw_only=True, slots=True)
class ImageResult:
    """`probability` is None for a file that could not be classified, and `warning` then gives the cause."""

    file: str
    frame: int = 0
    identity: Identity
    patient: str
    split_group: str = ""  # the group by which an export assigns its split
    image_id: str = ""
    probability: np.ndarray | None = None
    given_prediction: np.ndarray | None = None  # a mask over the classes, if the predictions file has one
    warning: str = ""
    is_excluded: bool = False  # it was read, and has nothing to classify
    slices: tuple[SliceReference, ...] = ()  # every frame, if the sample is a whole volume

    # What the index stores about an exported image.
    split: str = ""
    labels: tuple[str, ...] | None = None
    may_be_in_training: bool = False
    scanned_run: int = 0  # the last run that read `identity` from the file
    previous_study_uids: frozenset[str] = frozenset()  # where the image was before its header was corrected

    @property
    def series_key(self) -> str:
        """A file without a series UID, such as NIfTI, is its own series."""
        return self.identity.series or self.file

    def list_frames(self) -> tuple[SliceReference, ...]:
        """Return the frames that the sample consists of."""
        return self.slices or (SliceReference(self.identity, self.frame),)


@dataclass(frozen=True)
class ResultGroup:
    """The images of one row."""

    images: list[ImageResult]
    split_group: str
    rule: AggregationRule = AggregationRule.MEAN
    negative_index: int | None = None  # under `MAX`, the class of a multi-class model that means no finding

    @cached_property
    def classified(self) -> list[ImageResult]:
        """Duplicate images count once."""
        by_id = {image.image_id: image for image in self.images if image.probability is not None}
        return list(by_id.values())

    @cached_property
    def probability(self) -> np.ndarray | None:
        probabilities = [image.probability for image in self.classified if image.probability is not None]
        if len(probabilities) == 1:
            return probabilities[0]
        return combine_probabilities(np.array(probabilities), self.rule, self.negative_index) if probabilities else None

    @cached_property
    def representative(self) -> ImageResult:
        """The image whose header describes the patient: the most complete one, and then the most recently read."""
        if len(self.images) == 1:
            return self.images[0]
        return max(
            self.images,
            key=lambda image: (image.split_group == self.split_group, bool(image.identity.patient), image.scanned_run),
        )

    @property
    def warning(self) -> str:
        warnings = dict.fromkeys(image.warning for image in self.images if image.warning)
        if not warnings or len(self.images) == 1:
            return "".join(warnings)
        warning_count = sum(bool(image.warning) for image in self.images)
        return f"{warning_count} of {len(self.images)} images: {' '.join(warnings)}"

    def compute_prediction(self, model: ModelInfo) -> np.ndarray:
        """A mask over the classes. Under a custom threshold the images vote, and the probability breaks a tie."""
        assert self.probability is not None
        if len(self.classified) == 1 and self.classified[0].given_prediction is not None:
            return self.classified[0].given_prediction
        from_probability = predict_classes(self.probability[None], model.multi_label)[0]
        given = np.array([image.given_prediction for image in self.classified if image.given_prediction is not None])
        if len(given) == 0:
            return from_probability
        is_unanimous = (given == given[0]).all()
        if not (is_unanimous or model.has_custom_threshold):
            return from_probability
        vote_fraction = given.mean(axis=0)
        if self.rule is AggregationRule.MAX and not is_unanimous:  # one vote for a finding decides
            vote_fraction = np.ceil(vote_fraction)
            if self.negative_index is not None:
                vote_fraction[self.negative_index] = 0
        if model.multi_label:
            return np.where(vote_fraction == 0.5, from_probability, vote_fraction > 0.5)
        leading_probability = np.where(vote_fraction == vote_fraction.max(), self.probability, -1)
        return predict_classes(leading_probability[None], multi_label=False)[0]

    def get_predicted_names(self, model: ModelInfo) -> list[str]:
        return list(compress(model.classes, self.compute_prediction(model).tolist()))

    def describe_rule(self, model: ModelInfo) -> str:
        """Complete the sentence "The result is ..."."""
        if self.rule is AggregationRule.MEAN:
            rule = "the mean of its images' probabilities"
            return f"{rule}, with the majority of their predictions" if model.has_custom_threshold else rule
        if self.negative_index is None:
            return "the maximum of its images' probabilities"
        return f"that of its image with the lowest probability of {model.classes[self.negative_index]}"

    def find_key_slices(self, model: ModelInfo) -> list[SliceReference]:
        """Return the slices that decided the prediction, the most important first.

        Those of a volume have the highest weights. Under `MAX`, separate slices count if they show a predicted finding.
        """
        is_finding = self.compute_prediction(model).copy()
        if self.negative_index is not None:
            is_finding[self.negative_index] = False
        candidates = []
        for image in self.classified:
            assert image.probability is not None
            score = float(image.probability[is_finding].max(initial=0))
            if image.slices:
                candidates += [item._replace(weight=item.weight * score) for item in image.slices]
            elif self.rule is AggregationRule.MAX and len(self.classified) > 1:
                image_prediction = ResultGroup([image], self.split_group).compute_prediction(model)
                if (image_prediction & is_finding).any():
                    candidates.append(SliceReference(image.identity, image.frame, score))
        candidates.sort(key=lambda item: -item.weight)
        return [item for item in candidates[:MAX_KEY_SLICE_COUNT] if item.weight > 0]


def group_results(
    images: Iterable[ImageResult], level: AggregationLevel, model: ModelInfo, rule: AggregationRule | None = None
) -> list[ResultGroup]:
    """Group the results into rows, in file order.

    An image with no patient is grouped by its study, and one with no study by its file. If `rule` is None, a row that
    has separate slices of one series takes `MAX`, and any other `MEAN`.
    """
    ordered = sorted(images, key=lambda image: (image.file, image.frame))
    split_groups = merge_patient_groups({(image.split_group, image.identity.study) for image in ordered})
    members = defaultdict(list)
    for image in ordered:
        split_group = split_groups[image.split_group, image.identity.study]
        members[split_group, _get_row_key(image, split_group, level)].append(image)
    groups = [
        ResultGroup(group_images, split_group, rule or _select_default_rule(group_images))
        for (split_group, _), group_images in members.items()
    ]
    if model.multi_label or all(group.rule is AggregationRule.MEAN for group in groups):
        return groups
    series_probabilities = (np.array([image.probability for image in series]) for series in _split_into_series(ordered))
    negative_index = infer_negative_class(list_negative_candidates(model.classes, model.positive), series_probabilities)
    return [
        replace(group, negative_index=negative_index) if group.rule is AggregationRule.MAX else group
        for group in groups
    ]


def _select_default_rule(images: Sequence[ImageResult]) -> AggregationRule:
    """The views of a radiograph may share a series too, but each shows the whole anatomy."""
    if len(images) == 1:
        return AggregationRule.MEAN
    for series in _split_into_series(images):
        is_one_file = len({image.file for image in series}) == 1
        has_slices = is_one_file or series[0].identity.modality in VOLUME_MODALITIES
        if has_slices and len({image.image_id for image in series if not image.slices}) > 1:
            return AggregationRule.MAX
    return AggregationRule.MEAN


def _split_into_series(images: Sequence[ImageResult]) -> Iterable[list[ImageResult]]:
    """Return the classified images of each series."""
    images_by_series = defaultdict(list)
    for image in images:
        if image.probability is not None:
            images_by_series[image.patient, image.identity.study, image.series_key].append(image)
    return images_by_series.values()


def _get_row_key(image: ImageResult, split_group: str, level: AggregationLevel) -> tuple[object, ...]:
    """Return the key that distinguishes the rows of one split group."""
    if level is AggregationLevel.IMAGE:
        return (image.file, image.frame, image.image_id)
    if level is AggregationLevel.SERIES:
        return (image.identity.study, image.series_key)
    if level is AggregationLevel.PATIENT and is_patient_group(split_group):
        return ()
    return (image.identity.study or image.file,)
