"""Describe a scanned sample to the labeler."""

from monai_ppe.owner.labels.assignment import SourceFile
from monai_ppe.owner.sources.base import ScannedFile


def list_source_files(sample: ScannedFile) -> list[SourceFile]:
    """Return each file of a sample. Only one is selected, so that a volume counts once in the directory tree."""
    return [
        SourceFile(
            file.relative_path,
            file.identity,
            is_selected=sample.problem is None and file.source_uri == sample.source_uri,
            is_in_series=bool(file.identity.series) and file.series_info.has_slices,
        )
        for file in sample.list_files()
    ]
