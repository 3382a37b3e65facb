"""Find the one sample at a path that `LoadEncrypted` is given."""

from collections.abc import Iterator
from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import FileStatus
from monai_ppe.owner.common.nifti_pairs import find_header_file
from monai_ppe.owner.images.readers import read_header, translate_library_errors
from monai_ppe.owner.images.readers.common import FileRole, NotAnImageError
from monai_ppe.owner.images.readers.detection import detect_format
from monai_ppe.owner.sources.base import ScannedFile
from monai_ppe.owner.sources.directory_source import DirectorySource
from monai_ppe.owner.sources.header_scan import scan_file
from monai_ppe.owner.sources.series import FileGroup, group_series


def find_sample_files(path: Path, slice: str | int | None) -> tuple[list[Path], bool]:
    """Return the files to read, and whether they form a volume. Raises `PPEError` unless there is one sample."""
    if not path.is_dir():
        header_path = find_header_file(path) or path
        with translate_library_errors():
            may_be_volume = slice is None and detect_format(header_path) != "raster"
        return [path], may_be_volume and read_header(header_path).series_info.role is FileRole.VOLUME
    groups = list(group_series(_scan_directory(path), None if slice is None else str(slice)))
    for group in groups:
        if (problem := group.files[0].problem) and problem.outcome is FileStatus.FAILED:
            raise PPEError(problem.reason)
    accepted = [group for group in groups if not group.files[0].problem]
    samples: list[FileGroup] = [group for group in accepted if group.is_volume] or accepted
    if len(samples) != 1:
        raise PPEError(f"The directory holds {len(samples)} series or images; give a file, or one series' directory.")
    return [Path(file.source_uri) for file in samples[0].files], samples[0].is_volume


def _scan_directory(path: Path) -> Iterator[ScannedFile]:
    source = DirectorySource(path)
    for file in source.list_files():
        try:
            yield file if file.problem else scan_file(source, file)
        except NotAnImageError:
            continue
        except PPEError as error:
            raise PPEError(f"{file.relative_path}: {error}") from None
