"""Derive a uniformly random orthogonal matrix from the key."""

import numpy as np

from monai_ppe.owner.cipher.keys import Secret


def derive_rotation(secret: Secret, salt: str, dimension: int) -> np.ndarray:
    """Return a Haar-distributed orthogonal matrix of shape (`dimension`, `dimension`), drawn from a keystream."""
    from scipy.special import ndtri

    keystream = secret.compute_hash("projection rotation", salt.encode()).digest(4 * dimension**2)
    uniform = (np.frombuffer(keystream, "<u4") + 0.5) / 2**32
    orthogonal, triangular = np.linalg.qr(ndtri(uniform).reshape(dimension, dimension))
    return orthogonal * np.sign(np.diag(triangular))  # QR alone is biased by its sign convention
