"""Find the reports that a new one replaces. The archive is the only record: nothing about reports is in the index."""

from collections.abc import Iterable, Iterator

from pydicom import Dataset
from pydicom.sr.coding import Code

from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.results.reports.archives import ReportArchive
from monai_ppe.owner.results.reports.content import ReportContent, derive_uid
from monai_ppe.owner.results.reports.patient_header import build_patient_header
from monai_ppe.owner.results.reports.structured_report import (
    ALGORITHM_VERSION,
    COMMENT,
    FINDING,
    PROBABILITY,
    TRACKING_UID,
)


def find_latest_reports(
    archive: ReportArchive, content: ReportContent, study_uids: Iterable[str], secret: Secret
) -> list[Dataset]:
    """This model's reports in these studies, except those that another has replaced."""
    reports: list[Dataset] = []
    for study_uid in study_uids:
        instances = archive.list_series(study_uid, content.derive_series_uid(study_uid, secret))
        reports += map(archive.read_report, instances)
        if not instances:
            reports += _find_legacy_reports(archive, content, study_uid, secret)
    replaced_uids = {uid for report in reports for uid in _get_predecessor_uids(report)}
    by_uid = {report.SOPInstanceUID: report for report in reports}
    return [by_uid[uid] for uid in sorted(by_uid.keys() - replaced_uids)]


def has_same_images(report: Dataset, content: ReportContent) -> bool:
    """Whether they share an instance, or have equal pixels: a correction often gives the images new UIDs."""
    instance_uids = _get_referenced_uids(report, "CurrentRequestedProcedureEvidenceSequence")
    if any(image.instance_uid in instance_uids for image in content.images):
        return True
    return any(content.tracking_uid == item.UID for item in _find_items(report, TRACKING_UID))


def has_same_patient_and_study(report: Dataset, content: ReportContent) -> bool:
    header = build_patient_header(content.identity)
    return all(report.get(keyword) == header.get(keyword) for keyword in ("PatientID", "StudyInstanceUID"))


def has_same_content(report: Dataset, content: ReportContent, secret: Secret) -> bool:
    """The UID decides, because a PACS may rewrite the header of a report that it stores."""
    if _is_legacy(report.SeriesInstanceUID, report.SOPInstanceUID, secret):
        return _has_same_legacy_content(report, content)
    return content.derive_instance_uid(_get_predecessor_uids(report), secret) == report.SOPInstanceUID


def _get_predecessor_uids(report: Dataset) -> set[str]:
    return _get_referenced_uids(report, "PredecessorDocumentsSequence")


def _get_referenced_uids(report: Dataset, keyword: str) -> set[str]:
    return {
        instance.ReferencedSOPInstanceUID
        for study in report.get(keyword) or ()
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }


def _find_items(parent: Dataset, name: Code) -> Iterator[Dataset]:
    """The content items with this concept name, in `parent` and in its containers."""
    for item in parent.get("ContentSequence") or ():
        if item.ValueType == "CONTAINER":
            yield from _find_items(item, name)
        elif item.ConceptNameCodeSequence[0].get("CodeValue") == name.value:
            yield item


# Releases up to 0.4.3 stored reports without a template, each in its own series, whose UID is a hash of the report's.


def _is_legacy(series_uid: str, instance_uid: str, secret: Secret) -> bool:
    return series_uid == derive_uid(secret, "series uid", [instance_uid])


def _find_legacy_reports(
    archive: ReportArchive, content: ReportContent, study_uid: str, secret: Secret
) -> Iterator[Dataset]:
    for instance in archive.list_reports(study_uid):
        if not _is_legacy(instance.series_uid, instance.instance_uid, secret):
            continue
        report = archive.read_report(instance)
        (finding_text,) = _get_texts(report, FINDING)
        classes = set(_get_legacy_percentages(report))
        if classes:
            has_same_classes = classes == set(content.classes)
        else:
            has_same_classes = finding_text == "No finding" or any(name in finding_text for name in content.classes)
        if has_same_classes and _get_texts(report, ALGORITHM_VERSION) == [content.model_name]:
            yield report


def _has_same_legacy_content(report: Dataset, content: ReportContent) -> bool:
    instance_uids = _get_referenced_uids(report, "CurrentRequestedProcedureEvidenceSequence")
    return (
        all(report.get(element.tag) == element for element in build_patient_header(content.identity))
        and _get_texts(report, FINDING) == [content.finding_text]
        and _get_texts(report, COMMENT) == content.comments
        and _get_legacy_percentages(report) == dict(zip(content.classes, content.percentages))
        and instance_uids == {image.instance_uid for image in content.images}
        and not any(image.frame_numbers for image in content.images)  # those releases omitted them
    )


def _get_legacy_percentages(report: Dataset) -> dict[str, float]:
    return {
        item.ContentSequence[0].TextValue: float(item.MeasuredValueSequence[0].NumericValue)
        for item in _find_items(report, PROBABILITY)
    }


def _get_texts(report: Dataset, name: Code) -> list[str]:
    return [item.TextValue for item in _find_items(report, name)]
