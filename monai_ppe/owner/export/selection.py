"""The steps that choose a run's images, and their splits and classes. They change only the index."""

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.export.candidates import add_candidates, exclude_label_conflicts
from monai_ppe.owner.export.carry_over import carry_over_images
from monai_ppe.owner.export.classes import resolve_classes
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.duplicate_check import exclude_duplicates
from monai_ppe.owner.export.known_pairs import check_known_pairs
from monai_ppe.owner.export.splitting import assign_splits
from monai_ppe.owner.export.task_assignment import assign_task


def select_images(context: ExportContext, spec: CipherSpec) -> None:
    """Select among the encrypted images. Raises `PPEError` if none is left."""
    _list_and_split_images(context)
    check_known_pairs(context, spec)
    exclude_duplicates(context, spec)
    _resolve_labels(context)
    if not context.candidates.count_by_split():
        context.directory.delete_staged_images()
        raise context.create_empty_export_error()


def plan_images(context: ExportContext) -> None:
    """Select from the headers alone, without the checks that need pixels."""
    _list_and_split_images(context)
    _resolve_labels(context)


def _list_and_split_images(context: ExportContext) -> None:
    add_candidates(context)
    carry_over_images(context)
    exclude_label_conflicts(context)
    assign_splits(context)


def _resolve_labels(context: ExportContext) -> None:
    context.candidates.drop_superseded_images()
    resolve_classes(context)
    assign_task(context)
