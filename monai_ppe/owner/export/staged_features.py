"""Turn the raw features in an export's staging area into ciphertext, and report how well the projection fits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from monai_ppe.core.class_names import normalize_text
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encrypt import is_intact
from monai_ppe.owner.export.export_directory import ExportDirectory
from monai_ppe.owner.export.payloads import PROVISIONAL_ID_PREFIX, encode_ciphertext
from monai_ppe.owner.features.feature_cipher import derive_id
from monai_ppe.owner.features.projection import Projection
from monai_ppe.owner.features.samples import SampleFeatures, project_samples
from monai_ppe.owner.index.frames import CiphertextRecord

_BATCH_SIZE = 256
_MISFIT_WARNING = "the image is unlike those that the projection was fitted on"


class ImageFit(NamedTuple):
    value_count: int
    clip_count: int
    is_misfit: bool


def discard_unusable_features(context: ExportContext, id_prefix: str) -> None:
    """Forget the raw features of an interrupted run that are corrupt, or whose ids are of another encoder."""
    context.frames.delete_ciphertexts(
        provisional_id
        for provisional_id in context.frames.list_ids(PROVISIONAL_ID_PREFIX)
        if not provisional_id.startswith(id_prefix) or not is_intact(context, provisional_id)
    )


def read_staged_features(directory: ExportDirectory, records: Iterable[CiphertextRecord]) -> Iterator[SampleFeatures]:
    for record in records:
        data = directory.read_image(record.id, record.checksum)
        if data is None:
            raise PPEError(f"{directory.staging_directory} was changed while the export ran; run the command again.")
        yield SampleFeatures.from_bytes(data)


def project_staged_features(context: ExportContext, projection: Projection, id_prefix: str) -> dict[str, ImageFit]:
    """Stage each image's ciphertext, and replace its provisional id in the index. Return each fit, by the final id."""
    final_ids = {
        provisional_id: derive_id(context.secret, projection.fingerprint, provisional_id.removeprefix(id_prefix))
        for provisional_id in context.frames.list_ids(id_prefix)
    }
    fits_by_id = {}
    for provisional_ids in batched(final_ids, 1 if context.is_volume else _BATCH_SIZE, strict=False):
        records = [context.frames.get_ciphertext(provisional_id) for provisional_id in provisional_ids]
        projected = project_samples(projection, list(read_staged_features(context.directory, records)))
        for record, (pixels, clip_count, is_misfit) in zip(records, projected):
            image_id = final_ids[record.id]
            checksum = _stage_ciphertext(context, image_id, pixels)
            priority = 1.0 if is_misfit else record.review_priority
            context.frames.add_ciphertext(replace(record, id=image_id, checksum=checksum, review_priority=priority))
            fits_by_id[image_id] = ImageFit(pixels.size, clip_count, is_misfit)
    context.frames.replace_frame_ids(final_ids)
    context.frames.delete_ciphertexts(final_ids)
    return fits_by_id


def _stage_ciphertext(context: ExportContext, image_id: str, pixels: np.ndarray) -> str:
    """Return the checksum. Rounding differs between machines and batches, so an intact file is never replaced."""
    if context.frames.has_ciphertext(image_id) and is_intact(context, image_id):
        return context.frames.get_ciphertext(image_id).checksum
    return context.directory.stage_image(image_id, encode_ciphertext(pixels))


def report_image_fits(context: ExportContext, fits_by_id: Mapping[str, ImageFit], component_count: int) -> None:
    images = [image for image in context.candidates.list_images() if image.id in fits_by_id]
    if not images:
        return
    clip_count = sum(fits_by_id[image.id].clip_count for image in images)
    value_count = sum(fits_by_id[image.id].value_count for image in images)
    context.notes.append(
        f"Encoded {value_count // component_count} {'slices' if context.is_volume else 'images'} as {component_count} "
        f"values each; {clip_count} values, {clip_count / value_count:.2%}, were clipped to 8 bits."
    )
    if misfits := [image for image in images if fits_by_id[image.id].is_misfit]:
        context.warnings_by_id |= {image.id: _MISFIT_WARNING for image in misfits}
        context.warn_once(
            f"Images that are unlike those that the projection was fitted on: {len(misfits)}, such as "
            f"{normalize_text(misfits[0].relative_path)}; files.csv marks them. They are exported, but a model's "
            "results on them are unreliable. Export another kind of image to a new directory, with labels."
        )
