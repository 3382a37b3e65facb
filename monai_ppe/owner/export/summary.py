"""Summarize what a run did, or would do."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.class_names import normalize_class_name
from monai_ppe.core.job_result import JobResult
from monai_ppe.core.manifest import SPLITS
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.index.file_results import FileResult, count_exported_files, list_file_results
from monai_ppe.owner.labels.splits import TEST, TRAINING, VALIDATION

_MAX_CLASSES_SHOWN = 5
_MAX_CAUSES_SHOWN = 20


@dataclass
class CauseCount:
    """The number of files with one cause, and an example."""

    problem: Problem  # that of the example
    example_path: str
    file_count: int = 0

    @property
    def line(self) -> str:
        return self.problem.format_line(self.example_path, self.file_count)


@dataclass(frozen=True, kw_only=True)
class ExportResult(JobResult):
    """What an export did, or in a dry run what it would do.

    A sample is an image or a volume, and equal ones count once. Changes are relative to the last run that finished.

    Attributes:
        is_dry_run: whether nothing was written. A modified file then counts as replaced, whatever its pixels.
        is_volume: whether the samples are volumes.
        total_count: the samples in the export, which are new, unchanged or changed.
        new_count: the samples that were added.
        unchanged_count: the samples that keep their pixels, labels and split, even if their files were moved.
        replaced_count: the samples that replace an earlier version of the same file or series.
        relabeled_count: the samples that keep their pixels, and have other labels or another split.
        removed_count: the samples that were pruned or withdrawn, without those that were replaced.
        exported_file_count: the source files that have a sample in the export.
        kept_file_count: the files whose earlier samples stay, though this run would not have exported them.
        skipped_file_count: the files that are not images, or are not selected.
        excluded_file_count: the files that are held back.
        failed_count: the files that could not be read.
        split_counts: the number of samples in each split.
        classes: the class names, in the order of their indices.
        class_counts: for each class, the number of samples in each split.
        causes: the files that have a problem, grouped by cause, the most severe first.
        notes: informational lines, which follow the counts.
        warnings: lines that the user may have to act on.
        report: the private report. A dry run has none.
    """

    is_dry_run: bool
    is_volume: bool
    total_count: int
    new_count: int
    unchanged_count: int
    replaced_count: int
    relabeled_count: int
    removed_count: int
    exported_file_count: int
    kept_file_count: int
    skipped_file_count: int
    excluded_file_count: int
    failed_count: int
    split_counts: dict[str, int]
    classes: list[str]
    class_counts: dict[str, dict[str, int]]
    causes: list[CauseCount]
    notes: list[str]
    warnings: list[str]
    report: Path | None = None

    @property
    def changed_count(self) -> int:
        """The samples that were replaced or relabeled."""
        return self.replaced_count + self.relabeled_count

    @property
    def info_lines(self) -> list[str]:
        """The counts as text, and the notes."""
        file_counts = {
            FileStatus.EXPORTED: self.exported_file_count,
            FileStatus.SKIPPED: self.skipped_file_count,
            FileStatus.EXCLUDED: self.excluded_file_count,
            FileStatus.FAILED: self.failed_count,
            FileStatus.KEPT: self.kept_file_count,
        }
        return [self._format_changes(), self._format_size(), format_file_counts(Counter(file_counts)), *self.notes]

    @property
    def lines(self) -> list[str]:
        """The whole summary as text, without the causes."""
        return [*self.info_lines, *(f"Warning: {warning}" for warning in self.warnings)]

    @property
    def _sample_noun(self) -> str:
        return "volumes" if self.is_volume else "images"

    def _format_changes(self) -> str:
        changed = f"{self.changed_count} changed"
        if self.changed_count:
            changed += f" ({self.replaced_count} replaced, {self.relabeled_count} relabeled)"
        counts = f"{self.new_count} new, {self.unchanged_count} unchanged, {changed}, {self.removed_count} removed"
        return f"{self._sample_noun.capitalize()}: {counts}."

    def _format_size(self) -> str:
        verb = "would hold" if self.is_dry_run else "holds"
        return f"The export {verb} {self.total_count} {self._sample_noun}: {format_split_counts(self.split_counts)}."


def create_summary(context: ExportContext, extra_notes: Iterable[str], report: Path | None = None) -> ExportResult:
    """Summarize the run's files and candidates. `report` is None in a dry run."""
    file_counts, causes = count_statuses(list_file_results(context.index, context.record.export_id, problems_only=True))
    split_sizes = context.candidates.count_by_split()
    class_sizes = count_class_sizes(context)
    return ExportResult(
        is_dry_run=report is None,
        is_volume=bool(context.is_volume),
        total_count=split_sizes.total(),
        **context.baseline.count_changes()._asdict(),
        exported_file_count=count_exported_files(context.index, context.record.export_id),
        kept_file_count=file_counts[FileStatus.KEPT],
        skipped_file_count=file_counts[FileStatus.SKIPPED],
        excluded_file_count=file_counts[FileStatus.EXCLUDED],
        failed_count=file_counts[FileStatus.FAILED],
        split_counts={split: split_sizes[split] for split in SPLITS},
        classes=list(context.record.classes),
        class_counts={name: {split: sizes[split] for split in SPLITS} for name, sizes in class_sizes.items()},
        causes=causes,
        notes=[*context.notes, *extra_notes],
        warnings=[*context.warnings, *_list_class_warnings(context, split_sizes, class_sizes)],
        report=report,
    )


