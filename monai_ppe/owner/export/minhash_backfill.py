"""Step: compute the MinHash features of images that were sent before the index kept any, by decrypting their export."""

from functools import partial
from pathlib import Path

from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Export
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.decrypt import Decryptor
from monai_ppe.owner.export.minhash import compute_minhash_features
from monai_ppe.owner.index.image_hashes import HashedImage, unpack_features


def backfill_minhash_features(context: ExportContext) -> None:
    """Read each legacy export once. One that is not at its recorded path is retried in the next run."""
    if context.options.public_data:
        return
    for export_id, directory in context.index.exports.list_without_features():
        if _backfill_export(context, export_id, directory):
            context.index.exports.mark_features_known(export_id)
        elif context.record.last_run_id is None:
            context.warnings.append(
                f"An export of an earlier release is missing or incomplete at {directory}, so shifted copies of its "
                "images cannot be found. Restore that directory if you can, and export again before you send."
            )


def _backfill_export(context: ExportContext, export_id: int, directory: Path) -> bool:
    try:
        export = Export(directory)
        decryptor = Decryptor(export, context.secret.path)
    except PPEError:
        return False
    relative_paths = {image.id: image.relative_path for image in context.index.sent.list_by_export(export_id)}
    image_ids = [image_id for image_id in export.ids if image_id in relative_paths]
    backfilled_count = 0
    for image_id, result in context.pool.map(
        partial(_decrypt_and_hash, decryptor), image_ids, len(image_ids), "reading an old export"
    ):
        if not isinstance(result, PPEError):
            channels, features = result
            sent_image = HashedImage(relative_paths[image_id], export.manifest.get_cipher(channels))
            context.index.image_hashes.add_image(sent_image, [], unpack_features(features))
            backfilled_count += 1
    return 0 < backfilled_count == len(image_ids)


def _decrypt_and_hash(decryptor: Decryptor, image_id: str) -> tuple[int, bytes]:
    plaintext = decryptor(image_id)
    return len(plaintext), compute_minhash_features(plaintext)
