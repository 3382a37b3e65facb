import shutil
import stat

import numpy as np
import pytest
from encoder_helpers import make_random_images, write_tiny_encoder
from hypothesis import given
from hypothesis import strategies as st

from monai_ppe import generate_key
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import load_encoder
from monai_ppe.owner.features.projection import MIN_FIT_IMAGE_COUNT, fit_projection
from monai_ppe.owner.features.projection_file import load_projection, save_projection
from monai_ppe.owner.features.rotation import derive_rotation
from monai_ppe.owner.features.whitening import BAND_BOUNDARIES, fit_whitening


@pytest.fixture(scope="module")
def secret(tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "owner.key"
    generate_key(path)
    return Secret.load(path)


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return load_encoder(write_tiny_encoder(tmp_path_factory.mktemp("encoder")))


@pytest.fixture(scope="module")
def raw_features(encoder):
    return encoder.encode(make_random_images(MIN_FIT_IMAGE_COUNT))


@pytest.fixture(scope="module")
def fit(secret, encoder):
    return lambda features: fit_projection(features, secret=secret, encoder=encoder, channels=1, size=16, zones=1)


@pytest.fixture(scope="module")
def projection(fit, raw_features):
    return fit(raw_features)


def test_ciphertext_is_the_quantized_affine_map(projection, raw_features):
    pixels = projection.project(raw_features).pixels
    expected = 128 + 28 * (raw_features - projection.mean) @ projection.matrix
    assert pixels.dtype == np.uint8 and pixels.shape == (MIN_FIT_IMAGE_COUNT, 1, 7, 7)
    np.testing.assert_allclose(pixels.reshape(expected.shape), expected.clip(0, 255), atol=0.51)
    assert pixels.std() == pytest.approx(28, rel=0.02)


def test_each_fit_has_an_independent_rotation(fit, projection, raw_features):
    other = fit(raw_features)
    first, second = (fitted.project(raw_features).pixels.ravel() for fitted in (projection, other))
    assert other.fingerprint != projection.fingerprint
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.2


@given(st.integers(1, 20), st.text("0123456789abcdef", min_size=1))
def test_rotation_is_orthogonal_and_deterministic(secret, dimension, salt):
    rotation = derive_rotation(secret, salt, dimension)
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(dimension), atol=1e-10)
    np.testing.assert_array_equal(rotation, derive_rotation(secret, salt, dimension))


def test_rotation_depends_on_the_key_and_has_no_sign_bias(secret, key):
    rotation = derive_rotation(secret, "00", 200)
    assert not np.allclose(rotation, derive_rotation(Secret.load(key), "00", 200))
    assert abs(np.trace(rotation)) < 5.5  # standard normal under the Haar measure, and near -8 from plain QR


def test_training_covariance_has_one_eigenvalue_for_each_band():
    sample = (np.random.default_rng(0).normal(size=(600, 400)) / np.arange(1, 401)).astype(np.float32)
    whitening = fit_whitening(sample, [1, 1, 0, 398], 300)
    whitened = (sample - whitening.mean) * whitening.scale @ whitening.components @ whitening.matrix
    eigenvalues = np.linalg.eigvalsh(whitened.T @ whitened / len(sample))[::-1]
    bands = np.split(eigenvalues, BAND_BOUNDARIES)
    assert len(eigenvalues) == 289
    assert all(np.ptp(band) < 1e-3 * band.mean() for band in bands)
    assert bands[0][0] > 2 * bands[1][0] > 4 * bands[2][0]


def test_images_of_another_kind_are_misfits(projection, encoder):
    noise = np.random.default_rng(0).integers(0, 256, (8, 1, 16, 16), np.uint8)
    assert projection.project(encoder.encode(noise)).is_misfit.all()
    assert projection.project(encoder.encode(make_random_images(40, seed=1))).is_misfit.mean() < 0.25


def test_clipped_values_are_counted(projection, raw_features):
    result = projection.project(np.stack([projection.mean, 1e6 * raw_features[0]]))
    assert result.clip_counts.tolist() == [0, projection.component_count]


def test_too_few_distinct_images_are_rejected(fit, raw_features):
    with pytest.raises(PPEError, match=f"at least {MIN_FIT_IMAGE_COUNT} distinct.*there are 10;"):
        fit(np.tile(raw_features[:10], (30, 1)))


def test_invalid_features_are_rejected(projection, raw_features):
    with pytest.raises(PPEError, match="has shape"):
        projection.project(raw_features[:, 1:])
    with pytest.raises(PPEError, match="NaN"):
        projection.project(raw_features * np.nan)


def test_encoder_is_pinned_by_digest_and_not_by_path(projection, encoder, tmp_path):
    moved_file = shutil.copy(encoder.path, tmp_path / "weights.safetensors")
    assert projection.load_encoder(moved_file).digest == encoder.digest
    with pytest.raises(PPEError, match=f"was fitted with {encoder.name} of SHA-256 {encoder.digest}"):
        projection.load_encoder(write_tiny_encoder(tmp_path, seed=1))


def test_projection_file_is_private_and_round_trips(secret, projection, raw_features):
    path = save_projection(secret, projection)
    loaded = load_projection(secret, projection.fingerprint)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert repr(loaded) == f"Projection(fingerprint={projection.fingerprint})"
    np.testing.assert_array_equal(loaded.project(raw_features).pixels, projection.project(raw_features).pixels)


@pytest.mark.parametrize(
    ("alter", "message"),
    [
        (lambda content: b"", "is corrupt"),
        (lambda content: content[:-100], "is corrupt"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "is corrupt"),
        (lambda content: content.replace(b"false", b"true ", 1), "is corrupt"),
        (lambda content: content.replace(b'"format_version":"1"', b'"format_version":"9"'), "version 9.*upgrade"),
    ],
)
def test_altered_projection_file_is_rejected(secret, projection, alter, message):
    path = save_projection(secret, projection)
    path.write_bytes(alter(path.read_bytes()))
    with pytest.raises(PPEError, match=message):
        load_projection(secret, projection.fingerprint)


def test_projection_of_another_key_is_rejected(projection, key):
    other_secret = Secret.load(key)
    save_projection(other_secret, projection)
    with pytest.raises(PPEError, match="another key"):
        load_projection(other_secret, projection.fingerprint)


@pytest.mark.parametrize(("fingerprint", "message"), [("0" * 16, "is missing.*backup"), ("../key", "hexadecimal")])
def test_unknown_fingerprint_is_rejected(secret, fingerprint, message):
    with pytest.raises(PPEError, match=message):
        load_projection(secret, fingerprint)


@pytest.mark.parametrize(
    ("content_channels", "settings", "expected_count"),
    [
        (1, {"channels": 1}, 64),
        (1, {"channels": 3}, 64),
        (3, {"channels": 3, "is_volume": True}, 64),
        (3, {"channels": 3}, 81),
        (1, {"channels": 1, "is_public": True}, 81),
    ],
    ids=str,
)
def test_only_color_or_public_images_get_over_64_components(
    secret, encoder, content_channels, settings, expected_count
):
    images = make_random_images(2 * 81, content_channels).repeat(settings["channels"] // content_channels, axis=1)
    projection = fit_projection(encoder.encode(images), secret=secret, encoder=encoder, size=16, zones=1, **settings)
    assert projection.component_count == expected_count
