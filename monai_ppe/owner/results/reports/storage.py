"""Store each study's report in a directory or a PACS, unless an equal report exists."""

import warnings
from collections import Counter
from enum import Enum, auto
from pathlib import Path

from monai_ppe.core.errors import PPEError, format_error
from monai_ppe.core.progress import track_progress
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.results.aggregation import ModelInfo, ResultGroup
from monai_ppe.owner.results.command_result import Messages, ReportCounts
from monai_ppe.owner.results.reports.archives import ReportArchive, open_archive
from monai_ppe.owner.results.reports.content import build_report_content, is_reportable
from monai_ppe.owner.results.reports.structured_report import build_report
from monai_ppe.owner.results.reports.versions import (
    find_latest_reports,
    has_same_content,
    has_same_images,
    has_same_patient_and_study,
)


class _ReportStatus(Enum):
    NEW = auto()
    REPLACEMENT = auto()
    UNCHANGED = auto()


def store_reports(
    studies: list[ResultGroup], model: ModelInfo, secret: Secret, target: str | Path, messages: Messages
) -> ReportCounts:
    """Store the reports, and add their summary and their failures to `messages`."""
    reportable = [study for study in studies if is_reportable(study)]
    storer = _ReportStorer(open_archive(target), reportable, model, secret)
    counts = Counter[_ReportStatus]()
    for study in track_progress(reportable, "storing reports", unit="studies"):
        try:
            with warnings.catch_warnings(action="ignore"):  # pydicom's warnings quote patient details
                counts[storer.store_report(study)] += 1
        except (ValueError, TypeError, KeyError) as error:
            messages.problems.append(f"no report: {study.images[0].file}: {format_error(error)}")

    report_counts = ReportCounts(
        target=str(target),
        new_count=counts[_ReportStatus.NEW],
        replacement_count=counts[_ReportStatus.REPLACEMENT],
        unchanged_count=counts[_ReportStatus.UNCHANGED],
        failed_count=len(reportable) - counts.total(),
        unreportable_count=sum(bool(study.classified) for study in studies) - len(reportable),
    )
    _describe_counts(report_counts, messages)
    return report_counts


def _describe_counts(counts: ReportCounts, messages: Messages) -> None:
    summary = f"Filed {counts.new_count + counts.replacement_count} reports in {counts.target}"
    if counts.replacement_count:
        summary += f"; {counts.replacement_count} replace earlier ones"
    if counts.unchanged_count:
        summary += f"; {counts.unchanged_count} were there already"
    messages.lines.append(f"{summary}.")
    if counts.unreportable_count:
        messages.warnings.append(
            f"{counts.unreportable_count} results have no report, because no DICOM study, series and instance UIDs are "
            "known for them. If an earlier release exported them, export them again."
        )


class _ReportStorer:
    """One Study Instance UID may have several groups: its images may name different patients."""

    def __init__(self, archive: ReportArchive, studies: list[ResultGroup], model: ModelInfo, secret: Secret) -> None:
        self._archive = archive
        self._model = model
        self._secret = secret
        self._groups_per_image = Counter(key for study in studies for key in _get_image_keys(study))
        self._groups_per_patient = Counter(map(_get_patient_key, studies))

    def store_report(self, study: ResultGroup) -> _ReportStatus:
        if any(self._groups_per_image[key] > 1 for key in _get_image_keys(study)):
            raise PPEError(
                "Another file has the same image and StudyInstanceUID under another patient; remove the wrong file."
            )
        content = build_report_content(study, self._model, self._secret)
        study_uids = {content.identity.study}.union(*(image.previous_study_uids for image in study.images))
        is_only_group = self._groups_per_patient[_get_patient_key(study)] == 1
        predecessors = [
            report
            for report in find_latest_reports(self._archive, content, study_uids, self._secret)
            if has_same_images(report, content) or (is_only_group and has_same_patient_and_study(report, content))
        ]
        if len(predecessors) == 1 and has_same_content(predecessors[0], content, self._secret):
            return _ReportStatus.UNCHANGED
        self._archive.store_report(build_report(content, predecessors, self._secret))
        return _ReportStatus.REPLACEMENT if predecessors else _ReportStatus.NEW


def _get_image_keys(study: ResultGroup) -> set[tuple[str, str]]:
    return {(image.identity.study, key) for image in study.classified for key in (image.identity.uid, image.image_id)}


def _get_patient_key(study: ResultGroup) -> tuple[str, str]:
    identity = study.representative.identity
    return identity.study, identity.patient