def count_statuses(rows: Iterable[FileResult]) -> tuple[Counter[FileStatus], list[CauseCount]]:
    """Count the files with each status, and with each cause. A file counts once, however many frames it has."""
    file_counts = Counter[FileStatus]()
    causes: dict[tuple[FileStatus, str], CauseCount] = {}
    for _, rows_of_file in groupby(rows, key=lambda row: row.source_uri):
        distinct = {(row.outcome, row.problem.cause if row.problem else ""): row for row in rows_of_file}
        file_counts.update({status for status, _ in distinct})
        for key, row in distinct.items():
            if row.problem:
                causes.setdefault(key, CauseCount(row.problem, row.relative_path)).file_count += 1
    sorted_causes = sorted(
        causes.values(), key=lambda cause: (list(FileStatus).index(cause.problem.outcome), -cause.file_count)
    )
    return file_counts, sorted_causes


def format_causes(causes: list[CauseCount]) -> list[str]:
    lines = [cause.line for cause in causes[:_MAX_CAUSES_SHOWN]]
    if len(causes) > len(lines):
        lines.append(f"... and {len(causes) - len(lines)} more causes.")
    return lines


def format_split_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{counts[split]} {split}" for split in SPLITS)


def format_file_counts(file_counts: Counter[FileStatus]) -> str:
    statuses = [FileStatus.EXPORTED, FileStatus.SKIPPED, FileStatus.EXCLUDED, FileStatus.FAILED]
    if file_counts[FileStatus.KEPT]:
        statuses.append(FileStatus.KEPT)
    return "Files: " + ", ".join(f"{file_counts[status]} {status}" for status in statuses) + "."


def count_class_sizes(context: ExportContext) -> dict[str, Counter[str]]:
    """Count the images of each class in each split."""
    sizes = {normalize_class_name(name): Counter[str]() for name in context.record.classes}
    for stratum in context.candidates.list_strata():
        for name in stratum.labels or ():
            sizes[normalize_class_name(name)][stratum.split] += stratum.image_count
    return dict(zip(context.record.classes, sizes.values()))


def _list_class_warnings(
    context: ExportContext, split_sizes: Counter[str], class_sizes: dict[str, Counter[str]]
) -> list[str]:
    """Name the classes that lack a split, with the cause and the remedy."""
    if not split_sizes[TRAINING] and not split_sizes[VALIDATION]:  # nothing is trained on this export
        return []
    incomplete_classes = [(name, sizes) for name, sizes in class_sizes.items() if len(sizes) < len(SPLITS)]
    lines = []
    for name, sizes in incomplete_classes[:_MAX_CLASSES_SHOWN]:
        missing_splits = [split for split in SPLITS if not sizes[split]]
        lines.append(
            f"The class {name} has no {' or '.join(missing_splits)} image: "
            f"{_explain_missing_splits(context, name, missing_splits)}"
        )
    if len(incomplete_classes) > len(lines):
        lines.append(f"{len(incomplete_classes) - len(lines)} more classes lack a split too.")
    return lines


def _explain_missing_splits(context: ExportContext, name: str, missing_splits: list[str]) -> str:
    group_count = context.candidates.count_groups(name)
    predefined_splits = context.candidates.get_predefined_splits()
    if group_count == 0:
        return "no file has this label. If the name is misspelled, correct or remove it in --classes."
    if group_count < len(SPLITS):
        return (
            f"the class has only {group_count} of the {len(SPLITS)} patients needed. Check its name, or add patients."
        )
    if predefined_splits and (TEST in missing_splits or VALIDATION in predefined_splits):
        return "the predefined split has none. Assign some new patients of this class to that split."
    return "the splits of its patients are fixed by their other images or by earlier exports. Add new patients."


def describe_leakage(spec: CipherSpec) -> str:
    if spec.is_volume and spec.is_vetted:
        return f"{_describe_image_leakage(spec)} Each slice counts as an image, and the server knows their order."
    return _describe_image_leakage(spec)


def _describe_image_leakage(spec: CipherSpec) -> str:
    if not spec.is_vetted:
        return f"These images are not protected: {spec.unvetted_reason}."
    if spec.is_features:
        return (
            "The server sees each image's features, which may show which images are of one patient. With similar "
            "public images, it can recover the projection, draw a blurred image, and infer attributes such as sex."
        )
    tiles = f"The server sees each image's tiles of {spec.block_size} x {spec.block_size} px"
    if spec.zones == 1:
        return f"{tiles}, but not their positions."
    return (
        f"{tiles}, and which of {spec.zones} x {spec.zones} zones each lies in. From that it can reconstruct a "
        "blurred image, which shows the body's outline and brightness. A face may be recognizable."
    )
