"""Step: choose the channel count of a new export, and create its cipher spec."""

from functools import partial

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.model_settings import create_approval_error, is_derivable
from monai_ppe.owner.export.validation import check_is_approved
from monai_ppe.owner.images.readers import read_frames
from monai_ppe.owner.sources.base import ImageSource, ScannedFile

SAMPLE_SIZE = 40

_MAX_COLOR_FRACTION = 0.25  # of the files, in an export that is still grayscale


def resolve_cipher_spec(context: ExportContext) -> CipherSpec:
    if not context.is_published:
        channels = context.request.channels or detect_channel_count(context, context.files.draw_sample(SAMPLE_SIZE))
        _check_model_channels(context)
        new_spec = context.create_spec(channels)
        check_is_approved(new_spec, context.options)  # only now is it known whether the samples are volumes
        _set_pixel_settings(context, new_spec)
    spec = context.record.cipher
    assert spec is not None
    model = context.options.like
    if model and model.cipher.preprocessing_version != spec.preprocessing_version:
        context.warnings.append(
            f"The model was trained on images of preprocessing version {model.cipher.preprocessing_version}, and these "
            f"have version {spec.preprocessing_version}. The model accepts them, but its scores may differ slightly."
        )
    return spec


def _set_pixel_settings(context: ExportContext, spec: CipherSpec) -> None:
    """Discard what an unfinished run encrypted with other settings."""
    record = context.record
    settings = (spec, context.options.public_data, not context.options.redact_text)
    if (record.cipher, record.is_public, record.keep_text) != settings:
        context.frames.clear_cache()
        context.directory.delete_staged_images()
    record.cipher, record.is_public, record.keep_text = settings


def _check_model_channels(context: ExportContext) -> None:
    """A model must not add color to an export that would be grayscale."""
    model = context.options.like
    if model is None or model.cipher.channels == 1 or context.options.channels or context.options.public_data:
        return
    if len(context.request.volume_settings.windows) > 1:  # the channels are the windows, which are approved
        return
    if is_derivable(model.cipher, context.index.exports.list_private_ciphers()):
        return
    if detect_channel_count(context, context.files.draw_sample(SAMPLE_SIZE)) == 1:
        raise create_approval_error(["--channels 3"])


def detect_channel_count(context: ExportContext, sample: list[ScannedFile]) -> int:
    """Many grayscale images are stored as color, so a header can only rule color out."""
    max_color_count = _MAX_COLOR_FRACTION * len(sample)
    color_candidates = [file for file in sample if file.may_be_color]
    color_count = 0
    if len(color_candidates) > max_color_count:
        results = context.pool.map(
            partial(_is_color, context.request.source), color_candidates, len(color_candidates), "detecting color"
        )
        color_count = sum(result is True for _, result in results)
    return 3 if color_count > max_color_count else 1


def _is_color(source: ImageSource, file: ScannedFile) -> bool:
    return any(len(image) == 3 for _, image in read_frames(source.open(file.source_uri), "middle"))
