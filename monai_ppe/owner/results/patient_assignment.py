"""Assign the files of `predict` to patients, with the code and options of `export`."""

from itertools import chain

from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.index import get_sidecar_path, open_index
from monai_ppe.owner.labels.assignment import SourceFile
from monai_ppe.owner.labels.label_table import LabelTable
from monai_ppe.owner.labels.labeler import Labeler
from monai_ppe.owner.labels.options import LabelOptions
from monai_ppe.owner.labels.patient_groups import compute_group_keys, find_new_placeholders, find_placeholder_ids
from monai_ppe.owner.labels.source_files import list_source_files
from monai_ppe.owner.results.aggregation import ImageResult
from monai_ppe.owner.sources.base import ScannedFile


def assign_patients(
    files: list[ScannedFile], options: LabelOptions, table: LabelTable | None, source_name: str, secret: Secret
) -> dict[str, ImageResult]:
    """Return a result with only the patient, for each source URI. An unreadable file has no patient."""
    source_files = list(map(list_source_files, files))
    labeler = Labeler(options, table, lambda: chain.from_iterable(source_files), source_name=source_name)

    def find_patient(file: ScannedFile, members: list[SourceFile]) -> str:
        assigned_patients = (labeler.assign_labels(member).patient for member in members)
        return next(filter(None, assigned_patients), file.identity.patient) if file.frame_count else ""

    patients = list(map(find_patient, files, source_files, strict=True))
    accepted = [(patient, file.identity, file.source_uri) for file, patient in zip(files, patients) if not file.problem]
    placeholders = _find_placeholders(accepted, secret)
    return {
        file.source_uri: ImageResult(
            file=file.source_uri,
            identity=file.identity,
            patient=patient,
            split_group=compute_group_keys(patient, file.identity, placeholders).group or f"file {file.source_uri}",
        )
        for file, patient in zip(files, patients)
    }


def _find_placeholders(files: list[tuple[str, Identity, str]], secret: Secret) -> set[str]:
    if not get_sidecar_path(secret, "index").exists():
        return find_placeholder_ids(files)
    with open_index(secret, write=False, allow_outdated=True) as index:
        return find_new_placeholders(files, index.splits.get_splits) | index.splits.get_placeholders()
