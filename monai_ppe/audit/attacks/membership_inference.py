"""Find known images in a `features` export without its projection, by every method."""

import numpy as np

from monai_ppe.audit.attacks import rotation_recovery
from monai_ppe.audit.attacks.distance_matching import match_band_norms, match_pairwise_distances
from monai_ppe.audit.attacks.point_cloud import PointCloud

# The names are stored in report.json.
BAND_NORMS = "Band norms"
PAIRWISE_DISTANCES = "Pairwise distances"
MOMENTS = "Third moments"
PROCRUSTES = "Iterative Procrustes"
_ALIGNMENTS = {
    "Principal components": rotation_recovery.align_principal_components,
    "Independent components": rotation_recovery.align_independent_components,
    "Class means": rotation_recovery.align_class_means,
    "Clusters": rotation_recovery.align_clusters,
    MOMENTS: rotation_recovery.align_moments,
}


def locate_known_images(queries: PointCloud, public: PointCloud, export: PointCloud) -> dict[str, np.ndarray]:
    """Return, for each method, the index of the export's row that it takes for each query.

    Args:
        queries: known images, in the same coordinates as `public`. Their labels are not used.
        public: other images of the same kind, under the attacker's own projection.
        export: the export's rows.
    """
    rotations = {name: align(public, export) for name, align in _ALIGNMENTS.items()}
    rotations[PROCRUSTES] = rotation_recovery.refine_by_procrustes(public, export, rotations[MOMENTS])
    rows = {name: rotation_recovery.find_nearest_rows(queries, export, matrix) for name, matrix in rotations.items()}
    return rows | {
        BAND_NORMS: match_band_norms(queries, export),
        PAIRWISE_DISTANCES: match_pairwise_distances(queries, export),
    }
