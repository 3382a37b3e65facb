"""Assign each image to a split group.

A group is the images that must share a split: those of a patient, or else of a study, or else of one file.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.labels.assignment import is_placeholder

# If a whole export has a single patient id and more studies than this, the id is an anonymizer's placeholder.
MAX_STUDIES_OF_SINGLE_PATIENT = 5


class GroupKeys(NamedTuple):
    """The keys that identify an image's patient and study in a later run or in another export."""

    group: str | None  # None if the file has neither a patient nor a study
    stored_keys: tuple[str, ...]
    lookup_keys: tuple[str, ...]


def format_patient_key(patient: str, issuer: str = "") -> str:
    key = f"patient {patient.casefold()}"
    return f"{key}\t{issuer.casefold()}" if issuer else key


def format_study_key(uid: str) -> str:
    return f"study {uid}"


def find_placeholder_ids(files: Iterable[tuple[str, Identity, str]]) -> set[str]:
    """Return the ids that appear valid, but are shared by too many studies to identify one patient.

    Args:
        files: for each file, the patient from a table or directory, the header's identifiers, and the source URI.
    """
    ids_by_origin: dict[str, set[str]] = defaultdict(set)
    studies_by_origin: dict[str, set[str]] = defaultdict(set)
    for assigned_patient, identity, source_uri in files:
        if len(ids_by_origin["assigned"]) > 1 and len(ids_by_origin["header"]) > 1:
            break
        for origin, patient in (("assigned", assigned_patient), ("header", identity.patient)):
            if is_placeholder(patient) or len(ids_by_origin[origin]) > 1:
                continue
            ids_by_origin[origin].add(patient.casefold())
            if len(studies_by_origin[origin]) <= MAX_STUDIES_OF_SINGLE_PATIENT:
                studies_by_origin[origin].add(identity.study or source_uri)
    return {
        next(iter(ids))
        for origin, ids in ids_by_origin.items()
        if len(ids) == 1 and len(studies_by_origin[origin]) > MAX_STUDIES_OF_SINGLE_PATIENT
    }


def find_new_placeholders(
    files: Iterable[tuple[str, Identity, str]], get_splits: Callable[[list[str]], set[str]]
) -> set[str]:
    """The `find_placeholder_ids` of `files`, except those that already have a split as a patient."""
    return {
        patient
        for patient in find_placeholder_ids(files)
        if not get_splits([format_patient_key(patient), format_patient_key(patient, "*")])
    }


def compute_group_keys(assigned_patient: str, identity: Identity, placeholders: set[str]) -> GroupKeys:
    """`assigned_patient` comes from a table or a directory, and takes precedence over the header's id."""

    def is_valid_id(patient: str) -> bool:
        return bool(patient) and patient.casefold() not in placeholders and not is_placeholder(patient)

    keys = []
    extra_stored_keys = []
    extra_lookup_keys = []
    if assigned_patient.casefold() != identity.patient.casefold() and is_valid_id(assigned_patient):
        keys.append(format_patient_key(assigned_patient))
    if is_valid_id(identity.patient):
        keys.append(format_patient_key(identity.patient, identity.issuer))
        # Different issuers mean different patients. An id without an issuer may be either, so it takes their split.
        any_issuer_key = format_patient_key(identity.patient, "*")
        if identity.issuer:
            extra_stored_keys.append(any_issuer_key)
            extra_lookup_keys.append(format_patient_key(identity.patient))
        else:
            extra_lookup_keys.append(any_issuer_key)
        if "\\" in identity.patient:  # releases up to 0.4.3 stored such an id as the text of a Python list
            extra_lookup_keys.append(format_patient_key(str(identity.patient.split("\\")), identity.issuer))
    if identity.study:
        keys.append(format_study_key(identity.study))
    group = keys[0] if keys else None
    return GroupKeys(group, (*keys, *extra_stored_keys), (*keys, *extra_lookup_keys))


def is_patient_group(group: str) -> bool:
    """Whether a `GroupKeys.group` identifies a patient, and not a study or a file."""
    return group.startswith("patient ")


def strip_issuer(group: str) -> str:
    return group.partition("\t")[0]


def merge_patient_groups(group_study_pairs: set[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Map each pair of a `GroupKeys.group` and a study UID to the most specific group that is unambiguous.

    An id without an issuer takes the only issuer that it has in that study, or else in any study. An image without a
    patient takes the only patient of its study.
    """
    with_issuer_by_id = defaultdict(set)
    with_issuer_by_id_and_study = defaultdict(set)
    for group, study in group_study_pairs:
        patient = strip_issuer(group)
        if patient != group:
            with_issuer_by_id[patient].add(group)
            if study:
                with_issuer_by_id_and_study[patient, study].add(group)

    merged = {}
    patients_by_study = defaultdict(set)
    for group, study in group_study_pairs:
        if is_patient_group(group):
            candidates = with_issuer_by_id_and_study[group, study] or with_issuer_by_id[group]
            merged[group, study] = _get_single_group(candidates, default=group)
            if study:
                patients_by_study[study].add(merged[group, study])
    for group, study in group_study_pairs - merged.keys():
        merged[group, study] = _get_single_group(patients_by_study[study], default=group)
    return merged


def _get_single_group(groups: set[str], default: str) -> str:
    return next(iter(groups)) if len(groups) == 1 else default
