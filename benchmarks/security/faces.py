"""Attacks that draw a face from a volume's ciphertext, and how much of the face's relief each explains."""

from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d

from benchmarks.common.workspace import Workspace
from benchmarks.security.heads import SIZE, Head, deform_head, segment_head
from monai_ppe import Cipher
from monai_ppe.audit.attacks.kernel_ridge import predict_by_kernel_ridge
from monai_ppe.audit.attacks.learned_reconstruction import compute_zone_features
from monai_ppe.audit.equivalent_resolution import create_thumbnails
from monai_ppe.audit.volume_outline import compute_depth_map, render_depth_map
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import load_encoder
from monai_ppe.owner.features.projection import fit_projection
from monai_ppe.owner.images.preprocessing import PREPROCESSING_VERSION

TRAINING_COUNT = 32
TEST_COUNT = 6
_SLICE_SPACING = 3  # mm, approximate
_FACE_WIDTH = 100  # mm
_FACE_HEIGHT = 80  # mm, from the lowest slice
_RELIEF_SCALE = 10  # mm; coarser shape is the head's size and build
_MAX_DEPTH = SIZE // 2  # px


def compute_front_depth(masks: np.ndarray) -> np.ndarray:
    return compute_depth_map(masks).clip(max=_MAX_DEPTH)


def extract_relief(depth_map: np.ndarray, slice_spacing: float, pixel_spacing: float) -> np.ndarray:
    """Return the face's part of a high-pass filtered depth map, in mm."""
    relief = depth_map - gaussian_filter(depth_map, (_RELIEF_SCALE / slice_spacing, _RELIEF_SCALE / pixel_spacing))
    margin = round((SIZE - _FACE_WIDTH / pixel_spacing) / 2)
    return pixel_spacing * relief[-round(_FACE_HEIGHT / slice_spacing) :, margin:-margin]


def correlate_arrays(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


class Population:
    """Deformed copies of one head, whose faces differ. The attacker trains on some, and attacks the others."""

    def __init__(self, workspace: Workspace, head: Head) -> None:
        self._workspace = workspace
        self._head = head
        self._encoder = load_encoder()
        slice_step = round(_SLICE_SPACING / head.slice_spacing)
        self.slice_spacing = slice_step * head.slice_spacing
        face_slice_count = round(_FACE_HEIGHT / self.slice_spacing)
        face = replace(head, slices=head.slices[: face_slice_count * slice_step])
        volumes = [deform_head(face, seed, slice_step) for seed in range(TRAINING_COUNT + TEST_COUNT)]
        self.slices = np.concatenate(volumes)
        self.depth_maps = np.stack([compute_front_depth(segment_head(volume)) for volume in volumes])
        self.mean_depth_map = self.depth_maps[:TRAINING_COUNT].mean(0)
        self.training_row_count = TRAINING_COUNT * face_slice_count

    def describe_tiles(self, zones: int) -> np.ndarray:
        cipher = Cipher(self._workspace.get_key(), zones=zones)
        spec = cipher.describe(1, SIZE, PREPROCESSING_VERSION)
        features = np.stack([compute_zone_features(image, spec).numpy() for image in cipher.scramble(self.slices)])
        return features / (features.std((0, 2, 3), keepdims=True) + 1e-3)

    def describe_thumbnails(self, size: int) -> np.ndarray:
        return create_thumbnails(self.slices, size)

    def encrypt_features(self, zones: int) -> np.ndarray:
        path = self._workspace.directory / f"population-features-{zones}.npy"
        if not path.exists():
            np.save(path, self._encoder.encode(self.slices, zones))
        raw_features = np.load(path)
        projection = fit_projection(
            raw_features[: self.training_row_count],
            secret=Secret.load(self._workspace.get_key()),
            encoder=self._encoder,
            channels=1,
            size=SIZE,
            zones=zones,
            is_volume=True,
        )
        return projection.project(raw_features).pixels

    def predict_faces(self, representations: np.ndarray) -> np.ndarray:
        """Return the test heads' depth maps. Each slice's row is predicted, and then averaged with its neighbors'."""
        inputs, queries = np.split(
            representations.reshape(len(representations), -1).astype(np.float32), [self.training_row_count]
        )
        residuals = (self.depth_maps[:TRAINING_COUNT] - self.mean_depth_map)[:, ::-1].reshape(len(inputs), -1)
        predictions = predict_by_kernel_ridge(inputs, residuals, queries).reshape(TEST_COUNT, -1, SIZE)
        return self.mean_depth_map + gaussian_filter1d(predictions, 1, axis=1)[:, ::-1]

    def render_face(self, depth_map: np.ndarray) -> np.ndarray:
        height = round(len(depth_map) * self.slice_spacing / self._head.pixel_spacing)
        return render_depth_map(depth_map, _MAX_DEPTH, (height, SIZE))

    def score_faces(self, predictions: np.ndarray) -> float:
        """Return the fraction of the variance in relief between the test heads that `predictions` explain."""
        errors = [
            sum(
                np.square(extract_relief(difference, self.slice_spacing, self._head.pixel_spacing)).sum()
                for difference in self.depth_maps[TRAINING_COUNT:] - estimates
            )
            for estimates in (predictions, self.mean_depth_map)
        ]
        return float(1 - errors[0] / errors[1])
