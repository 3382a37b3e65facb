"""The result of a trial."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from monai_ppe.core.approved_settings import DEFAULT_SCHEME
from monai_ppe.core.job_result import JobResult


class AucEstimate(NamedTuple):
    """A mean AUC on validation, with its 95% confidence interval."""

    auc: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.auc:.3f} ({self.low:.3f} to {self.high:.3f})"


class RowKind(StrEnum):
    """The role of a row. Only a private setting can be recommended."""

    PRIVATE = "private"
    PUBLIC_ONLY = "public only"
    THUMBNAIL = "thumbnail"


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What the server would receive.

    Attributes:
        kind: whether it is approved for private data, for public data only, or is a plaintext thumbnail.
        scheme: the scheme's name; None for a thumbnail.
        zones: zones per axis; None if the scheme has no such setting.
        thumbnail_size: a thumbnail's height and width in pixels; None for a scheme.
    """

    kind: RowKind
    scheme: str | None = None
    zones: int | None = None
    thumbnail_size: int | None = None

    @property
    def name(self) -> str:
        """The label in tables and messages, such as `tiles, 2 zones`."""
        if self.scheme is None:
            return f"thumbnail, {self.thumbnail_size} px"
        if self.zones is None:
            return self.scheme
        return f"{self.scheme}, {'no' if self.zones == 1 else self.zones} zones"

    @property
    def export_arguments(self) -> list[str]:
        """The arguments of `monai-ppe export` that select this private setting."""
        scheme_arguments = [] if self.scheme == DEFAULT_SCHEME else ["--scheme", str(self.scheme)]
        return [*scheme_arguments, "--zones", str(self.zones)]


@dataclass(frozen=True, kw_only=True, eq=False)
class TrialRow:
    """The accuracy and leakage of one setting.

    Attributes:
        setting: what was measured.
        score: the AUC of a classifier that was trained on it.
        equivalent_resolution: the size in pixels of the thumbnail that has the reconstructions' PSNR.
        psnr: the mean PSNR of the reconstructions, in dB.
        attack: the name of the method with the highest PSNR.
        reconstructions: NCHW uint8, a few for a private setting and none otherwise. They are patient data.
    """

    setting: Setting
    score: AucEstimate
    equivalent_resolution: int
    psnr: float
    attack: str
    reconstructions: np.ndarray


class SkippedRow(NamedTuple):
    """A setting that was not run, and why."""

    setting: Setting
    reason: str


class Recommendation(NamedTuple):
    """The recommended setting, or None if the task is unsuitable, with the sentences that explain it."""

    setting: Setting | None
    verdict: str
    cautions: list[str]


@dataclass(frozen=True, kw_only=True)
class TrialResult(JobResult):
    """All that a trial measured.

    Attributes:
        recommendation: the selected private setting.
        rows: the settings that were run.
        skipped_rows: the settings that were not.
        histogram: the AUC of the histogram baseline.
        plaintext: the AUC of the plaintext reference.
        plaintext_method: a description of that reference.
        size: the height and width of the images, in pixels.
        classes: the classes that each AUC is a mean over.
        training_count: the number of training images or volumes used.
        validation_count: the number of validation images or volumes used.
        file_summary: the status of the source's files, as `export` reports it.
        failed_count: the number of files that could not be read.
        is_volume: whether the samples are volumes.
        reduced_depth: the `--depth` that the trial chose so that more volumes fit in memory, or None.
    """

    recommendation: Recommendation
    rows: list[TrialRow] = field(repr=False)  # they hold reconstructions
    skipped_rows: list[SkippedRow]
    histogram: AucEstimate
    plaintext: AucEstimate
    plaintext_method: str
    size: int
    classes: list[str]
    training_count: int
    validation_count: int
    file_summary: list[str]
    failed_count: int
    is_volume: bool = False
    reduced_depth: int | None = None
