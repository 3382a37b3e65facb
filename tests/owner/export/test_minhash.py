"""MinHash features."""

import numpy as np
from helpers import (
    make_noise_image,
)
from hypothesis import given
from hypothesis import strategies as st

from monai_ppe.owner.export.minhash import compute_minhash_features
from monai_ppe.owner.index.image_hashes import unpack_features


@given(rotation_count=st.integers(0, 3), is_flipped=st.booleans(), seed=st.integers(0, 99))
def test_features_are_invariant_to_rotation_and_flip(rotation_count, is_flipped, seed):
    image = make_noise_image(seed, (1, 48, 48))
    transformed_image = np.rot90(image[..., ::-1] if is_flipped else image, rotation_count, (1, 2))
    assert len(unpack_features(compute_minhash_features(image))) == 36
    assert compute_minhash_features(transformed_image) == compute_minhash_features(image)
