"""Step: assign each file its labels, patient and predefined split."""

from collections.abc import Iterable

from monai_ppe.core.class_names import normalize_class_name, normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.export.classes import check_no_class_is_lost
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.labels.labeler import Labeler, restrict_to_classes
from monai_ppe.owner.labels.source_files import list_source_files
from monai_ppe.owner.labels.unsupported_tasks import check_labels_are_classes, check_no_mask_directory


def assign_labels(context: ExportContext) -> None:
    """Store each accepted file's label, patient and split, and exclude those that have no clear label."""
    record = context.record
    labeler = Labeler(
        context.options,
        context.request.label_table,
        context.files.list_source_files,
        record.label_source,
        context.request.source.name,
    )
    record.label_source = labeler.label_source
    context.notes += labeler.notes
    context.warnings += labeler.warnings

    if context.request.label_table is None:
        check_no_mask_directory(
            (file.relative_path for file in context.files.list_accepted_files()), context.options.classes
        )
    elif record.classes and not context.request.label_table.has_labels:
        raise PPEError(
            f"{context.options.table_name} has no column of labels, and {context.options.output_directory} is labeled; "
            "give the table with its labels, or export to a new directory for inference. Nothing was changed."
        )

    label_names: dict[str, str] = {}  # each label in use, by its normalized name
    named_classes = record.classes if record.has_named_classes else []
    listed_classes = [normalize_text(name) for name in context.options.classes] or named_classes
    spellings = {normalize_class_name(name): name for name in record.classes}  # a class keeps its first spelling
    for file in context.files.list_accepted_files():
        assignment = labeler.assign_sample_labels(list_source_files(file))
        label_names |= {normalize_class_name(name): name for name in assignment.labels or ()}
        if listed_classes:
            assignment = restrict_to_classes(assignment, listed_classes, record.multi_label)
        elif assignment.labels:
            assignment = assignment._replace(
                labels=tuple({spellings.setdefault(normalize_class_name(name), name) for name in assignment.labels})
            )
        if assignment.cause:
            problem = Problem(
                FileStatus.EXCLUDED,
                cause=assignment.cause.description,
                reason=assignment.problem or assignment.cause.description,
                remedy=assignment.cause.remedy,
                withdraws=not assignment.cause.keeps_earlier_label,
            )
            context.files.set_problem(file.source_uri, problem)
        else:
            context.files.set_assignment(file.source_uri, assignment._replace(labels=sort_labels(assignment.labels)))

    if listed_classes:
        check_no_class_is_lost(context, listed_classes, label_names)
    elif not record.classes:
        check_labels_are_classes(label_names.values(), is_from_table=context.request.label_table is not None)


def sort_labels(labels: Iterable[str] | None) -> tuple[str, ...] | None:
    """Equal sets of labels are stored as equal text."""
    return None if labels is None else tuple(sorted(labels, key=normalize_class_name))


def respell_labels(labels: tuple[str, ...] | None, classes: tuple[str, ...]) -> tuple[str, ...] | None:
    """`--classes` may spell a class differently than the last run did."""
    if labels is None or not classes:
        return labels
    spellings = {normalize_class_name(name): normalize_text(name) for name in classes}
    return sort_labels(spellings.get(normalize_class_name(name), name) for name in labels)
