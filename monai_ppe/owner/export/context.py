"""The state that the steps of one run share."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import FileStatus
from monai_ppe.owner.common.process_pool import ProcessPool
from monai_ppe.owner.export.compatibility import check_can_extend, is_frozen
from monai_ppe.owner.export.export_directory import ExportDirectory
from monai_ppe.owner.export.validation import ExportRequest
from monai_ppe.owner.index import GAP_WARNING, Index
from monai_ppe.owner.index.candidates import CandidateTable
from monai_ppe.owner.index.changes import BaselineTable
from monai_ppe.owner.index.file_results import list_file_results
from monai_ppe.owner.index.files import FileTable
from monai_ppe.owner.index.frames import FrameTable


class ExportContext:
    """The state of one run on a new or existing export. The constructor writes nothing to disk."""

    def __init__(self, request: ExportRequest, index: Index, pool: ProcessPool) -> None:
        self.request = request
        self.options = request.options
        self.secret = request.cipher.secret
        self.index = index
        self.pool = pool
        self.directory = ExportDirectory(self.options.output_directory, self.secret)
        self.notes: list[str] = []  # informational lines of the summary
        self.warnings: list[str] = []  # lines of the summary that the user may have to act on
        self.one_time_warnings: set[str] = set()  # those of them that a rerun would not repeat
        self.warnings_by_id: dict[str, str] = {}  # for exported images, in the table of files

        self.record = self.directory.find_record(index) or index.exports.create_record(
            is_public=self.options.public_data,
            keep_text=not self.options.redact_text,
            multi_label=self.options.is_multi_label,
        )
        self.is_published = self.record.last_run_id is not None
        if self.is_published or self.record.is_migrated:
            check_can_extend(self.record, request)
        else:  # a run that failed before publishing fixes no setting
            self.record.label_source = None
            self.record.multi_label = self.options.is_multi_label
        self.is_volume = request.is_volume  # if None, `resolve_sample_kind` decides
        if self.is_published and self.record.cipher:
            self.is_volume = self.record.cipher.is_volume
        self.is_frozen = is_frozen(self.record)
        if index.generations.has_gap():
            self.warnings.append(GAP_WARNING)
        self.files = FileTable(index, self.record.export_id)
        self.frames = FrameTable(index, self.record.export_id)
        self.candidates = CandidateTable(index, self.record.export_id)
        self.baseline = BaselineTable(index, self.record.export_id)

    @property
    def sample_noun(self) -> str:
        return "volumes" if self.is_volume else "images"

    def create_spec(self, channels: int) -> CipherSpec:
        return self.request.create_spec(channels, is_volume=bool(self.is_volume))

    def warn_once(self, warning: str) -> None:
        """Add a warning about what this run did, as opposed to the state of the source or the export."""
        self.warnings.append(warning)
        self.one_time_warnings.add(warning)

    def save_progress(self) -> None:
        """Commit the cached work and the settings that it depends on, so that a later run can resume."""
        self.index.exports.save_record(self.record, self.directory.path)
        self.index.commit()

    @contextmanager
    def roll_back_changes(self) -> Iterator[None]:
        """Undo the block's changes to the index, the record, the notes and the warnings."""
        record, notes, warnings = self.record, self.notes, self.warnings
        self.record, self.notes, self.warnings = deepcopy(record), [], []
        try:
            with self.index.roll_back_changes():
                yield
        finally:
            self.record, self.notes, self.warnings = record, notes, warnings

    def compute_sort_key(self, relative_path: str) -> str:
        """Return a file's sort key, which is pseudorandom and derived from the secret."""
        return self.secret.compute_tag("order", relative_path)

    def create_empty_export_error(self) -> PPEError:
        """Create the error for a run with no images, which names the most severe problem."""
        rows = list_file_results(self.index, self.record.export_id, problems_only=True)
        most_severe = min(
            rows, key=lambda row: (list(FileStatus).index(row.outcome), not row.identity.uid), default=None
        )
        reason = "the source has no images."
        if (
            most_severe
            and most_severe.problem
            and (
                most_severe.outcome is not FileStatus.SKIPPED
                or self.options.where
                or most_severe.identity.series
                or self.is_volume
            )
        ):
            reason = most_severe.problem.format_line(most_severe.relative_path)
        return PPEError(f"Nothing in {self.options.source} can be exported; {reason}")
