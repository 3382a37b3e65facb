"""Measure every setting and reference of a trial, and recommend a setting."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from monai_ppe.core.approved_settings import DEFAULT_SCHEME, TILE_SIZE
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.workflows.trial import evaluation, references
from monai_ppe.workflows.trial.dataset import TrialDataset
from monai_ppe.workflows.trial.encoding import EncodedImages, encode_images
from monai_ppe.workflows.trial.jobs import run_jobs
from monai_ppe.workflows.trial.loading import SourceSummary
from monai_ppe.workflows.trial.recommendation import recommend_setting
from monai_ppe.workflows.trial.result import AucEstimate, SkippedRow, TrialResult, TrialRow

_TILE_ZONE_COUNTS = (1, 2, 4, 7)
_FEATURE_ZONE_COUNTS = (1, 2)
_THUMBNAIL_SIZES = (4, 8, 16)
_PLAINTEXT_SCHEME = "plain"


@dataclass(frozen=True, kw_only=True)
class TrialPlan:
    """What a trial measures, and with which weights.

    Attributes:
        secret: the key.
        encoder: None if no encoder is available.
        missing_encoder_reason: why `encoder` is None.
        public_ciphers: the further schemes.
        pretrained: whether their networks start from pretrained weights.
    """

    secret: Secret
    encoder: Encoder | None
    missing_encoder_reason: str
    public_ciphers: list[Cipher]
    pretrained: bool


class _Reference(NamedTuple):
    name: str
    score: AucEstimate
    method: str = ""


type _Measurement = _Reference | TrialRow | SkippedRow


def compare_settings(
    dataset: TrialDataset, source: SourceSummary, plan: TrialPlan, on_progress: Callable[[str], None]
) -> TrialResult:
    """Measure all rows and references, and pass a line for each to `on_progress` as it completes."""
    encoded = encode_images(plan.encoder, dataset.images) if plan.encoder else None
    jobs: list[Callable[[], _Measurement]] = [
        partial(_score_histograms, dataset, plan.secret),
        partial(_score_plaintext, dataset, plan, encoded),
        *_list_row_jobs(dataset, plan, encoded),
    ]
    # In reverse, the longest jobs start first, so that no core is left with one at the end.
    completed = {}
    for index, measurement in run_jobs(jobs[::-1], "comparing settings"):
        on_progress(_format_measurement(measurement))
        completed[index] = measurement
    measurements = [completed[index] for index in sorted(completed, reverse=True)]

    histogram, plaintext = (item for item in measurements if isinstance(item, _Reference))
    rows = sorted((item for item in measurements if isinstance(item, TrialRow)), key=_get_display_rank)
    skipped_rows = [item for item in measurements if isinstance(item, SkippedRow)]
    if histogram.score > plaintext.score:  # the frozen encoder can miss a small lesion of a distinct intensity
        plaintext = plaintext._replace(score=histogram.score, method="the histogram baseline")
    for row in rows:
        if row.setting.scheme == _PLAINTEXT_SCHEME and row.score > plaintext.score:
            plaintext = plaintext._replace(score=row.score, method=f"the row {_PLAINTEXT_SCHEME}")

    recommendation = recommend_setting(rows, plaintext.score, histogram.score)
    cautions = [*recommendation.cautions, *source.notes]
    if skipped_rows:
        skipped_names = "; ".join(row.setting.name for row in skipped_rows)
        cautions.append(f"These settings were not run, so the recommendation does not consider them: {skipped_names}.")
    return TrialResult(
        recommendation=recommendation._replace(cautions=cautions),
        rows=rows,
        skipped_rows=skipped_rows,
        histogram=histogram.score,
        plaintext=plaintext.score,
        plaintext_method=plaintext.method,
        size=dataset.size,
        classes=dataset.classes,
        training_count=dataset.training_count,
        validation_count=len(dataset.validation_labels),
        file_summary=source.file_summary,
        failed_count=source.failed_count,
        is_volume=dataset.is_volume,
        reduced_depth=source.reduced_depth,
    )


def _list_row_jobs(
    dataset: TrialDataset, plan: TrialPlan, encoded: EncodedImages | None
) -> Iterator[Callable[[], TrialRow | SkippedRow]]:
    """Yield the shortest jobs first. A private setting is omitted if `export` would refuse it for these samples."""
    for zones in _FEATURE_ZONE_COUNTS:
        spec = CipherSpec.for_features(
            size=dataset.size, channels=dataset.channels, preprocessing_version=PREPROCESSING_VERSION, zones=zones
        )
        if not dataset.describe_samples(spec).is_vetted:
            continue
        if plan.encoder is None or encoded is None:
            yield partial(evaluation.skip_features, zones, plan.missing_encoder_reason)
        else:
            yield partial(evaluation.evaluate_features, dataset, plan.secret, zones, plan.encoder, encoded.raw_features)
    for thumbnail_size in _THUMBNAIL_SIZES:
        if thumbnail_size < dataset.size // 2:
            yield partial(evaluation.evaluate_thumbnails, dataset, thumbnail_size, plan.encoder)
    for zones in _TILE_ZONE_COUNTS:
        if dataset.size % (zones * TILE_SIZE) == 0 and _describe_tiles(dataset, plan.secret, zones).is_vetted:
            yield partial(evaluation.evaluate_tiles, dataset, plan.secret, zones)
    for cipher in plan.public_ciphers:
        yield partial(evaluation.evaluate_public_scheme, dataset, cipher, pretrained=plan.pretrained)


def _describe_tiles(dataset: TrialDataset, secret: Secret, zones: int) -> CipherSpec:
    slice_spec = Cipher(secret, zones=zones).describe(dataset.channels, dataset.size, PREPROCESSING_VERSION)
    return dataset.describe_samples(slice_spec)


def _score_histograms(dataset: TrialDataset, secret: Secret) -> _Reference:
    visible_bits = _describe_tiles(dataset, secret, zones=1).visible_bits
    probabilities = references.predict_from_histograms(dataset, visible_bits)
    return _Reference("histogram", evaluation.estimate_auc(probabilities, dataset))


def _score_plaintext(dataset: TrialDataset, plan: TrialPlan, encoded: EncodedImages | None) -> _Reference:
    if plan.encoder is None or encoded is None:
        size = min(dataset.size, evaluation.MAX_CNN_INPUT_SIZE)
        method = f"EfficientNet, trained briefly at {size} px and weakened by the lack of pretrained weights"
        cipher = Cipher(plan.secret, _PLAINTEXT_SCHEME)
        probabilities = evaluation.predict_at_reduced_size(dataset, cipher, pretrained=False)
    else:
        method = f"an ensemble of small models on the feature maps of the frozen encoder, {plan.encoder.name}"
        probabilities = references.predict_from_encoded_plaintext(dataset, encoded)
    return _Reference("plaintext", evaluation.estimate_auc(probabilities, dataset), method)


def _format_measurement(measurement: _Measurement) -> str:
    if isinstance(measurement, _Reference):
        return f"{measurement.name}: AUC {measurement.score}."
    name = measurement.setting.name
    if isinstance(measurement, SkippedRow):
        return f"{name}: not run. {measurement.reason}"
    return f"{name}: AUC {measurement.score}; equivalent resolution {measurement.equivalent_resolution} px."


def _get_display_rank(row: TrialRow) -> bool:
    """The default scheme comes first, and the other rows keep their order."""
    return row.setting.scheme != DEFAULT_SCHEME
