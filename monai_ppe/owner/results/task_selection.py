"""Select the runs whose labels belong to a model's task. One key may serve several tasks on the same images."""

from collections.abc import Collection, Sequence
from itertools import combinations
from pathlib import Path

from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import DATALIST, compute_datalist_digest
from monai_ppe.owner.index import Index
from monai_ppe.owner.index.history import RunRecord
from monai_ppe.owner.index.tasks import ExportTask
from monai_ppe.owner.labels.tasks import is_same_task
from monai_ppe.owner.results.aggregation import ModelInfo


def filter_runs_by_export(index: Index, runs: Sequence[RunRecord], directory: Path) -> list[RunRecord]:
    """Return the runs of the export in `directory`, and of the other exports of its task."""
    record = index.exports.find_by_directory(directory)
    if (directory / DATALIST).exists():  # it may have moved
        record = index.exports.find_by_digest(compute_datalist_digest(directory), directory) or record
    exports = index.tasks.list_exports()
    selected = next((export for export in exports if record and export.export_id == record.export_id), None)
    if selected is None:
        raise PPEError(f"--export {directory} is not a labeled export of this key; give the model's training export.")
    export_ids = {export.export_id for export in exports if _has_same_task(index, selected, export)}
    return [run for run in runs if run.export_id in export_ids]


def select_label_runs(
    index: Index, runs: Sequence[RunRecord], model: ModelInfo, content_hashes: Collection[str]
) -> list[RunRecord]:
    """Return the runs to take labels from, or raise if the images have labels of several such tasks."""
    if not model.has_names:
        return list(runs)
    candidates = [run for run in _filter_by_classes(runs, model) if model.task_number in (None, run.task_number)]
    export_ids = {run.export_id for run in candidates} & index.tasks.find_labeling_exports(content_hashes)
    exports = [export for export in index.tasks.list_exports() if export.export_id in export_ids]
    for first, second in combinations(exports, 2):
        if not _has_same_task(index, first, second):
            raise PPEError(
                f"These images have labels for two tasks with the same classes, in {_describe_export(second)} and "
                f"{_describe_export(first)}, and the predictions do not identify their task; add --export with the "
                "directory of the model's training export."
            )
    return candidates


def _filter_by_classes(runs: Sequence[RunRecord], model: ModelInfo) -> list[RunRecord]:
    model_keys = {normalize_class_name(name) for name in model.classes}
    keys = {run.run_id: {normalize_class_name(name) for name in run.classes} for run in runs}
    same_mode_runs = [run for run in runs if run.multi_label == model.multi_label]
    if model.multi_label:  # a finding that a run did not label is unknown, and not absent
        return [run for run in same_mode_runs if keys[run.run_id] >= model_keys]

    # An export keeps its task when its classes change. Between exports, a shared name such as normal is not enough.
    export_ids = {run.export_id for run in same_mode_runs if keys[run.run_id] >= model_keys}
    return [run for run in same_mode_runs if run.export_id in export_ids or keys[run.run_id] <= model_keys]


def _has_same_task(index: Index, first: ExportTask, second: ExportTask) -> bool:
    """Equal task numbers are not enough: indexes before format 4 had none, and exports may overlap only later."""
    if first.task_number != second.task_number:
        return False
    return is_same_task(first.task, second.task, index.tasks.count_label_pairs(first.export_id, second.export_id))


def _describe_export(export: ExportTask) -> str:
    directory = export.directory or "an export that was overwritten"
    return f"{directory} ({export.task.name})" if export.task.name else directory
