"""What `link` and `predict` return."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai_ppe.core.job_result import PATIENT_DATA, JobResult

type Cell = str | int | float | None
type ResultRow = dict[str, Cell]


@dataclass(frozen=True)
class Messages:
    """Collects the sentences of a result while a command runs. `CommandResult` describes the three lists."""

    lines: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ReportCounts:
    """What became of each study's DICOM report.

    Attributes:
        target: the directory or the DICOMweb URL.
        new_count: the reports that this run filed for studies that had none.
        replacement_count: those that it filed as corrections of earlier ones.
        unchanged_count: the studies whose report was there already.
        failed_count: the studies whose report could not be built or stored.
        unreportable_count: the results that have no DICOM UIDs, and so no report.
    """

    target: str
    new_count: int
    replacement_count: int
    unchanged_count: int
    failed_count: int
    unreportable_count: int


@dataclass(frozen=True, kw_only=True)
class CommandResult(JobResult):
    """The fields that the results of `link` and `predict` share.

    Attributes:
        output_path: the table that was written.
        row_count: its number of rows, without the header.
        columns: its column names, in order.
        rows: its rows, by column name, as `pandas.DataFrame` takes them. `frame` and `images` are integers, the
            probabilities are floats, and the rest is text. A failed row has None as its prediction and probabilities.
        model: the model's fingerprint, or "" if the predictions name none.
        classes: the model's class names, in order.
        reports: None unless DICOM reports were requested.
        lines: the informational sentences of the summary.
        warnings: the reasons not to trust a result.
        problems: one line for each sample without a prediction, and each report that failed.
    """

    output_path: Path
    row_count: int
    columns: list[str] = field(repr=False)
    rows: list[ResultRow] = field(repr=False, metadata=PATIENT_DATA)
    model: str
    classes: list[str]
    reports: ReportCounts | None
    lines: list[str] = field(repr=False)
    warnings: list[str]
    problems: list[str] = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class LinkResult(CommandResult):
    """The result of `link`.

    Attributes:
        linked_count: the predictions that were joined to files.
        unknown_count: those that were ignored, because this key did not export their images.
        missing_count: the export's test images that have no prediction.
        metrics: the content of the JSON metrics file, or None if no labeled test image could be scored.
        metrics_json_path: that file, or None.
        metrics_html_path: the metrics page, or None.
    """

    linked_count: int
    unknown_count: int
    missing_count: int
    metrics: dict[str, Any] | None = field(repr=False)
    metrics_json_path: Path | None
    metrics_html_path: Path | None


@dataclass(frozen=True, kw_only=True)
class PredictResult(CommandResult):
    """The result of `predict`. A sample is an image, a frame, or a volume.

    Attributes:
        classified_count: the samples that this run classified.
        reused_count: those whose prediction an earlier run made.
        failed_count: those that could not be read.
        excluded_count: those that were read and have nothing to classify, such as a constant image.
        skipped_count: the files that are not images, or were not selected.
        explanation_paths: the saliency maps or key slices of the classified and reused samples, if they were requested.
    """

    classified_count: int
    reused_count: int
    failed_count: int
    excluded_count: int
    skipped_count: int
    explanation_paths: list[Path] = field(repr=False)
