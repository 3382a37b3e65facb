"""Steps: list this run's images, and exclude equal images whose labels disagree."""

from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.labeling import respell_labels
from monai_ppe.owner.index.candidates import Candidate

_FROZEN_REASON = "the image is new, and an export of an earlier preprocessing version can be pruned but not extended"
_NEW_IN_FROZEN_EXPORT = Problem(
    FileStatus.EXCLUDED, _FROZEN_REASON, _FROZEN_REASON, "Export to a new directory with the same key."
)


def add_candidates(context: ExportContext) -> None:
    """Add each selected frame of each accepted file to the candidates."""
    context.candidates.add_selected_frames()
    if context.is_frozen:
        for image in context.candidates.list_included_images():
            if not context.index.sent.is_sent(image.id or "", context.record.export_id):
                context.candidates.exclude_image(image.row_id, _NEW_IN_FROZEN_EXPORT)


def exclude_label_conflicts(context: ExportContext) -> None:
    """Equal images must have equal labels. The exported label takes precedence while some file still has it."""
    for equal_images in context.candidates.list_label_conflicts():
        earlier_labels = respell_labels(
            context.candidates.get_earlier_labels(equal_images[0].id, context.record.last_run_id),
            context.options.classes,
        )
        for image in equal_images:
            if image.labels == earlier_labels:
                continue
            conflicting_image = next(candidate for candidate in equal_images if candidate.labels != image.labels)
            problem = Problem(
                FileStatus.EXCLUDED,
                cause="an equal image with another label",
                reason=f"an equal image, {conflicting_image.relative_path}, has another label",
                remedy="Give both the same label, or remove one.",
                withdraws=True,
            )
            context.candidates.exclude_image(image.row_id, problem)
            context.candidates.withdraw_label(image.id or "")


def list_content_hashes(context: ExportContext, image: Candidate) -> list[str]:
    """Return the hashes that identify an image's content: its own, and then those of a volume's distinctive slices."""
    has_slices = context.is_volume or context.request.volume_settings.windows
    slices = context.frames.list_slices(image.id, image.source_uri) if has_slices else []
    return [image.content_hash, *(value for record in slices if record.is_distinctive for value in record.hashes)]
