"""The steps of an export under the scheme `features`.

Workers stage raw features under provisional ids. A new export fits its projection on the training split of a
selection that is then rolled back. Projecting gives each image its final id, so the steps after it are those of every
scheme. Nothing from the fit on is committed before `publish_export`, so an interrupted run resumes from raw features.
"""

import math
from functools import partial
from itertools import islice

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.export.context import ExportContext
from monai_ppe.owner.export.encryptor import Encryptor
from monai_ppe.owner.export.export_directory import ExportDirectory
from monai_ppe.owner.export.feature_settings import FeatureSettings
from monai_ppe.owner.export.payloads import RawFeatureFactory
from monai_ppe.owner.export.selection import plan_images, select_images
from monai_ppe.owner.export.staged_features import (
    ImageFit,
    discard_unusable_features,
    project_staged_features,
    read_staged_features,
    report_image_fits,
)
from monai_ppe.owner.features.encoder import DEFAULT_ENCODER, has_gpu, load_encoder
from monai_ppe.owner.features.feature_cipher import describe_projection_like, load_spec_projection
from monai_ppe.owner.features.projection import MAX_FIT_IMAGE_COUNT, Projection, check_image_count, fit_projection
from monai_ppe.owner.features.projection_file import save_projection
from monai_ppe.owner.index.frames import CiphertextRecord
from monai_ppe.owner.labels.splits import TRAINING


class FeatureSteps:
    """Implements `SchemeSteps`. The constructor loads the projection and the encoder, and writes nothing."""

    def __init__(self, context: ExportContext, settings: FeatureSettings) -> None:
        self._context = context
        self._projection = settings.projection
        if self._projection is None and context.is_published:
            assert context.record.cipher is not None
            self._projection = load_spec_projection(context.secret, context.record.cipher)
        self._needs_fit = self._projection is None
        self._fits_by_id: dict[str, ImageFit] = {}

        if self._projection:
            encoder = self._projection.load_encoder(context.options.encoder)
        else:
            encoder = load_encoder(context.options.encoder or DEFAULT_ENCODER)
        self.payload_factory = RawFeatureFactory(
            secret=context.secret, encoder=encoder, zones=settings.zones, uses_gpu=has_gpu()
        )
        discard_unusable_features(context, self.payload_factory.id_prefix)

    def check_plan(self) -> None:
        if not self._needs_fit:
            return
        strata = self._context.candidates.list_strata()
        is_labeled = any(stratum.labels is not None and stratum.split == TRAINING for stratum in strata)
        if not is_labeled:
            raise PPEError(
                f"{self._context.options.source} has no labeled training images to fit a projection on. Add --like "
                "with a trained model.pt or with its training export, or give labels."
            )
        if self._context.is_volume:
            check_image_count(self._context.files.count_training_slices())
        else:
            check_image_count(self._context.candidates.count_by_split()[TRAINING])

    def check_before_encryption(self, encryptor: Encryptor) -> None:
        if self._needs_fit:
            with self._context.roll_back_changes():
                plan_images(self._context)
                self.check_plan()

    def finish_encryption(self, spec: CipherSpec) -> CipherSpec:
        if self._projection is None:
            self._projection = self._fit_projection(spec)
        self._fits_by_id = project_staged_features(self._context, self._projection, self.payload_factory.id_prefix)
        self._context.record.cipher = describe_projection_like(self._projection, spec)
        return self._context.record.cipher

    def prepare_publishing(self) -> None:
        assert self._projection is not None
        if self._needs_fit:
            path = save_projection(self._context.secret, self._projection)
            self._context.notes.append(
                f"The new projection is in {path}. Keep that file secret, and back it up with the key: without it, "
                "no model of this export can classify new images."
            )
        report_image_fits(self._context, self._fits_by_id, self._projection.component_count)

    def _fit_projection(self, spec: CipherSpec) -> Projection:
        context = self._context
        with context.roll_back_changes():
            select_images(context, spec)
            try:
                self.check_plan()
            except PPEError:  # too many images were excluded; leave no unfinished export behind
                context.directory.delete_staged_images()
                raise
            sample = islice(context.candidates.list_images(TRAINING), MAX_FIT_IMAGE_COUNT)  # ids are pseudorandom
            records = [context.frames.get_ciphertext(image.id) for image in sample]
        fit = partial(
            _fit_on_staged_features, context.directory, self.payload_factory, spec, context.options.public_data
        )
        if self.payload_factory.uses_gpu:
            return fit(records)
        # A worker has the encoder loaded already, which would take this process seconds.
        ((_, result),) = context.pool.map(fit, [records], 1, "fitting the projection")
        if isinstance(result, PPEError):
            raise result
        return result


def _fit_on_staged_features(
    directory: ExportDirectory,
    factory: RawFeatureFactory,
    spec: CipherSpec,
    is_public: bool,
    records: list[CiphertextRecord],
) -> Projection:
    """Each volume contributes up to the same number of slices, so that a long one does not dominate."""
    max_row_count = math.ceil(MAX_FIT_IMAGE_COUNT / len(records))
    rows_by_sample = [sample.select_rows(max_row_count) for sample in read_staged_features(directory, records)]
    return fit_projection(
        np.concatenate(rows_by_sample),
        secret=factory.secret,
        encoder=factory.encoder,
        channels=spec.channels,
        size=spec.size,
        zones=spec.zones,
        is_public=is_public,
        is_volume=spec.is_volume,
        groups=np.arange(len(records)).repeat([len(rows) for rows in rows_by_sample]),
    )
