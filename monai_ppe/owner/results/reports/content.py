"""What a study's report states, and the UIDs that are derived from it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pydicom.uid import UID

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.results.aggregation import ModelInfo, ResultGroup
from monai_ppe.owner.results.reports.patient_header import build_patient_header

DISCLAIMER = "Research result of a machine learning model. No physician has verified it. Not for diagnosis."

_MULTI_FRAME_CLASS = re.compile("Multi-frame|Enhanced|Tomosynthesis")


class ImageReference(NamedTuple):
    series_uid: str
    instance_uid: str
    sop_class_uid: str
    frame_numbers: list[int] | None  # from 1; None for the whole instance


@dataclass(frozen=True, kw_only=True)
class ReportContent:
    identity: Identity  # of the image that gives the patient and the study
    model_name: str
    classes: list[str]
    predicted_classes: list[str]
    percentages: list[float]  # one for each class, or none
    comments: list[str]
    images: list[ImageReference]
    key_images: list[ImageReference]  # the slices that decided the result, the most important first
    model_uid: str
    tracking_uid: str  # equal for equal pixels, whatever the images' own UIDs

    @property
    def finding_text(self) -> str:
        return ", ".join(self.predicted_classes) or "No finding"

    def derive_series_uid(self, study_uid: str, secret: Secret) -> str:
        """All reports of one model about one study share a series."""
        return derive_uid(secret, "report series uid", [study_uid, self.model_uid])

    def derive_instance_uid(self, predecessor_uids: Iterable[str], secret: Secret) -> str:
        """The predecessors make it a new UID when a result changes back."""
        header = build_patient_header(self.identity).to_json_dict()
        result = [self.model_uid, self.classes, self.predicted_classes, self.percentages, self.comments]
        result += self.key_images
        serialized_content = json.dumps([header, result, self.images], sort_keys=True)
        return derive_uid(secret, "report instance uid", [serialized_content, *sorted(predecessor_uids)])


def is_reportable(study: ResultGroup) -> bool:
    """A report must reference the images that it is based on."""
    identities = [image.identity for image in study.classified]
    uids = [(identity.study, identity.series, identity.uid, identity.sop_class) for identity in identities]
    return bool(uids) and all(map(all, uids))


def build_report_content(study: ResultGroup, model: ModelInfo, secret: Secret) -> ReportContent:
    assert study.probability is not None
    comments = [DISCLAIMER]
    if study.warning:
        comments.append(f"Warning: {study.warning}")
    if len(study.classified) > 1:
        comments.append(f"The study's result is {study.describe_rule(model)}.")
    percentages = [round(100 * float(probability), 1) for probability in study.probability]
    class_keys = sorted(map(normalize_class_name, model.classes))
    return ReportContent(
        identity=study.representative.identity,
        model_name=model.fingerprint or "unknown",
        classes=model.classes,
        predicted_classes=study.get_predicted_names(model),
        percentages=percentages if model.has_probabilities else [],
        comments=comments,
        images=_collect_references(study),
        key_images=[
            _create_reference(item.identity, {item.frame + 1})
            for item in study.find_key_slices(model)
            if _has_instance_uids(item.identity)
        ],
        model_uid=derive_uid(secret, "model uid", [model.fingerprint, *class_keys, str(model.task_number or 0)]),
        tracking_uid=derive_uid(secret, "tracking uid", sorted(image.image_id for image in study.classified)),
    )


def derive_uid(secret: Secret, purpose: str, parts: list[str]) -> str:
    """A UID under 2.25, which holds a UUID as one integer. This one is a keyed hash, in the form of version 8."""
    digest = secret.compute_hash(purpose, "\n".join(parts).encode(errors="backslashreplace")).digest(16)
    uuid = bytearray(digest)
    uuid[6] = uuid[6] & 0x0F | 0x80
    uuid[8] = uuid[8] & 0x3F | 0x80
    return f"2.25.{int.from_bytes(uuid)}"


def _collect_references(study: ResultGroup) -> list[ImageReference]:
    identities = {}
    frame_numbers = defaultdict(set)
    for image in sorted(study.images, key=lambda image: image.scanned_run):
        for identity, frame, _ in image.list_frames():
            if image.probability is not None and _has_instance_uids(identity):
                identities[identity.uid] = identity
                frame_numbers[identity.uid].add(frame + 1)
    return [_create_reference(identity, frame_numbers[uid]) for uid, identity in sorted(identities.items())]


def _has_instance_uids(identity: Identity) -> bool:
    return bool(identity.series and identity.uid and identity.sop_class)


def _create_reference(identity: Identity, frame_numbers: set[int]) -> ImageReference:
    partial_frames = _list_partial_frames(identity, frame_numbers)
    return ImageReference(identity.series, identity.uid, identity.sop_class, partial_frames)


def _list_partial_frames(identity: Identity, frame_numbers: set[int]) -> list[int] | None:
    """A reference without frame numbers means every frame (PS3.3 Table 10-3)."""
    if identity.frame_count:
        has_all_frames = len(frame_numbers) == identity.frame_count
    else:  # an earlier release stored this identity
        has_all_frames = frame_numbers == {1} and not _MULTI_FRAME_CLASS.search(UID(identity.sop_class).name)
    return None if has_all_frames else sorted(frame_numbers)
