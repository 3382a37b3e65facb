"""Membership inference by an attacker who has labeled public images, but not the projection."""

from typing import NamedTuple

import numpy as np
from scipy.stats import ortho_group

from monai_ppe.audit.attacks.membership_inference import locate_known_images
from monai_ppe.audit.attacks.point_cloud import PointCloud
from monai_ppe.audit.leaks import Leak
from monai_ppe.owner.features.projection import MAX_FIT_IMAGE_COUNT, Projection
from monai_ppe.owner.features.whitening import BAND_BOUNDARIES, fit_whitening

MIN_CONTROL_RATE = 0.5  # an attack that finds fewer images under the control proves little by failing


class LabeledVectors(NamedTuple):
    vectors: np.ndarray  # (N, D)
    labels: np.ndarray  # (N, classes)


class Clouds(NamedTuple):
    """The arguments of `locate_known_images`. Query i is the export's row i."""

    queries: PointCloud
    public: PointCloud
    export: PointCloud


class MembershipAttack:
    """Fits the attacker's own projection. The owner's is used only for its public settings, and to build the control.

    Args:
        known_features: the raw features of images that are the export's first rows.
        public: the raw features of other images.
        export: the ciphertext, in standard deviations.
        projection: the owner's projection.
    """

    def __init__(
        self, known_features: np.ndarray, public: LabeledVectors, export: LabeledVectors, projection: Projection
    ) -> None:
        self._public_labels = public.labels
        self._export = export
        self._projection = projection
        group_sizes = projection.encoder.get_group_sizes(projection.channels, projection.size, projection.zones)
        sample = np.random.default_rng(0).permutation(public.vectors[:MAX_FIT_IMAGE_COUNT])
        self._whitening = fit_whitening(sample, group_sizes, min(projection.component_count, len(sample) // 2))
        matrix = self._whitening.scale[:, None] * self._whitening.components
        self._scores = np.concatenate(
            [(raw - self._whitening.mean) @ matrix for raw in (known_features, public.vectors)]
        )

    def build_clouds(self, *, is_control: bool = False) -> Clouds:
        """With `is_control`, the export's principal components are rotated but not whitened."""
        if is_control:
            rotation = ortho_group.rvs(self._projection.component_count, random_state=0)
            export_vectors = self._export.vectors @ (np.linalg.inv(self._projection.mixing) @ rotation)
            own_vectors = self._scores
        else:
            export_vectors = self._export.vectors
            own_vectors = self._scores @ self._whitening.matrix

        common_count = min(own_vectors.shape[1], export_vectors.shape[1])
        boundaries = [boundary for boundary in BAND_BOUNDARIES if boundary < common_count]
        kept_count = None if boundaries else common_count  # the first bands must have equal sizes
        query_count = len(own_vectors) - len(self._public_labels)
        own_labels = np.pad(self._public_labels, ((query_count, 0), (0, 0)))
        own = PointCloud.from_vectors(own_vectors, own_labels, boundaries, kept_count)
        export = PointCloud.from_vectors(export_vectors, self._export.labels, boundaries, kept_count)
        return Clouds(own.select_rows(np.s_[:query_count]), own.select_rows(np.s_[query_count:]), export)

    def measure_methods(self, *, is_control: bool = False) -> dict[str, Leak]:
        """Return how many known images each method finds."""
        clouds = self.build_clouds(is_control=is_control)
        return {
            name: Leak(int((rows == np.arange(len(rows))).sum()), trials=len(rows), chance=1 / len(clouds.export))
            for name, rows in locate_known_images(*clouds).items()
        }
