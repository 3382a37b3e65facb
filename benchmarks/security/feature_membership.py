"""Attacks without the projection: finding known images in an export, and pairing its rows with other exports."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from benchmarks.security.feature_sets import FeatureSet
from monai_ppe import Cipher
from monai_ppe.audit.attacks.distance_matching import match_pairwise_distances
from monai_ppe.audit.attacks.kernel_ridge import predict_by_kernel_ridge
from monai_ppe.audit.attacks.point_cloud import normalize_rows
from monai_ppe.audit.attacks.rotation_recovery import align_moments, refine_by_procrustes
from monai_ppe.audit.features.known_projection import to_vectors
from monai_ppe.audit.features.unknown_projection import LabeledVectors, MembershipAttack
from monai_ppe.core.cipher_spec import clear_masked_bits
from monai_ppe.owner.features.histograms import compute_histograms
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION

QUERY_COUNT = 100
_TRAINING_FRACTION = 0.8
_PAIRING_ITERATIONS = 5
_LABEL_PENALTY = 10  # exceeds any difference between cosines, so that only rows with equal labels are paired


@dataclass
class MembershipExperiment:
    """An export of `export_count` images with no zones, and up to `public_count` images of other patients."""

    feature_set: FeatureSet
    export_count: int
    public_count: int

    def __post_init__(self) -> None:
        feature_set = self.feature_set
        rng = np.random.default_rng(0)
        export_rows, other_rows = np.split(feature_set.order, [self.export_count])
        patients = feature_set.columns["patient"]
        self.export_rows = rng.permutation(export_rows)
        self.public_rows = other_rows[patients[other_rows] != patients[export_rows[-1]]][: self.public_count]
        projection = feature_set.fit_projection(export_rows[: int(_TRAINING_FRACTION * len(export_rows))], zones=1)
        raw_features = feature_set.get_raw_features(self.export_rows, zones=1)
        self.attack = MembershipAttack(
            raw_features[:QUERY_COUNT],
            LabeledVectors(
                feature_set.get_raw_features(self.public_rows, zones=1), feature_set.labels[self.public_rows]
            ),
            LabeledVectors(to_vectors(projection.project(raw_features).pixels), feature_set.labels[self.export_rows]),
            projection,
        )

    def pair_increments(self, increment_size: int) -> float:
        """Return the fraction of known images that are paired, if runs add them `increment_size` at a time."""
        queries, _, export = self.attack.build_clouds()
        increments = np.arange(QUERY_COUNT // increment_size * increment_size).reshape(-1, increment_size)
        matches = [match_pairwise_distances(queries.select_rows(rows), export.select_rows(rows)) for rows in increments]
        return float(np.mean(np.array(matches) == np.arange(increment_size)))

    def pair_with_tiles(self) -> float:
        """Return the fraction of rows that are paired with the same image in a `tiles` export with no zones."""
        _, public, export = self.attack.build_clouds()
        predictions = predict_by_kernel_ridge(
            self._describe_tiles(self.public_rows), public.leading_directions, self._describe_tiles(self.export_rows)
        )
        sources, targets = normalize_rows(predictions), normalize_rows(export.leading_directions)
        label_costs = _LABEL_PENALTY * cdist(export.labels, export.labels, "cityblock")
        rotation = refine_by_procrustes(public, export, align_moments(public, export))
        for _ in range(_PAIRING_ITERATIONS):
            _, paired_rows = linear_sum_assignment(label_costs - sources @ rotation @ targets.T)
            rotation, _ = orthogonal_procrustes(sources, targets[paired_rows])
        return float(np.mean(paired_rows == np.arange(len(export))))

    def _describe_tiles(self, rows: np.ndarray) -> np.ndarray:
        """Return the encoder's histograms of each image's `tiles` ciphertext, which no key changes."""
        cipher = Cipher(self.feature_set.workspace.get_key())
        spec = cipher.describe(self.feature_set.channels, self.feature_set.size, PREPROCESSING_VERSION)
        histograms = []
        for row in rows:
            ciphertext = clear_masked_bits(cipher.scramble(self.feature_set.images[[row]]), spec.visible_bits)
            histograms.append(compute_histograms(torch.tensor(ciphertext).float()))
        return torch.cat(histograms).numpy()
