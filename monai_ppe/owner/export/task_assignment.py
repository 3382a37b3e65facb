"""Step: assign the export's labels to a task, so that `link` never scores one task against another."""

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.index.tasks import ExportTask
from monai_ppe.owner.labels.tasks import Task, count_changed_labels, have_compatible_classes, is_same_task


def assign_task(context: ExportContext) -> None:
    """An export joins an earlier task or starts one in its first labeled run, and then keeps it."""
    record = context.record
    if not record.classes:
        return
    table_name = context.request.label_table.task_name if context.request.label_table else ""
    task = Task(normalize_class_name(context.options.task or table_name), record.classes, record.multi_label)
    exports = context.index.tasks.list_exports()
    if own_export := next((export for export in exports if export.export_id == record.export_id), None):
        _check_task_is_unchanged(context, task, own_export)
    else:
        record.task_number = _choose_task_number(context, task, exports)
    if context.options.task or not record.task_name:
        record.task_name = task.name


def _check_task_is_unchanged(context: ExportContext, task: Task, earlier: ExportTask) -> None:
    """Changed labels under the same name are corrections. `--task` renames a task only if no label changes."""
    if task.name == earlier.task.name or (context.options.task and not earlier.task.name):
        return
    label_pairs = context.index.tasks.count_label_pairs(None, earlier.export_id)
    is_renamed = context.options.task and label_pairs and not count_changed_labels(task, earlier.task, label_pairs)
    if not is_renamed and not is_same_task(task, earlier.task, label_pairs):
        raise PPEError(
            f"{context.options.output_directory} is labeled for {earlier.task.name or 'an unnamed task'}, and these "
            f"labels are for {task.name or 'another'}. Export another task to a new directory. If it is the same task, "
            f"add --task {earlier.task.name or task.name!r}."
        )


def _choose_task_number(context: ExportContext, task: Task, exports: list[ExportTask]) -> int:
    compatible = [export for export in exports if have_compatible_classes(task, export.task)]
    if not compatible:
        return 0
    for export in sorted(compatible, key=lambda export: not task.name or export.task.name != task.name):
        if context.options.task and export.task.name not in ("", task.name):
            continue
        label_pairs = context.index.tasks.count_label_pairs(None, export.export_id)
        changed_count = count_changed_labels(task, export.task, label_pairs)
        is_declared_distinct = context.options.task and not export.task.name and changed_count
        if is_same_task(task, export.task, label_pairs) and not is_declared_distinct:
            if changed_count:
                context.warn_once(
                    f"Labels that differ from those in {export.directory or 'an earlier export'}, and count as "
                    f"corrections: {changed_count}. For another task, export to a new directory with --task NAME."
                )
            return export.task_number
    context.warn_once(
        f"These labels are a separate task from those in {compatible[0].directory or 'an earlier export'}, though the "
        "classes have the same names. To use one model on both, export the earlier one again with --task NAME, "
        "and these labels to a new directory with the same --task NAME."
    )
    return max(export.task_number for export in exports) + 1
