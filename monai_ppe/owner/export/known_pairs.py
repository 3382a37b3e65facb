"""Step: keep public images away from a private projection, which known pairs of plaintext and ciphertext reveal."""

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.export.candidates import list_content_hashes
from monai_ppe.owner.export.context import ExportContext

_SENT_AS_PUBLIC = Problem(
    FileStatus.EXCLUDED,
    cause="exported as public",
    reason="the image was exported with --public-data, and with its features it would help to reveal the projection",
    remedy="Export public images with --public-data, to a directory of their own.",
)


def check_known_pairs(context: ExportContext, spec: CipherSpec) -> None:
    if context.options.public_data:
        _report_public_images(context)
    elif spec.is_features:
        _exclude_public_images(context)


def _exclude_public_images(context: ExportContext) -> None:
    sent = context.index.sent
    public_hashes = sent.list_public_content_hashes()
    for image in context.candidates.list_new_images():
        if not public_hashes.isdisjoint(list_content_hashes(context, image)) and not sent.is_sent(
            image.id or "", context.record.export_id
        ):
            context.candidates.exclude_image(image.row_id, _SENT_AS_PUBLIC)


def _report_public_images(context: ExportContext) -> None:
    """The server is assumed to have a public image already, so excluding it now would protect nothing."""
    if not any(cipher.is_features for cipher in context.index.exports.list_private_ciphers()):
        return
    pair_count = 0
    for image in context.candidates.list_new_images():
        sent_images = context.index.image_hashes.find_by_keys(list_content_hashes(context, image))
        pair_count += any(sent_image.cipher.is_features for sent_image in sent_images)
    if pair_count:
        context.warnings.append(
            f"{pair_count} of these images are also in a private features export, whose projection they help "
            "to reveal. If that export has private images too, do not send this one."
        )
