"""Reconstructions by an attacker who knows the projection, and by one who has a thumbnail."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from benchmarks.security.feature_sets import FeatureSet
from benchmarks.security.perceptual import PerceptualMetric
from monai_ppe import Cipher
from monai_ppe.audit.attacks.kernel_ridge import predict_by_kernel_ridge
from monai_ppe.audit.attacks.learned_reconstruction import reconstruct_images
from monai_ppe.audit.equivalent_resolution import compute_equivalent_resolution, create_thumbnails
from monai_ppe.audit.features.known_projection import THUMBNAIL_LIMITS, invert_ciphertext
from monai_ppe.audit.representation_leakage import measure_leakage
from monai_ppe.core.approved_settings import MAX_COMPONENT_COUNT
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION

TARGET_COUNT = 32
_REFERENCE_COUNT = 32
_MAX_PUBLIC_COUNT = 6000
_TILE_STEPS = 300  # a quarter of the usual training, so that row is a lower bound

type Reconstructions = dict[str, np.ndarray]


class ReconstructionExperiment:
    """Attacks the same targets under each setting, and caches every reconstruction."""

    def __init__(self, feature_set: FeatureSet, inverted_count: int) -> None:
        self._set = feature_set
        self._inverted_count = inverted_count
        target_rows, other_rows = feature_set.split_targets(TARGET_COUNT)
        self._public_rows = other_rows[:_MAX_PUBLIC_COUNT]
        self._rows = np.concatenate([target_rows, self._public_rows])
        self._images = feature_set.images[self._rows]
        self._originals, self._public_images = np.split(self._images, [TARGET_COUNT])
        self._unrelated_images = np.random.default_rng(0).choice(
            self._public_images, 2 * _REFERENCE_COUNT, replace=False
        )
        self._metric = PerceptualMetric(self._unrelated_images[_REFERENCE_COUNT:])
        self._directory = feature_set.workspace.directory / "reconstructions" / feature_set.name
        self._directory.mkdir(parents=True, exist_ok=True)

    def measure_setting(self, zones: int, component_count: int, *, with_control: bool) -> list[list[object]]:
        """Return a table row for each attack, and save a contact sheet of the inverted images."""
        limit = THUMBNAIL_LIMITS[zones]
        name = f"zones-{zones}-components-{component_count}"
        baseline = self._load_or_compute(f"thumbnail-{limit}", lambda: self._attack_thumbnails(limit))["learned"]
        attacks = self._load_or_compute(name, lambda: self._attack_features(zones, component_count))
        if with_control:
            attacks |= self._load_or_compute(f"control-{limit}", lambda: self._sharpen_thumbnails(zones, baseline))
            attacks |= self._load_or_compute("tiles", self._attack_tiles)
        self._save_contact_sheet(name, [self._originals, baseline, *attacks.values()])

        baseline_scores = self._metric.score_images(self._originals, baseline)
        rows = []
        for attack, images in {"unrelated image": self._unrelated_images[:TARGET_COUNT], **attacks}.items():
            count = len(images)
            quality = compute_equivalent_resolution(self._originals[:count], images)
            scores = self._metric.score_images(self._originals[:count], images)
            cells = [
                self._set.name,
                zones,
                component_count,
                attack,
                count,
                f"{quality.psnr:.1f}",
                quality.thumbnail_size,
            ]
            cells += [_format_comparison(values, limits[:count]) for values, limits in zip(scores, baseline_scores)]
            print(cells, flush=True)
            rows.append(cells)
        return rows

    def _attack_thumbnails(self, size: int) -> Reconstructions:
        leakage = measure_leakage(self._images, create_thumbnails(self._images, size), target_count=TARGET_COUNT)
        return {"learned": leakage.reconstructions}

    def _attack_features(self, zones: int, component_count: int) -> Reconstructions:
        projection = self._set.fit_projection(self._public_rows, zones, component_count)
        ciphertext = projection.project(self._set.get_raw_features(self._rows, zones)).pixels
        spec = CipherSpec.for_features(
            size=self._set.size, channels=self._set.channels, preprocessing_version=PREPROCESSING_VERSION, zones=zones
        )
        learned = measure_leakage(self._images, ciphertext, spec, target_count=TARGET_COUNT).reconstructions
        inverted = np.s_[: self._inverted_count]
        descended = invert_ciphertext(
            ciphertext[inverted], learned[inverted], self._public_images, self._set.encoder, projection
        )
        return {"learned": learned, "gradient descent": descended}

    def _attack_tiles(self) -> Reconstructions:
        """Return the learned reconstructions under `tiles` with 7 zones, which is approved for private data."""
        cipher = Cipher(self._set.workspace.get_key(), zones=7)
        spec = cipher.describe(self._set.channels, self._set.size, PREPROCESSING_VERSION)
        ciphertext = cipher.scramble(self._originals)
        return {"tiles, 7 zones": reconstruct_images(ciphertext, self._public_images, spec, step_count=_TILE_STEPS)}

    def _sharpen_thumbnails(self, zones: int, baseline: np.ndarray) -> Reconstructions:
        """Run gradient descent with only a thumbnail of each target, toward the features that it predicts."""
        projection = self._set.fit_projection(self._public_rows, zones, MAX_COMPONENT_COUNT)
        ciphertext = projection.project(self._set.get_raw_features(self._public_rows, zones)).pixels
        thumbnails = create_thumbnails(self._images, THUMBNAIL_LIMITS[zones]).reshape(len(self._images), -1)
        targets, public_thumbnails = np.split(thumbnails.astype(np.float32), [TARGET_COUNT])
        inverted = np.s_[: self._inverted_count]
        levels = ciphertext.reshape(len(ciphertext), -1).astype(np.float32)
        predicted = predict_by_kernel_ridge(public_thumbnails, levels, targets[inverted])
        images = invert_ciphertext(predicted, baseline[inverted], self._public_images, self._set.encoder, projection)
        return {"thumbnail, gradient descent": images}

    def _load_or_compute(self, name: str, compute: Callable[[], Reconstructions]) -> Reconstructions:
        path = self._directory / f"{name}.npz"
        if not path.exists():
            np.savez(path, **compute())
        return dict(np.load(path))

    def _save_contact_sheet(self, name: str, rows: list[np.ndarray]) -> None:
        count = min(map(len, rows))
        sheet = np.concatenate([np.concatenate(row[:count], axis=2) for row in rows], axis=1)
        Image.fromarray(sheet.transpose(1, 2, 0).squeeze()).save(self._directory / f"{name}.png")


def _format_comparison(values: np.ndarray, baseline_values: np.ndarray) -> str:
    """Format both means, and the standard error of their paired difference."""
    standard_error = np.std(values - baseline_values, ddof=1) / len(values) ** 0.5
    return f"{values.mean():.3f} against {baseline_values.mean():.3f} ± {standard_error:.3f}"
