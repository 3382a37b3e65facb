import pytest
from hypothesis import given
from hypothesis import strategies as st
from trial_helpers import make_estimate, make_row

from monai_ppe.workflows.trial.recommendation import recommend_setting
from monai_ppe.workflows.trial.result import AucEstimate, RowKind


def recommend(rows, plaintext=0.83, histogram=0.5):
    return recommend_setting(rows, make_estimate(plaintext), make_estimate(histogram))


@pytest.mark.parametrize(
    ("auc_by_zones", "plaintext", "expected"),
    [
        ({1: 0.70, 2: 0.71, 4: 0.77, 7: 0.78}, 0.83, 4),
        ({1: 0.995, 7: 0.999}, 1.0, 1),
        ({1: 0.98, 7: 0.999}, 1.0, 7),
        ({1: 0.80, 7: 0.75}, 0.80, 1),
        ({1: 0.60, 7: 0.70}, 0.95, None),
        ({1: 0.50, 7: 0.53}, 0.60, None),
        ({1: 0.50, 7: 0.53}, 0.51, None),
    ],
)
def test_smallest_zone_count_within_the_margin_is_recommended(auc_by_zones, plaintext, expected):
    rows = [make_row("tiles", zones, auc, 3 + 2 * zones) for zones, auc in auc_by_zones.items()]
    setting, verdict, _ = recommend(rows, plaintext)
    assert (setting and setting.zones) == expected
    assert verdict.startswith(f"Use --zones {expected}:" if expected else "Unsuitable")


@pytest.mark.parametrize(
    ("tiles_auc", "features_resolution", "expected"),
    [(0.78, 7, "features"), (0.78, 10, "tiles"), (0.78, 12, "tiles"), (0.70, 12, "features")],
)
def test_scheme_with_least_leakage_within_the_margin_is_recommended(tiles_auc, features_resolution, expected):
    rows = [make_row("features", 1, 0.79, features_resolution), make_row("tiles", 4, tiles_auc, 10)]
    assert recommend(rows).setting.scheme == expected


def test_noise_in_measured_leakage_does_not_add_zones():
    rows = [make_row("features", 2, 0.79, 6), make_row("features", 1, 0.79, 7)]
    assert recommend(rows).verdict.startswith("Use --scheme features --zones 1:")


@given(st.floats(0.5, 1), st.integers(1, 224), st.sampled_from([RowKind.PUBLIC_ONLY, RowKind.THUMBNAIL]))
def test_rows_that_are_not_private_never_change_the_verdict(auc, resolution, kind):
    private_rows = [make_row("tiles", 1, 0.70, 5), make_row("tiles", 7, 0.78, 17)]
    other_row = make_row("etc" if kind is RowKind.PUBLIC_ONLY else None, None, auc, resolution, kind)
    assert recommend([other_row, *private_rows]).verdict == recommend(private_rows).verdict


def test_gain_within_the_standard_error_does_not_add_zones():
    rows = [make_row("tiles", 1, AucEstimate(0.95, 0.82, 1), 5), make_row("tiles", 7, AucEstimate(0.99, 0.89, 1), 17)]
    setting, _, cautions = recommend(rows, plaintext=0.99)
    assert setting.zones == 1 and "wide" in cautions[0]


def test_strong_histogram_baseline_adds_a_caution():
    rows = [make_row("tiles", 1, 0.9, 5)]
    assert "histogram" in recommend(rows, plaintext=0.92, histogram=0.89).cautions[0]
    assert not recommend(rows, plaintext=0.92, histogram=0.7).cautions


@pytest.mark.parametrize(("auc", "resolution", "expected"), [(0.79, 11, True), (0.79, 20, False), (0.75, 11, False)])
def test_dominating_thumbnail_adds_a_caution(auc, resolution, expected):
    rows = [make_row("tiles", 7, 0.78, 17), make_row(None, None, auc, resolution, RowKind.THUMBNAIL)]
    assert any("thumbnail of 8 px" in caution for caution in recommend(rows).cautions) == expected


def test_reference_that_only_matches_the_histogram_does_not_make_a_task_unsuitable():
    rows = [make_row("tiles", 1, 0.77, 10)]
    assert recommend_setting(rows, make_estimate(0.95), make_estimate(0.95)).setting == rows[0].setting
    assert recommend_setting(rows, make_estimate(0.95), make_estimate(0.7)).setting is None
