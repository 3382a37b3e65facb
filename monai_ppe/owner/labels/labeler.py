"""Assign each file its labels, patient and predefined split, from a label table or from its directories."""

from collections.abc import Sequence

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.labels.assignment import LabelAssignment, LabelFailure, SourceFile, SourceFiles
from monai_ppe.owner.labels.directory_labels import DirectoryRole, DirectoryTree
from monai_ppe.owner.labels.label_table import LabelTable
from monai_ppe.owner.labels.matching import Matcher, UnmatchedRow, is_same_patient
from monai_ppe.owner.labels.options import LabelOptions

TABLE_LABEL_SOURCE = "sheet"  # stored in the index

_INFERENCE_NOTES = {
    DirectoryRole.CLASSES: (
        "Directories were read as classes. If they are patients, export again with --folders patients."
    ),
    DirectoryRole.PATIENTS: "Directories were read as patients, so the export is unlabeled. "
    "If they are classes, give --classes.",
    DirectoryRole.NONE: "There are no class directories and no --labels, so the export is unlabeled.",
}


class Labeler:
    """Scans all files on construction, and then labels one file at a time.

    Args:
        options: the label options.
        table: from `read_label_table`, or None to label by directory.
        files: the images in the source.
        previous_label_source: the `label_source` of this export's last run, which must not change.
        source_name: the name of the source directory, which a table's paths may include.
    """

    def __init__(
        self,
        options: LabelOptions,
        table: LabelTable | None,
        files: SourceFiles,
        previous_label_source: str | None = None,
        source_name: str = "",
    ) -> None:
        self._options = options
        self._tree = DirectoryTree(files, options.classes)
        previous_role = None if previous_label_source == TABLE_LABEL_SOURCE else previous_label_source
        self._directory_role = DirectoryRole(options.folders or previous_role or self._tree.infer_role())
        self.label_source = TABLE_LABEL_SOURCE if table else self._directory_role.value
        if previous_label_source not in (None, self.label_source):
            required_options = "--labels" if previous_label_source == TABLE_LABEL_SOURCE else "no --labels or --folders"
            raise PPEError(
                f"The export was labeled differently; run with {required_options} as before, or use a new directory."
            )

        self._matcher = Matcher(table, files, options, source_name) if table else None
        self.notes = table.notes if table else self._build_directory_notes()
        self.warnings = self._matcher.warnings if self._matcher else []
        self.unmatched_rows: list[UnmatchedRow] = self._matcher.unmatched_rows if self._matcher else []

    def assign_sample_labels(self, files: Sequence[SourceFile]) -> LabelAssignment:
        """Label the files of one sample together. Those without a row follow the others, which must agree."""
        if len(files) == 1:
            return self.assign_labels(files[0])
        assignments = [(file, self.assign_labels(file)) for file in files]
        listed = [pair for pair in assignments if pair[1].cause is not LabelFailure.NO_ROW] or assignments
        if failure := next((assignment for _, assignment in listed if assignment.cause), None):
            return failure
        first_file, merged = listed[0]
        for file, assignment in listed[1:]:
            combined = merged.merge(assignment, self._options.is_multi_label)
            if combined is None:
                problem = (
                    f"{first_file.relative_path} and {file.relative_path} are one volume, and their labels disagree"
                )
                return LabelAssignment().exclude(LabelFailure.SERIES_DISAGREES, problem)
            merged = combined
        return merged

    def assign_labels(self, file: SourceFile) -> LabelAssignment:
        directory_assignment = self._tree.assign_labels(file, self._directory_role)
        if self._matcher is None:
            return directory_assignment
        assignment = self._matcher.assign_labels(file)
        patient = assignment.patient or directory_assignment.patient
        if file.identity.patient and is_same_patient(patient, file.identity.patient):
            patient = file.identity.patient  # as the header spells it, with its leading zeros
        return assignment._replace(patient=patient, split=assignment.split or directory_assignment.split)

    def _build_directory_notes(self) -> list[str]:
        notes = []
        are_classes = self._directory_role is DirectoryRole.CLASSES
        if not self._options.folders and not (self._options.classes and are_classes):
            notes.append(_INFERENCE_NOTES[self._directory_role])
        if are_classes and self._tree.has_patients_under_classes:
            notes.append("Each directory under a class was read as one patient, and stays in one split.")
        return notes


def restrict_to_classes(assignment: LabelAssignment, classes: list[str], multi_label: bool) -> LabelAssignment:
    """Return `assignment` with its labels spelled and ordered as in `classes`, omitting unlisted findings."""
    if assignment.labels is None:
        return assignment
    keys = {normalize_class_name(name) for name in assignment.labels}
    labels = tuple(name for name in classes if normalize_class_name(name) in keys)
    if not labels and not multi_label:
        return assignment.exclude(LabelFailure.NOT_LISTED, f"the label, {assignment.labels[0]!r}, is not in --classes")
    return assignment._replace(labels=labels)
