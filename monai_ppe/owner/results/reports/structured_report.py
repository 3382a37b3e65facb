"""Encode a study's result as a TID 1500 Measurement Report, marked as unverified research."""

import hashlib
import re

import highdicom
from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.coding import Code

from monai_ppe import __version__
from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.results.reports.content import ImageReference, ReportContent
from monai_ppe.owner.results.reports.patient_header import copy_patient_header

SERIES_NUMBER = 9001  # after the study's own series
CODING_SCHEME = "99MONAIPPE"  # private, because the classes are the user's own

COMMENT = Code("121106", "DCM", "Comment")
FINDING = Code("121071", "DCM", "Finding")
PROBABILITY = Code("122157", "DCM", "Probability")
ALGORITHM_VERSION = Code("111003", "DCM", "Algorithm Version")
TRACKING_UID = Code("112040", "DCM", "Tracking Unique Identifier")
KEY_IMAGE = Code("121080", "DCM", "Best illustration of finding")
_PREDICTED_CLASS = Code("_prediction", CODING_SCHEME, "Predicted class")
_NO_FINDING = Code("_none", CODING_SCHEME, "No finding")
_IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_PERCENT = Code("%", "UCUM", "percent")

_ALGORITHM_NAME = "monai-ppe"
_CODE_VALUE = re.compile(r"[a-z0-9][a-z0-9 _-]{0,15}")
_MAX_MEANING_BYTES = 64
_IMAGE_TYPE_2_KEYWORDS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


def build_report(content: ReportContent, predecessors: list[Dataset], secret: Secret) -> Dataset:
    """`predecessors` are the reports that this one replaces."""
    study_uid = content.identity.study
    report = sr.EnhancedSR(
        evidence=[_build_evidence(study_uid, image) for image in content.images],
        content=_build_content_tree(content),
        previous_versions=predecessors or None,
        series_instance_uid=content.derive_series_uid(study_uid, secret),
        series_number=SERIES_NUMBER,
        sop_instance_uid=content.derive_instance_uid([report.SOPInstanceUID for report in predecessors], secret),
        instance_number=1 + max((int(report.get("InstanceNumber") or 0) for report in predecessors), default=0),
        series_description="Research result, not verified",
        manufacturer=_ALGORITHM_NAME,
        software_versions=__version__,
        content_qualification=highdicom.ContentQualificationValues.RESEARCH,
        coding_schemes=[CodingSchemeIdentificationItem(CODING_SCHEME, name="Classes of a monai-ppe model")],
        is_complete=True,
    )
    copy_patient_header(report, content.identity, [*content.classes, *content.comments])
    return report


def _build_evidence(study_uid: str, image: ImageReference) -> Dataset:
    """The patient is left empty, because highdicom would validate and normalize the values."""
    evidence = Dataset()
    for keyword in _IMAGE_TYPE_2_KEYWORDS:
        setattr(evidence, keyword, "")
    evidence.StudyInstanceUID = study_uid
    evidence.SeriesInstanceUID = image.series_uid
    evidence.SOPInstanceUID = image.instance_uid
    evidence.SOPClassUID = image.sop_class_uid
    return evidence


def _build_content_tree(content: ReportContent) -> Dataset:
    predicted_codes = [_make_class_code(name) for name in content.predicted_classes] or [_NO_FINDING]
    measurement_group = sr.MeasurementsAndQualitativeEvaluations(
        tracking_identifier=sr.TrackingIdentifier(content.tracking_uid, "Classification"),
        algorithm_id=sr.AlgorithmIdentification(_ALGORITHM_NAME, content.model_name),
        qualitative_evaluations=[sr.QualitativeEvaluation(_PREDICTED_CLASS, code) for code in predicted_codes],
        measurements=[_build_probability(*pair) for pair in zip(content.classes, content.percentages)],
        source_images=_build_image_items(content),
    )
    device = sr.DeviceObserverIdentifyingAttributes(content.model_uid, _ALGORITHM_NAME, model_name=content.model_name)
    (root,) = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device)),
        procedure_reported=_IMAGING_PROCEDURE,
        imaging_measurements=[measurement_group],
    )

    # The template is extensible. A summary before the measurements serves viewers that show only the top level.
    *context, measurements = root.ContentSequence
    disclaimer, *other_comments = [_build_text(COMMENT, comment) for comment in content.comments]
    image_items = [*map(_build_key_image_item, content.key_images)] or _build_image_items(content)
    summary = [disclaimer, _build_text(FINDING, content.finding_text), *other_comments, *image_items]
    root.ContentSequence = sr.ContentSequence([*context, *summary, measurements])
    return root


def _build_text(name: Code, text: str) -> sr.ContentItem:
    return sr.TextContentItem(name, text, sr.RelationshipTypeValues.CONTAINS)


def _build_probability(class_name: str, percentage: float) -> sr.Measurement:
    measurement = sr.Measurement(PROBABILITY, percentage, _PERCENT)
    modifier = sr.CodeContentItem(FINDING, _make_class_code(class_name), sr.RelationshipTypeValues.HAS_CONCEPT_MOD)
    measurement[0].ContentSequence = sr.ContentSequence([modifier])
    return measurement


def _build_image_items(content: ReportContent) -> list[sr.SourceImageForMeasurementGroup]:
    return [
        sr.SourceImageForMeasurementGroup(image.sop_class_uid, image.instance_uid, image.frame_numbers)
        for image in content.images
    ]


def _build_key_image_item(image: ImageReference) -> sr.ContentItem:
    return sr.ImageContentItem(
        KEY_IMAGE,
        image.sop_class_uid,
        image.instance_uid,
        referenced_frame_numbers=image.frame_numbers,
        relationship_type=sr.RelationshipTypeValues.CONTAINS,
    )


def _make_class_code(class_name: str) -> Code:
    """The value is the class name where that fits a Short String, and else its hash."""
    key = normalize_class_name(class_name)
    value = key if _CODE_VALUE.fullmatch(key) else hashlib.sha256(key.encode()).hexdigest()[:16]
    meaning = class_name.replace("\\", "/").encode()[:_MAX_MEANING_BYTES].decode(errors="ignore")
    return Code(value, CODING_SCHEME, meaning)
