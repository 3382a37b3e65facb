"""Distinguish a corrected header from a second copy of an image."""

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.index.history import ImageOrigin
from monai_ppe.owner.labels.assignment import is_placeholder
from monai_ppe.owner.labels.patient_groups import is_patient_group


def drop_superseded(origins: list[ImageOrigin]) -> list[ImageOrigin]:
    """Of the files that have one image, return those whose header no later run contradicts.

    Only a header that names a patient supersedes another, so an anonymized or converted copy never does. Files that
    one run read together all stay.
    """
    if len(origins) == 1 or not (identified := list(filter(_has_patient_id, origins))):
        return origins
    last_run = max(origin.scanned_run_id for origin in identified)
    newest = [origin.identity for origin in identified if origin.scanned_run_id == last_run]
    patients = {identity.patient for identity in newest}
    instance_uids = {identity.uid for identity in newest}
    headers = set(map(_get_text_fields, newest))

    def is_superseded(origin: ImageOrigin) -> bool:
        if origin.scanned_run_id >= last_run:
            return False
        if origin.identity.uid in instance_uids:
            return _get_text_fields(origin.identity) not in headers
        return _has_patient_id(origin) and origin.identity.patient not in patients

    return [origin for origin in origins if not is_superseded(origin)]


def _has_patient_id(origin: ImageOrigin) -> bool:
    return is_patient_group(origin.group) and not is_placeholder(origin.identity.patient)


def _get_text_fields(identity: Identity) -> Identity:
    """The fields that every release has stored."""
    return identity._replace(frame_count=0, encoded_elements="")
