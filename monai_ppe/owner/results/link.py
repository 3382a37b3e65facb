"""Join the server's predictions to the owner's files and patients."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import starmap
from pathlib import Path

import numpy as np

from monai_ppe.core.class_names import find_positive_class
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index import GAP_WARNING, open_index
from monai_ppe.owner.index.history import History, ImageOrigin, LabelRecord
from monai_ppe.owner.results.aggregation import AggregationLevel, ImageResult, SliceReference
from monai_ppe.owner.results.aggregation_rule import parse_aggregation_rule
from monai_ppe.owner.results.class_mapping import read_classes
from monai_ppe.owner.results.command_result import LinkResult
from monai_ppe.owner.results.coverage import measure_test_coverage
from monai_ppe.owner.results.prediction_table import read_predictions
from monai_ppe.owner.results.result_writer import ResultWriter
from monai_ppe.owner.results.scoring import check_metrics_files, write_metrics_files
from monai_ppe.owner.results.superseded import drop_superseded
from monai_ppe.owner.results.task_selection import filter_runs_by_export, select_label_runs


def link_predictions(
    predictions_path: Path,
    key_file: Path,
    output_path: Path,
    *,
    by: str = AggregationLevel.IMAGE,
    aggregate: str | None = None,
    dicom: str | Path | None = None,
    positive: str | None = None,
    export: Path | None = None,
    force: bool = False,
) -> LinkResult:
    """Write the result table, its metrics and any DICOM reports. The arguments are those of `monai-ppe link`."""
    writer = ResultWriter(output_path, AggregationLevel(by), dicom, parse_aggregation_rule(aggregate))
    writer.check_outputs(force=force, inputs=[predictions_path, key_file])
    check_metrics_files(output_path, force)
    secret = Secret.load(key_file)
    table = read_predictions(predictions_path)

    with open_index(secret, write=False) as index:
        history = History(index)
        all_runs = history.list_runs()
        runs = all_runs if export is None else filter_runs_by_export(index, all_runs, export)
        origins_by_row = [history.find_origins(image_id) for image_id in table.ids]
        if not any(origins_by_row):
            raise PPEError(
                f"No id in {predictions_path} was exported with {key_file}; use the key that made the export."
            )
        listing_run_ids = {origin.run_id for origins in origins_by_row for origin in origins}
        model, probabilities, given_predictions, notes = read_classes(table, runs, listing_run_ids, secret)
        content_hashes = {origin.content_hash for origins in origins_by_row for origin in origins}
        label_runs = select_label_runs(index, runs, model, content_hashes)
        if len(task_numbers := {run.task_number for run in label_runs}) == 1:
            model = replace(model, task_number=task_numbers.pop())
        volume_export_ids = {run.export_id for run in all_runs if run.cipher.is_volume}
        linker = _Linker(history, {run.run_id for run in label_runs}, volume_export_ids)
        results = [
            result
            for row in zip(table.ids, origins_by_row, probabilities, given_predictions, table.seen)
            for result in linker.link_row(*row)
        ]
        coverage = measure_test_coverage(history, table.ids)
        index_warning = GAP_WARNING if index.generations.has_gap() else None
    if dicom is not None:
        model.check_has_names()
    if positive is not None or (model.has_names and not model.multi_label):
        positive = find_positive_class(model.classes, positive)
        model = replace(model, positive=positive)

    groups = writer.group_results(results, model)
    result_table = writer.write_table(groups, model, exported=True)
    messages = writer.messages
    (messages.lines if model.has_names else messages.warnings).extend(notes)
    if superseded_count := sum(map(len, origins_by_row)) - len(results):
        messages.lines.append(
            f"{superseded_count} images have a corrected header in a later export, which was used instead."
        )
    if index_warning:
        messages.warnings.append(index_warning)
    if unknown_count := origins_by_row.count([]):
        messages.warnings.append(
            f"{unknown_count} predictions are for images that this key did not export, and were ignored."
        )
    if coverage.missing_count:
        messages.warnings.append(
            f"{coverage.missing_count} of the export's {coverage.image_count} test images are missing from "
            f"{predictions_path}. They have no row and are not scored."
        )

    data_description = _describe_data(predictions_path, coverage.export_ids, secret)
    metrics_files = write_metrics_files(
        output_path, groups, writer.level, model, positive, coverage, index_warning, data_description
    )
    messages.lines.extend(metrics_files.lines)
    reports = writer.write_reports(results, model, secret)
    return LinkResult(
        output_path=output_path,
        row_count=len(result_table.rows),
        columns=result_table.columns,
        rows=result_table.rows,
        model=model.fingerprint,
        classes=model.classes,
        reports=reports,
        lines=messages.lines,
        warnings=messages.warnings,
        problems=messages.problems,
        linked_count=len(table.ids) - unknown_count,
        unknown_count=unknown_count,
        missing_count=coverage.missing_count,
        metrics=metrics_files.metrics,
        metrics_json_path=metrics_files.json_path,
        metrics_html_path=metrics_files.html_path,
    )


def _describe_data(predictions_path: Path, export_ids: list[int], secret: Secret) -> list[str]:
    """Return the metrics page's lines about its data. Exports are numbered as in the ledger."""
    exports = [f"Export {export_id} in the ledger of key {secret.fingerprint}" for export_id in export_ids]
    return [f"The predictions in {predictions_path.name}", *exports]


class _Linker:
    def __init__(self, history: History, label_run_ids: set[int], volume_export_ids: set[int]) -> None:
        self._volume_export_ids = volume_export_ids
        self._history = history
        self._label_run_ids = label_run_ids
        self._find_label = cache(self._find_current_label)  # thousands of frames may be equal

    def link_row(
        self,
        image_id: str,
        origins: list[ImageOrigin],
        probability: np.ndarray,
        given_prediction: np.ndarray | None,
        seen: bool,
    ) -> Iterator[ImageResult]:
        """Yield a result for each file that has this image."""
        may_be_in_training = seen or self._history.may_be_in_training(origins)
        current_origins = drop_superseded(origins)
        current_study_uids = {origin.identity.study for origin in current_origins}
        previous_study_uids = frozenset(origin.identity.study for origin in origins) - current_study_uids - {""}
        for origin in current_origins:
            label_record = self._find_label(origin.content_hash)
            frames = self._history.list_frames(image_id, origin) if origin.export_id in self._volume_export_ids else []
            yield ImageResult(
                file=origin.source_uri,
                frame=origin.frame,
                identity=origin.identity,
                patient=origin.patient,
                split_group=origin.group,
                image_id=image_id,
                probability=probability,
                given_prediction=given_prediction,
                slices=tuple(starmap(SliceReference, frames)),
                split=label_record.split if label_record else origin.split,
                labels=label_record.labels if label_record else None,
                may_be_in_training=may_be_in_training,
                scanned_run=origin.scanned_run_id,
                previous_study_uids=previous_study_uids,
            )

    def _find_current_label(self, content_hash: str) -> LabelRecord | None:
        label_records = self._history.list_labels(content_hash)
        return next(
            (label_record for label_record in label_records if label_record.run_id in self._label_run_ids), None
        )
