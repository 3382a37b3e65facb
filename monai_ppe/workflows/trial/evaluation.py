"""Measure one row of a trial: train its classifier, and attack what the server would receive."""

from dataclasses import replace

import numpy as np

from monai_ppe.audit.attacks.learned_reconstruction import TRAINING_STEPS
from monai_ppe.audit.equivalent_resolution import create_thumbnails
from monai_ppe.audit.representation_leakage import measure_leakage
from monai_ppe.audit.sample import infer_traits
from monai_ppe.core.approved_settings import DEFAULT_SCHEME, FEATURES_SCHEME
from monai_ppe.core.cipher_spec import CipherSpec, KeyScope
from monai_ppe.core.errors import PPEError
from monai_ppe.core.metrics import compute_metrics
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.cipher.schemes import SCHEMES
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.feature_cipher import describe_projection
from monai_ppe.owner.features.projection import fit_projection
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION
from monai_ppe.workflows.trial import training
from monai_ppe.workflows.trial.dataset import TrialDataset
from monai_ppe.workflows.trial.jigsaw_attack import measure_jigsaw_attack
from monai_ppe.workflows.trial.references import predict_from_thumbnails
from monai_ppe.workflows.trial.result import AucEstimate, RowKind, Setting, SkippedRow, TrialRow

MAX_CNN_INPUT_SIZE = 128  # px; at full size one CNN would take longer than all other rows together

_MAX_TARGET_COUNT = 100  # validation images or slices to reconstruct
_MAX_KNOWN_COUNT = 2000  # training images that the attacker learns from
_MAX_IMAGES_SHOWN = 4
_MAX_ZONES_WITHOUT_NETWORK = 2
_ATTACK_STEPS_PER_IMAGE = 4  # more steps would overfit a small training set


def evaluate_tiles(dataset: TrialDataset, secret: Secret, zones: int) -> TrialRow:
    """Measure `tiles` with `zones` zones per axis."""
    cipher = Cipher(secret, zones=zones)
    spec = cipher.describe(dataset.channels, dataset.size, PREPROCESSING_VERSION)
    ciphertext = cipher.scramble(dataset.images)
    probabilities = training.predict_by_zonenet(dataset, ciphertext, spec)
    setting = Setting(kind=RowKind.PRIVATE, scheme=DEFAULT_SCHEME, zones=zones)
    return _build_row(setting, dataset, probabilities, ciphertext, spec)


def evaluate_features(
    dataset: TrialDataset, secret: Secret, zones: int, encoder: Encoder, raw_features: np.ndarray
) -> TrialRow | SkippedRow:
    """Measure `features` under a projection that is never saved. `raw_features` are those of 2 zones."""
    if zones == 1:
        raw_features = encoder.remove_grid(raw_features, dataset.channels, dataset.size)
    training_features, _ = dataset.split_slices(raw_features)
    training_slice_counts, _ = dataset.split_samples(dataset.slice_counts)
    try:
        projection = fit_projection(
            training_features,
            secret=secret,
            encoder=encoder,
            channels=dataset.channels,
            size=dataset.size,
            zones=zones,
            is_volume=dataset.is_volume,
            groups=np.arange(dataset.training_count).repeat(training_slice_counts) if dataset.is_volume else None,
        )
    except PPEError as error:
        return skip_features(zones, str(error))
    spec = describe_projection(projection, PREPROCESSING_VERSION)
    ciphertext = projection.project(raw_features).pixels
    probabilities = training.predict_by_feature_head(dataset, ciphertext, spec)
    kind = RowKind.PRIVATE if dataset.describe_samples(spec).is_vetted else RowKind.PUBLIC_ONLY
    return _build_row(Setting(kind=kind, scheme=FEATURES_SCHEME, zones=zones), dataset, probabilities, ciphertext, spec)


def skip_features(zones: int, reason: str) -> SkippedRow:
    """Return the row of `features` with `zones` zones, marked as not run for `reason`."""
    return SkippedRow(Setting(kind=RowKind.PRIVATE, scheme=FEATURES_SCHEME, zones=zones), reason)


def evaluate_thumbnails(dataset: TrialDataset, thumbnail_size: int, encoder: Encoder | None) -> TrialRow:
    """Measure plaintext that is downsampled to `thumbnail_size` px."""
    thumbnails = create_thumbnails(dataset.images, thumbnail_size)
    probabilities = predict_from_thumbnails(dataset, thumbnails, encoder)
    setting = Setting(kind=RowKind.THUMBNAIL, thumbnail_size=thumbnail_size)
    return _build_row(setting, dataset, probabilities, thumbnails, spec=None)


