"""Step of a dry run: recognize files that were moved or copied since the last run, without reading their pixels."""

from collections.abc import Iterator

from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.index.absent_files import AbsentFileTable
from monai_ppe.owner.sources.base import ScannedFile
from monai_ppe.owner.sources.directory_source import parse_signature


def match_moved_files(context: ExportContext) -> None:
    """Give each moved file the cached frames of its earlier path. This is a guess, for a temporary index only."""
    absent_files = AbsentFileTable(context.index)
    for file in absent_files.list_absent_files(context.record.last_run_id):
        absent_files.add_file(file, _list_match_keys(file, slice_count=file.frame_count))
    if absent_files.is_empty():
        return
    for file in context.files.list_accepted_files():
        if context.frames.list_for_file(file):
            continue
        slice_count = file.count_frames() if file.is_volume else 0
        if earlier_file := absent_files.pop_file(_list_match_keys(file, slice_count)):
            context.frames.add_frames(file, context.frames.list_for_file(earlier_file))


def _list_match_keys(file: ScannedFile, slice_count: int) -> Iterator[str]:
    """A copy keeps a file's UID, relative path and size. A move also keeps its modification time."""
    uid = file.identity.series if slice_count else file.identity.uid  # any file may represent a series
    if uid:
        yield f"uid {uid} {file.identity.patient} {slice_count}"
    if state := parse_signature(file.file_signature):
        yield f"path {uid} {state.size} {file.relative_path}"
        yield f"name {uid} {state.size} {state.modified_at} {file.relative_path.rpartition('/')[2]}"
        yield f"time {uid} {state.size} {state.modified_at}"
    elif slice_count:  # the signature of a volume is a hash
        yield f"volume {uid} {slice_count} {file.relative_path}"
