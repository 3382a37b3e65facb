"""Step: resolve the export's class list, and reject a list that would remove exported images by mistake."""

from collections.abc import Iterable

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.labels.assignment import LabelFailure
from monai_ppe.owner.labels.class_list import choose_classes


def resolve_classes(context: ExportContext) -> None:
    """A class without images is dropped, unless `--classes` names it."""
    record = context.record
    used_classes = sorted({name for stratum in context.candidates.list_strata() for name in stratum.labels or ()})
    earlier_classes = record.classes or _find_earlier_class_order(context, used_classes)
    classes = choose_classes(context.options, earlier_classes, record.has_named_classes, used_classes)
    if (
        len(context.options.label_columns) > 1
        and context.candidates.has_carried_images()
        and not _has_same_label_columns(context, record.classes)
    ):
        raise PPEError(
            f"The images that {context.options.output_directory} keeps were labeled for {', '.join(record.classes)}, "
            "and nothing is known of their other findings. Give the same --label-column as before, or add --prune."
        )
    class_keys = _normalize_class_names(classes)
    if dropped := [name for name in record.classes if normalize_class_name(name) not in class_keys]:
        context.warn_once(f"Classes that were dropped, as they have no images now: {', '.join(dropped)}.")
    record.classes = classes
    record.has_named_classes = record.has_named_classes or bool(context.options.classes)


def check_no_class_is_lost(context: ExportContext, listed_classes: list[str], label_names: dict[str, str]) -> None:
    """A misspelled class, in `--classes` or in the table, would remove every exported image of that class."""
    listed_keys = _normalize_class_names(listed_classes)
    unlisted = [name for key, name in label_names.items() if key not in listed_keys]
    if not unlisted:
        return
    exported_keys = _normalize_class_names(context.index.sent.list_labels(context.record.last_run_id))
    unused = [name for name in listed_classes if normalize_class_name(name) not in label_names]
    if context.options.prune and not unused:  # the class is dropped deliberately
        return
    if omitted := [name for name in unlisted if normalize_class_name(name) in exported_keys]:
        raise PPEError(
            f"--classes omits {omitted[0]!r}, and {context.options.output_directory} has images of that class; correct "
            "--classes. To drop the class, list only classes that files have, and add --prune. Nothing was changed."
        )
    emptied = [name for name in unused if normalize_class_name(name) in exported_keys]
    if (
        emptied
        and not context.options.prune
        and context.files.has_exported_file(LabelFailure.NOT_LISTED.description, context.record.last_run_id)
    ):
        raise PPEError(
            f"No file has the label {emptied[0]!r} any more, and exported files now have labels such as "
            f"{unlisted[0]!r}, which is not among the classes of {context.options.output_directory}; correct the "
            "labels or --classes, or add --prune to remove those images. Nothing was changed."
        )


def _find_earlier_class_order(context: ExportContext, used_classes: list[str]) -> list[str]:
    """An export that replaces one of an earlier preprocessing version keeps its class indices."""
    if context.options.classes:
        return []
    older_lists = context.index.exports.list_class_lists(before_preprocessing_version=PREPROCESSING_VERSION)
    used_keys = _normalize_class_names(used_classes)
    return next((classes for classes in older_lists if _normalize_class_names(classes) == used_keys), [])


def _has_same_label_columns(context: ExportContext, classes: list[str]) -> bool:
    findings = context.options.classes or context.options.label_columns
    return _normalize_class_names(findings) == _normalize_class_names(classes)


def _normalize_class_names(names: Iterable[str]) -> set[str]:
    return {normalize_class_name(name) for name in names}