def evaluate_public_scheme(dataset: TrialDataset, cipher: Cipher, *, pretrained: bool) -> TrialRow | SkippedRow:
    """Measure a scheme that is not approved for private data, with the bundle that suits it."""
    SCHEMES[cipher.scheme.name] = cipher.scheme  # a worker lacks a scheme that the caller registered
    setting = Setting(kind=RowKind.PUBLIC_ONLY, scheme=cipher.scheme.name)
    spec = cipher.describe(dataset.channels, dataset.size, PREPROCESSING_VERSION)
    ciphertext = cipher.scramble(dataset.images)
    try:
        if spec.key_scope is KeyScope.IMAGE:  # no CNN can learn a permutation that differs between images
            probabilities = training.predict_by_zonenet(dataset, ciphertext, spec)
        else:
            probabilities = predict_at_reduced_size(dataset, cipher, pretrained=pretrained)
    except PPEError as error:
        return SkippedRow(setting, str(error))
    row = _build_row(setting, dataset, probabilities, ciphertext, spec)
    if spec.key_scope is not KeyScope.IMAGE:  # known plaintext has recovered the key
        return row
    _, validation_images = dataset.split_slices(dataset.images)
    _, validation_ciphertext = dataset.split_slices(ciphertext)
    quality = measure_jigsaw_attack(validation_images, validation_ciphertext, infer_traits(cipher, spec))
    if quality is None or quality.thumbnail_size <= row.equivalent_resolution:
        return row
    return replace(row, equivalent_resolution=quality.thumbnail_size, psnr=quality.psnr, attack="jigsaw")


def predict_at_reduced_size(dataset: TrialDataset, cipher: Cipher, *, pretrained: bool) -> np.ndarray:
    """Downsample and encrypt the images, train a CNN on them, and return its validation probabilities."""
    block_count = max(1, MAX_CNN_INPUT_SIZE // cipher.block_size)
    size = min(dataset.size, block_count * cipher.block_size)
    spec = cipher.describe(dataset.channels, size, PREPROCESSING_VERSION)
    ciphertext = cipher.scramble(create_thumbnails(dataset.images, size))
    bundle_name = "convmixer" if infer_traits(cipher, spec).shuffles_inside else "efficientnet"
    return training.predict_by_cnn(dataset, ciphertext, spec, bundle_name, pretrained=pretrained)


def estimate_auc(probabilities: np.ndarray, dataset: TrialDataset) -> AucEstimate:
    """Score the `probabilities` of the validation samples. The interval resamples their patients."""
    metrics = compute_metrics(
        dataset.validation_labels.numpy(),
        probabilities,
        dataset.classes,
        multi_label=dataset.multi_label,
        patients=dataset.validation_groups,
    )
    return AucEstimate(metrics["auc"], *metrics["intervals"]["auc"])


def _build_row(
    setting: Setting,
    dataset: TrialDataset,
    probabilities: np.ndarray,
    representations: np.ndarray,
    spec: CipherSpec | None,
) -> TrialRow:
    """The attacker is given the owner's own training images, which no public set would match as well."""
    rng = np.random.default_rng(0)
    training_indices, validation_indices = dataset.split_slices(np.arange(len(dataset.images)))
    target_indices = rng.permutation(validation_indices)[:_MAX_TARGET_COUNT]
    # The attacker tunes itself on consecutive rows. If they shared volumes with the others, it would memorize slices.
    known_indices = np.sort(rng.permutation(training_indices)[:_MAX_KNOWN_COUNT])
    indices = np.concatenate([target_indices, known_indices])
    # The attacker's network gains 2 dB over its kernel regression on a fine grid of zones, and about 0.2 dB elsewhere.
    has_zone_grid = (setting.zones or 1) > _MAX_ZONES_WITHOUT_NETWORK
    step_count = min(TRAINING_STEPS, _ATTACK_STEPS_PER_IMAGE * len(known_indices)) if has_zone_grid else 0
    leakage = measure_leakage(
        dataset.images[indices], representations[indices], spec, target_count=len(target_indices), step_count=step_count
    )
    # The reconstruction of a broken cipher, or of a large thumbnail, is close to plaintext, which is never written.
    shown_count = _MAX_IMAGES_SHOWN if setting.kind is RowKind.PRIVATE else 0
    return TrialRow(
        setting=setting,
        score=estimate_auc(probabilities, dataset),
        equivalent_resolution=leakage.quality.thumbnail_size,
        psnr=leakage.quality.psnr,
        attack=leakage.method,
        reconstructions=leakage.reconstructions[:shown_count].copy(),
    )
