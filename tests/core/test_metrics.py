import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from monai_ppe.core.metrics import compute_metrics
from monai_ppe.server.training.validation_metrics import compute_mean_auc


@given(seed=st.integers(0, 99), classes=st.integers(2, 4))
def test_metrics_match_scikit_learn(seed, classes):
    labels = np.arange(40) % classes
    truth = np.eye(classes)[labels]
    tied_scores = np.random.default_rng(seed).integers(1, 8, (40, classes)) + 2 * truth
    probability = tied_scores / tied_scores.sum(1, keepdims=True)
    names = list("abcd")[:classes]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("monai_ppe.core.metrics.RESAMPLE_COUNT", 20)
        scores = compute_metrics(truth, probability, names, positive="a")
    predicted = probability.argmax(1)
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(labels == 0, probability[:, 0]))
    assert compute_mean_auc(truth, probability) == pytest.approx(metrics.roc_auc_score(truth, probability))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert scores["sensitivity"] == pytest.approx(metrics.recall_score(labels == 0, predicted == 0))
    assert scores["specificity"] == pytest.approx(metrics.recall_score(labels != 0, predicted != 0))
    assert scores["confusion"] == metrics.confusion_matrix(labels, predicted).tolist()
    assert scores["calibration"]["brier"] == pytest.approx(metrics.brier_score_loss(labels == 0, probability[:, 0]))


def test_sensitivity_is_undefined_without_positive_class():
    truth = np.eye(2)[[0, 0, 0, 0, 1, 1]]
    probability = np.eye(2)[[0, 1, 1, 1, 1, 1]]
    unknown = compute_metrics(truth, probability, ["covid", "normal"])
    assert unknown["positive_class"] is unknown["sensitivity"] is unknown["specificity"] is None
    assert unknown["per_class"]["covid"]["sensitivity"] == 0.25
    assert unknown["per_class"]["normal"]["sensitivity"] == 1
    known = compute_metrics(truth, probability, ["covid", "normal"], positive="covid")
    assert (known["sensitivity"], known["specificity"], known["auc"]) == (0.25, 1, unknown["auc"])


def test_intervals_by_patient_are_wider_when_images_repeat():
    truth = np.eye(2)[np.arange(20) % 2].repeat(9, 0)
    positive_probability = np.random.default_rng(0).random(20).repeat(9)
    probability = np.c_[1 - positive_probability, positive_probability]
    by_image = compute_metrics(truth, probability, "ab")["intervals"]["auc"]
    by_patient = compute_metrics(truth, probability, "ab", patients=np.arange(20).repeat(9))["intervals"]["auc"]
    assert 2.5 < np.ptp(by_patient) / np.ptp(by_image) < 3.6


def test_perfect_score_has_clopper_pearson_interval():
    truth = np.eye(2)[[0] * 12 + [1] * 12]
    patients = [str(index // 2) for index in range(24)]
    intervals = compute_metrics(truth, truth, ["clear", "opacity"], patients=patients, positive="opacity")["intervals"]
    assert intervals["sensitivity"] == pytest.approx([0.5407, 1], abs=1e-4)  # 6 of 6, as in the binomial tables
    assert intervals["accuracy"] == pytest.approx([0.7354, 1], abs=1e-4)
