"""Step: decide whether the export holds volumes or 2-D images, and leave out the samples of the other kind."""

from monai_ppe.core.class_names import normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.file_status import Problem
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.images.readers.common import FileRole
from monai_ppe.owner.sources.series import IMAGE_AMONG_VOLUMES

_VOLUME_AMONG_IMAGES = Problem.from_failure(
    "The file belongs to a volume, and the export holds 2-D images; choose with --slice all, --slice middle or "
    "--slice N, or export the volumes to a new directory."
)
_IMAGE_AMONG_SLICES = Problem.from_skip_reason(
    "not a slice of CT, MR or PET, to which --window applies", "Such files need their own export and model."
)


def resolve_sample_kind(context: ExportContext) -> None:
    if context.is_volume is None:
        context.is_volume = _detect_volumes(context)
    problem = IMAGE_AMONG_VOLUMES if context.is_volume else _VOLUME_AMONG_IMAGES
    for file in context.files.list_accepted_files(is_volume=not context.is_volume):
        context.files.set_problem(file.source_uri, problem)
    if context.request.volume_settings.windows and not context.is_volume:
        for file in context.files.list_accepted_files():
            if file.series_info.role is FileRole.IMAGE:
                context.files.set_problem(file.source_uri, _IMAGE_AMONG_SLICES)


def _detect_volumes(context: ExportContext) -> bool:
    """A 2-D image in the study of a volume, such as a screenshot, does not make the source ambiguous."""
    volume = next(context.files.list_accepted_files(is_volume=True), None)
    if volume is None:
        return False
    if image := context.files.find_image_without_volume():
        raise PPEError(
            f"{context.options.source} has volumes, such as {normalize_text(volume.relative_path)}, and 2-D images, "
            f"such as {normalize_text(image.relative_path)}; an export holds one kind. Add --depth all to export only "
            "the volumes, or --slice all or --slice middle to export 2-D images, or select files with --where."
        )
    return True
