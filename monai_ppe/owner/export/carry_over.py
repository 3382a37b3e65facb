"""Step: carry over the images of the last run, except those that are pruned, replaced or withdrawn."""

from typing import NamedTuple

from monai_ppe.core.class_names import normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.earlier_sources import EarlierSources, SourceStatus, get_root
from monai_ppe.owner.export.encrypt import is_intact
from monai_ppe.owner.export.labeling import respell_labels
from monai_ppe.owner.index.candidates import Candidate
from monai_ppe.owner.index.sent_images import SentImage
from monai_ppe.owner.index.serialization import Labels
from monai_ppe.owner.sources.base import ScannedFile

_PRUNE_REMEDY = "The exported image and its label are kept until you add --prune."


class _Retention(NamedTuple):
    """Why an image that this run would not have exported is still in the export."""

    cause: str
    reason: str
    remedy: str = _PRUNE_REMEDY
    is_prunable: bool = True


def carry_over_images(context: ExportContext) -> None:
    sources = EarlierSources(context)
    if unknown_roots := sources.unknown_dropped_roots:
        raise PPEError(
            f"--drop-source {min(unknown_roots)} is not another source of {context.options.output_directory}; "
            "give it as the summary names it."
        )
    lost_paths = []
    for image in context.candidates.list_unrepeated_images(context.record.last_run_id):
        labels = respell_labels(image.labels, context.options.classes)
        source_uri = sources.get_current_uri(image)
        successor = context.candidates.find_new_image(source_uri, image.frame)
        if successor and _is_repeated(successor, image, labels):
            continue
        file = context.files.find_by_uri(source_uri)
        if file and file.problem and file.problem.withdraws and file.identity.uid == image.identity.uid:
            context.candidates.withdraw_label(image.id)
            continue

        if file is None:
            retention = _explain_absent_file(context, image, sources.get_status(image))
        else:
            retention = _explain_present_file(context, file, successor)
        if retention.is_prunable and context.options.prune:
            continue
        if is_intact(context, image.id):
            is_reported = retention.is_prunable or context.options.prune
            context.candidates.add_candidate(
                _create_candidate(context, image, labels, retention if is_reported else None)
            )
        elif not (successor and successor.is_listed):
            lost_paths.append(image.relative_path)
    if lost_paths:
        context.warn_once(
            "Images that are missing or corrupt, and whose source files are unavailable: "
            f"{len(lost_paths)}, such as that of {normalize_text(lost_paths[0])}. They are no longer listed; export "
            "their files again to restore them."
        )


def _is_repeated(successor: Candidate, image: SentImage, labels: Labels) -> bool:
    is_equal = successor.id == image.id and successor.labels == labels
    return is_equal and successor.predefined_split in (None, image.split)


def _explain_present_file(context: ExportContext, file: ScannedFile, successor: Candidate | None) -> _Retention:
    if file.problem is None and successor is None and context.is_frozen:  # this release may number slices differently
        reason = "the slice is no longer selected, but cannot be replaced, so --prune keeps the image"
        return _Retention(reason, reason, "", is_prunable=False)
    if file.problem is None:
        reason = "the file has changed" if successor else "the slice is no longer selected"
        return _Retention(reason, reason)
    if file.problem.outcome is FileStatus.FAILED:
        reason = "the file cannot be read, so --prune keeps the image"
        return _Retention(reason, reason, "To withdraw the image, remove the file and prune.", is_prunable=False)
    return _Retention(file.problem.cause, file.problem.reason)


def _explain_absent_file(context: ExportContext, image: SentImage, status: SourceStatus) -> _Retention:
    root = get_root(image)
    if status is SourceStatus.DROPPED:
        return _Retention("dropped source", f"the source {root} was dropped")
    if status is SourceStatus.REPLACED:
        return _Retention("not in the copy of the source", f"the file is not in this copy of {root}")
    if status is SourceStatus.UNAVAILABLE:
        if context.options.prune and not context.candidates.has_listed_image(image.id):
            raise PPEError(
                f"--prune cannot check the source {root}, because none of its exported files exists. Mount it, or "
                f"add --drop-source {root} to remove all its images. Nothing was changed."
            )
        return _Retention(f"unavailable {root}", f"the source {root} is not available", "", is_prunable=False)
    if context.request.source.is_deleted(image.source_uri):
        return _Retention("deleted source file", "the source file no longer exists")
    if status is SourceStatus.CURRENT:
        reason = "the file was not found, but its deletion cannot be confirmed, so --prune keeps the image"
        return _Retention(
            reason,
            reason,
            "To withdraw the image, export with the file selected and its row removed.",
            is_prunable=False,
        )
    return _Retention(
        cause=f"in another source {root}",
        reason=f"the file is in another source, {root}, so --prune keeps the image",
        remedy=f"To withdraw the image, remove the file and prune that source, or add --drop-source {root}.",
        is_prunable=False,
    )


def _create_candidate(
    context: ExportContext, image: SentImage, labels: Labels, retention: _Retention | None
) -> Candidate:
    return Candidate(
        id=image.id,
        source_uri=image.source_uri,
        relative_path=image.relative_path,
        frame=image.frame,
        sort_key=context.compute_sort_key(image.relative_path),
        identity=image.identity,
        patient=image.patient,
        group=image.group,
        labels=labels,
        content_hash=image.content_hash,
        split=image.split,
        label_run_id=image.label_run_id,
        problem=Problem(FileStatus.KEPT, retention.cause, retention.reason, retention.remedy) if retention else None,
    )
