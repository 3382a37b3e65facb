"""The outputs of `link` and `predict`: a table, and on request a DICOM report for each study."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.labels.patient_groups import is_patient_group
from monai_ppe.owner.results.aggregation import AggregationLevel, ImageResult, ModelInfo, ResultGroup, group_results
from monai_ppe.owner.results.aggregation_rule import AggregationRule, list_negative_candidates
from monai_ppe.owner.results.command_result import Messages, ReportCounts
from monai_ppe.owner.results.outputs import check_output_directory, check_output_file, check_suffix, prepare_output_file
from monai_ppe.owner.results.result_table import SUFFIXES, ResultTable, build_table, is_result_table
from monai_ppe.owner.sources.dicomweb_client import Pacs
from monai_ppe.owner.sources.dicomweb_url import is_url
from monai_ppe.owner.tables import write_table


@dataclass(frozen=True)
class ResultWriter:
    """`report_target` is a directory, or the URL of a DICOMweb server. If `rule` is None, each row has its default."""

    table_path: Path
    level: AggregationLevel
    report_target: str | Path | None = None
    rule: AggregationRule | None = None
    messages: Messages = field(default_factory=Messages)

    def check_outputs(self, *, force: bool, inputs: Iterable[Path]) -> None:
        check_suffix(self.table_path, SUFFIXES)
        check_output_file(self.table_path, is_result_table, force=force, inputs=inputs)
        if self.report_target is None:
            return
        if self.report_target == "":
            raise PPEError("--dicom is empty; give a directory or a DICOMweb URL.")
        if is_url(self.report_target):
            Pacs(str(self.report_target))
        else:
            check_output_directory(Path(self.report_target), "--dicom")

    def group_results(self, results: list[ImageResult], model: ModelInfo) -> list[ResultGroup]:
        """Return the rows of the table."""
        return group_results(results, self.level, model, self.rule)

    def write_table(self, groups: list[ResultGroup], model: ModelInfo, *, exported: bool) -> ResultTable:
        """Write the table, describe it in `messages`, and return its content."""
        table = build_table(groups, self.level, model, exported=exported)
        earlier_copy = prepare_output_file(self.table_path)
        write_table(self.table_path, [table.columns, *(list(row.values()) for row in table.rows)])
        if earlier_copy and earlier_copy.read_bytes() == self.table_path.read_bytes():
            earlier_copy.unlink()
        elif earlier_copy and not groups:
            self.messages.warnings.append(f"{self.table_path} now has no rows. The earlier table is {earlier_copy}.")
        self.messages.lines.append(f"Wrote {len(groups)} rows, one for each {self.level}, to {self.table_path}.")
        if groups and self.level is not AggregationLevel.IMAGE:
            self._describe_rules(groups, model)
        if self.level is AggregationLevel.PATIENT and (
            unidentified_count := sum(not is_patient_group(group.split_group) for group in groups)
        ):
            self.messages.lines.append(
                f"{unidentified_count} rows are studies or files, whose patient id is missing or a placeholder."
            )
        return table

    def write_reports(self, results: list[ImageResult], model: ModelInfo, secret: Secret) -> ReportCounts | None:
        """Store the DICOM reports, if they were requested, and describe them in `messages`."""
        if self.report_target is None:
            return None
        from monai_ppe.owner.results.reports.storage import store_reports

        studies = group_results(results, AggregationLevel.STUDY, model, self.rule)
        return store_reports(studies, model, secret, self.report_target, self.messages)

    def _describe_rules(self, groups: list[ResultGroup], model: ModelInfo) -> None:
        examples = {group.rule: group for group in groups}
        descriptions = [examples[rule].describe_rule(model) for rule in AggregationRule if rule in examples]
        alternatives = "; or, if it has separate slices, ".join(descriptions)
        self.messages.lines.append(f"A {self.level}'s result is {alternatives}.")
        has_negative_class = any(group.negative_index is not None for group in examples.values())
        if has_negative_class and len(list_negative_candidates(model.classes, model.positive)) > 1:
            self.messages.warnings.append(
                "The class names do not tell which one means no finding, so the class that is predicted in the most "
                "series was taken. If that is wrong, add --aggregate mean, or give link --positive."
            )
