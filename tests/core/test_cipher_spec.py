import json
from dataclasses import replace

import pytest

from monai_ppe import CipherSpec, PPEError
from monai_ppe.core.cipher_spec import KeyScope, find_spec_mismatch

TILES = CipherSpec(
    scheme="tiles",
    block_size=2,
    zones=7,
    visible_bits=3,
    key_scope=KeyScope.IMAGE,
    size=224,
    channels=3,
    preprocessing_version=2,
)
SHARED = replace(TILES, scheme="etc", block_size=8, zones=1, visible_bits=8, key_scope=KeyScope.SHARED)
FEATURES = CipherSpec.for_features(
    size=224, channels=3, preprocessing_version=3, zones=2, projection="0123456789abcdef", component_count=49
)


@pytest.mark.parametrize("spec", [TILES, FEATURES])
def test_spec_round_trips_through_json(spec):
    assert CipherSpec.from_json(spec.to_json()) == spec


def test_serialized_spec_has_projection_fields_only_under_features():
    assert FEATURES.to_dict().keys() - TILES.to_dict().keys() == {"projection", "component_count"}


def test_ciphertext_shape_is_square_of_components_under_features():
    assert (TILES.ciphertext_shape, FEATURES.ciphertext_shape) == ((3, 224, 224), (1, 7, 7))


def test_features_are_approved_up_to_measured_component_count():
    assert replace(FEATURES, component_count=28**2).is_vetted
    assert not replace(FEATURES, component_count=29**2).is_vetted
    assert replace(FEATURES, channels=1, component_count=8**2).is_vetted
    assert not replace(FEATURES, channels=1, component_count=9**2).is_vetted


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"zones": 4},
        {"visible_bits": 4},
        {"key_scope": "image"},
        {"component_count": 50},
        {"component_count": None},
        {"projection": None},
        {"projection": "../0123456789abcdef"},
        {"scheme": "tiles"},
    ],
)
def test_features_spec_rejects_invalid_fields(invalid_fields):
    with pytest.raises(PPEError):
        CipherSpec.from_dict(FEATURES.to_dict() | invalid_fields)


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"zones": 5},
        {"zones": "7"},
        {"size": True},
        {"channels": 2},
        {"visible_bits": 9},
        {"key_scope": []},
        {"scheme": "etc"},
    ],
)
def test_spec_rejects_invalid_fields(invalid_fields):
    with pytest.raises(PPEError):
        CipherSpec.from_json(json.dumps(TILES.to_dict() | invalid_fields))


@pytest.mark.parametrize(
    "change", [{"block_size": 4}, {"visible_bits": 8}, {"channels": 1}, {"preprocessing_version": 1}]
)
def test_convertible_spec_mismatches_only_in_strict_mode(change):
    actual = replace(TILES, **change)
    assert find_spec_mismatch(TILES, actual) is None
    assert find_spec_mismatch(TILES, actual, strict=True).startswith(*change)


@pytest.mark.parametrize(
    ("expected", "change"),
    [
        (TILES, {"zones": 4}),
        (TILES, {"block_size": 1}),
        (TILES, {"visible_bits": 2}),
        (TILES, {"size": 112}),
        (replace(TILES, channels=1), {"channels": 3}),
        (SHARED, {"channels": 1}),
        (SHARED, {"block_size": 16}),
        (SHARED, {"scheme": "le"}),
        (FEATURES, {"projection": "f" * 16}),
        (FEATURES, {"channels": 1}),
    ],
)
def test_mismatch_names_incompatible_field(expected, change):
    assert find_spec_mismatch(expected, replace(expected, **change)).startswith(*change)


@pytest.mark.parametrize("change", [{"block_size": 4}, {"zones": 14}, {"size": 56}, {"visible_bits": 8}])
def test_unmeasured_settings_are_not_approved(change):
    assert TILES.is_vetted
    assert not replace(TILES, **change).is_vetted
    assert not SHARED.is_vetted
    assert TILES.unvetted_reason is None and "etc" in SHARED.unvetted_reason
