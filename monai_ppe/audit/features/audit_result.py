"""Run both attackers on a `features` export, each beside its positive control."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

from monai_ppe.audit.attacks.feature_inversion import INVERSION_STEPS
from monai_ppe.audit.attacks.learned_reconstruction import TRAINING_STEPS
from monai_ppe.audit.equivalent_resolution import ReconstructionQuality, compute_equivalent_resolution
from monai_ppe.audit.features.known_projection import (
    GRADIENT_DESCENT,
    LEARNED,
    THUMBNAIL_LIMITS,
    attack_control,
    compute_mean_image,
    invert_ciphertext,
    to_vectors,
)
from monai_ppe.audit.features.name_guessing import guess_names
from monai_ppe.audit.features.sample import FeatureSample
from monai_ppe.audit.features.unknown_projection import LabeledVectors, MembershipAttack
from monai_ppe.audit.leaks import MIN_NAME_IMAGE_SIZE, NAMES, SAME_PATIENT, Leak, match_patients
from monai_ppe.audit.preconditions import record_skip, require_condition
from monai_ppe.audit.representation_leakage import measure_leakage
from monai_ppe.audit.scores import compute_detail, compute_detail_limit

_BASELINE_FACTOR = 2
_INVERTED_COUNT = 2
_THOROUGH_INVERTED_COUNT = 8
_THOROUGH_STEP_FACTOR = 3
_CONTROL_SIZE = 20  # px, at least twice each limit
_MAX_QUERY_COUNT = 100
_NAME_CANDIDATE_COUNT = 16
_NAME_BACKGROUND_COUNT = 4
_NAME_SIGNIFICANCE = 0.001
_MAX_LINKED_COUNT = 5000


class ControlledLeak(NamedTuple):
    result: Leak
    control: Leak


class ReconstructionResult(NamedTuple):
    reconstructions: np.ndarray  # of the sample's first originals
    quality: ReconstructionQuality
    details: list[float]
    has_recovered_detail: bool
    control: ReconstructionQuality


@dataclass
class FeatureAuditResult:
    """Runs the attacks on construction. Each dictionary is keyed by attack name."""

    sample: FeatureSample
    thorough: bool

    def __post_init__(self) -> None:
        self.skip_reasons: dict[str, str] = {}
        self.names: ControlledLeak | None = None
        self.same_patient: Leak | None = None
        self._target_count = len(self.sample.target_rows)
        self._images, self._ciphertext = self._collect_pairs()
        self.mean_image = compute_mean_image(self._images[self._target_count :])
        self.targets = self._images[: self._target_count]
        self.baseline = compute_equivalent_resolution(
            self.targets, np.broadcast_to(self.mean_image, self.targets.shape)
        )
        # Images that are all alike, such as registered ones, can reach the fixed limit with no ciphertext.
        self.thumbnail_limit = max(
            THUMBNAIL_LIMITS[self.sample.spec.zones], _BASELINE_FACTOR * self.baseline.thumbnail_size
        )

        self.reconstructions = self._reconstruct_images()
        self.membership = self._infer_membership()
        with record_skip(self.skip_reasons, NAMES):
            self.names = self._guess_names()
        with record_skip(self.skip_reasons, SAME_PATIENT):
            columns = to_vectors(self.sample.ciphertext), self.sample.patients, self.sample.sample_ids
            self.same_patient = match_patients(*(column[:_MAX_LINKED_COUNT] for column in columns))

    @property
    def training_count(self) -> int:
        return len(self._images) - self._target_count

    def list_successful_attacks(self) -> list[str]:
        """Gradient descent has too few images for a limit on their mean, so only its Detail counts."""
        names = [name for name, result in self.reconstructions.items() if result.has_recovered_detail]
        if LEARNED not in names and self.reconstructions[LEARNED].quality.thumbnail_size > self.thumbnail_limit:
            names.append(LEARNED)
        if self.names and self.sample.export.manifest.text_blanked and is_significant(self.names.result):
            names.append(NAMES)
        return names

    def _collect_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets followed by the attacker's training images, and their ciphertext."""
        sample = self.sample
        if sample.public_images is None:
            rows = np.concatenate([sample.target_rows, sample.training_rows])
            return sample.originals[rows], sample.ciphertext[rows]
        # These pairs exist only in memory: a file of them would give away the projection.
        return (
            np.concatenate([sample.originals[sample.target_rows], sample.public_images]),
            np.concatenate([sample.ciphertext[sample.target_rows], sample.cipher.scramble(sample.public_images)]),
        )

    def _reconstruct_images(self) -> dict[str, ReconstructionResult]:
        cipher = self.sample.cipher
        learned = measure_leakage(
            self._images, self._ciphertext, self.sample.spec, target_count=self._target_count, step_count=TRAINING_STEPS
        ).reconstructions
        inverted_count = min(_THOROUGH_INVERTED_COUNT if self.thorough else _INVERTED_COUNT, self._target_count)
        descended = invert_ciphertext(
            self._ciphertext[:inverted_count],
            learned[:inverted_count],
            self._images[self._target_count :],
            cipher.encoder,
            cipher.projection,
            INVERSION_STEPS * (_THOROUGH_STEP_FACTOR if self.thorough else 1),
        )
        controls = attack_control(self._images, inverted_count, min(_CONTROL_SIZE, self.sample.spec.size))

        results = {}
        for name, images in {LEARNED: learned, GRADIENT_DESCENT: descended}.items():
            originals = self._images[: len(images)]
            details = [compute_detail(*pair, self.mean_image) for pair in zip(originals, images)]
            results[name] = ReconstructionResult(
                reconstructions=images,
                quality=compute_equivalent_resolution(originals, images),
                details=details,
                has_recovered_detail=any(self._is_detail_recovered(*pair) for pair in zip(details, images)),
                control=compute_equivalent_resolution(originals[:inverted_count], controls[name]),
            )
        return results

    def _is_detail_recovered(self, detail: float, reconstruction: np.ndarray) -> bool:
        decoys = self._images[self._target_count :]
        return detail >= compute_detail_limit(detail, reconstruction, decoys, self.mean_image)

    def _infer_membership(self) -> dict[str, ControlledLeak]:
        """The attacker's public set is up to half of the rows, with their labels. Those leave the attacked export."""
        sample = self.sample
        original_count = len(sample.originals)
        query_count = min(_MAX_QUERY_COUNT, original_count // 4)
        public_count = min(original_count - query_count, len(sample.ciphertext) // 2)
        public_rows = np.s_[original_count - public_count : original_count]
        known_features, public_features = (
            sample.cipher.encoder.encode(images, sample.spec.zones)
            for images in (sample.originals[:query_count], sample.originals[public_rows])
        )
        public = LabeledVectors(public_features, sample.labels[public_rows])
        export = LabeledVectors(
            *(np.delete(values, public_rows, axis=0) for values in (to_vectors(sample.ciphertext), sample.labels))
        )
        attack = MembershipAttack(known_features, public, export, sample.cipher.projection)
        controls = attack.measure_methods(is_control=True)
        return {name: ControlledLeak(leak, controls[name]) for name, leak in attack.measure_methods().items()}

    def _guess_names(self) -> ControlledLeak:
        require_condition(self.sample.spec.size >= MIN_NAME_IMAGE_SIZE, "the images are too small to hold a name")
        targets, public_images = np.split(self._images, [self._target_count])
        leaks = {
            redact_text: guess_names(
                targets,
                public_images[:_NAME_BACKGROUND_COUNT],
                self._ciphertext[self._target_count :],
                self.sample.cipher,
                redact_text=redact_text,
                candidate_count=_NAME_CANDIDATE_COUNT,
            )
            for redact_text in {False, self.sample.export.manifest.text_blanked}
        }
        return ControlledLeak(leaks[self.sample.export.manifest.text_blanked], control=leaks[False])


def is_significant(leak: Leak) -> bool:
    """Return whether random guesses are unlikely to be as successful as `leak`."""
    return bool(binom.sf(leak.found - 1, leak.trials, leak.chance) < _NAME_SIGNIFICANCE)
