"""Skip a run whose inputs equal those of the last run, if the directory is still as that run left it.

The inputs are the release, the options, the label table's rows, the signature of every source file, and the index.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from monai_ppe import __version__
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.directory_digest import read_directory_digest
from monai_ppe.owner.export.summary import CauseCount, ExportResult, describe_leakage
from monai_ppe.owner.features.feature_cipher import load_spec_projection
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.owner.index.saved_results import SavedResultTable
from monai_ppe.owner.sources.base import ImageSource, ScannedFile
from monai_ppe.owner.sources.directory_source import DirectorySource


class SourceListing:
    """A source's files, and the digest of those that have been listed so far."""

    def __init__(self, source: ImageSource) -> None:
        self._source = source
        self._hash = hashlib.sha256()

    def __iter__(self) -> Iterator[ScannedFile]:
        for file in self._source.list_files():
            self._hash.update(ascii((file.source_uri, file.file_signature, file.problem)).encode())
            yield file

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()


def find_unchanged_summary(context: ExportContext) -> ExportResult | None:
    """Return the summary of a run that would change nothing, or None if the run is needed."""
    saved = SavedResultTable(context.index.db, context.record.export_id).find_result(_compute_settings_digest(context))
    if saved is None:
        return None
    listing = SourceListing(context.request.source)
    for _ in listing:
        pass
    summary = _deserialize_summary(saved.summary_json)
    if listing.digest != saved.listing_digest or not (summary.report and summary.report.exists()):
        return None
    image_ids = context.index.sent.list_ids(context.record.last_run_id)
    if read_directory_digest(context.directory.path, image_ids, summary.total_count) != saved.directory_digest:
        return None

    spec = context.record.cipher
    assert spec is not None
    if spec.is_features:
        load_spec_projection(context.secret, spec)  # raises if the projection's file is lost
    note = f"Nothing has changed since the run of {saved.finished_at}, so nothing was written."
    return replace(summary, notes=[note, describe_leakage(spec)])


def save_summary(context: ExportContext, listing: SourceListing, summary: ExportResult) -> None:
    """Save what a rerun would report, unless that depends on more than the inputs."""
    if (
        not isinstance(context.request.source, DirectorySource)  # a PACS may change a tag and keep the signature
        or summary.failed_count  # the next run tries those files again
        or context.candidates.has_carried_images()  # their files may be in other sources
        or (not context.options.public_data and context.index.exports.list_without_features())
    ):
        return
    rerun_summary = replace(
        summary,
        new_count=0,
        unchanged_count=summary.total_count,
        replaced_count=0,
        relabeled_count=0,
        removed_count=0,
        warnings=[warning for warning in summary.warnings if warning not in context.one_time_warnings],
    )
    results = SavedResultTable(context.index.db, context.record.export_id)
    results.save_result(_compute_settings_digest(context), listing.digest, _serialize_summary(rerun_summary))


def _compute_settings_digest(context: ExportContext) -> str:
    settings = (
        __version__,
        PREPROCESSING_VERSION,
        replace(context.options, labels=None),
        context.request.label_table,
        Path(context.options.source).resolve(),
        context.directory.path.resolve(),
        context.secret.path,
    )
    return hashlib.sha256(ascii(settings).encode()).hexdigest()


def _serialize_summary(summary: ExportResult) -> str:
    causes = [(cause.problem.to_json(), cause.example_path, cause.file_count) for cause in summary.causes]
    return json.dumps(asdict(summary) | {"causes": causes, "report": str(summary.report)})


def _deserialize_summary(text: str) -> ExportResult:
    fields = json.loads(text)
    causes = [
        CauseCount(problem, example_path, file_count)
        for problem_json, example_path, file_count in fields["causes"]
        if (problem := Problem.from_json(problem_json))
    ]
    return ExportResult(**fields | {"causes": causes, "report": Path(fields["report"])})
