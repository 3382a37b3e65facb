"""The result of a dry run: the plan of an export, from headers alone."""

from collections import Counter
from collections.abc import Iterator

from monai_ppe.core.class_names import normalize_text
from monai_ppe.owner.export.channels import SAMPLE_SIZE, detect_channel_count
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.summary import (
    ExportResult,
    count_class_sizes,
    create_summary,
    describe_leakage,
    format_split_counts,
)
from monai_ppe.owner.index.file_results import FileResult, list_file_results
from monai_ppe.owner.index.splits import SplitSnapshot
from monai_ppe.owner.sources.base import ScannedFile

_MAX_VALUES_SHOWN = 12


class DryRun:
    def __init__(self, context: ExportContext) -> None:
        self._context = context
        self.source = context.request.source
        self.classes = context.record.classes
        self.multi_label = context.record.multi_label
        self.is_volume = bool(context.is_volume)
        self.notes = [*context.notes, *context.warnings]

    def create_split_snapshot(self) -> SplitSnapshot:
        return self._context.index.splits.create_snapshot()

    def detect_channels(self) -> int:
        """Return 1 or 3, as the export would choose. Some pixels may be read, but none of a test image."""
        context = self._context
        if context.is_published and context.record.cipher:
            return context.record.cipher.channels
        return context.request.channels or detect_channel_count(
            context, context.files.draw_sample(SAMPLE_SIZE, outside_test=True)
        )

    def find_file(self, source_uri: str) -> ScannedFile | None:
        """Return a scanned file. If it represents a volume, it has the volume's files."""
        return self._context.files.find_by_uri(source_uri)

    def list_files(self) -> Iterator[FileResult]:
        """Yield the images that would be exported, each with its source, frame, labels, group and split."""
        return (row for row in self.list_results() if row.is_listed)

    def create_summary(self) -> ExportResult:
        context = self._context
        notes = [
            *self._describe_headers(),
            *(f"Class {name}: {format_split_counts(sizes)}." for name, sizes in count_class_sizes(context).items()),
            describe_leakage(context.create_spec(context.request.channels or 1)),
            "Nothing was written. No pixels were read, so every modified file counts as replaced, a real run may still "
            "exclude copies and constant or corrupt images, and its splits may then differ slightly.",
        ]
        return create_summary(context, notes)

    def _describe_headers(self) -> Iterator[str]:
        """For each modality and view, count the files that would be exported, and all files."""
        for field in ("modality", "view"):
            exported_counts = Counter[str]()
            total_counts = Counter[str]()
            for count in self._context.files.count_header_values(field):
                value = normalize_text(count.value) or "none"
                exported_counts[value] += count.accepted_count
                total_counts[value] += count.file_count
            parts = [
                f"{value} {exported_counts[value]} of {total}"
                for value, total in total_counts.most_common(_MAX_VALUES_SHOWN)
            ]
            yield f"Files by {field}: {', '.join(parts) or 'none'}."

    def list_results(self) -> Iterator[FileResult]:
        return list_file_results(self._context.index, self._context.record.export_id)
