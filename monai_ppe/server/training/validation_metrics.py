"""Metrics that are computed after each epoch, without confidence intervals."""

import numpy as np

from monai_ppe.core.metrics import compare_with_truth, compute_auc, compute_dense_rank, predict_classes


def compute_correctness(truth: np.ndarray, probability: np.ndarray, multi_label: bool) -> np.ndarray:
    """Return whether each image's prediction is correct; with `multi_label`, the fraction of its labels that are."""
    return compare_with_truth(predict_classes(probability, multi_label), truth.astype(bool), multi_label)


def compute_mean_auc(truth: np.ndarray, probability: np.ndarray) -> float:
    """Return the mean AUC of the classes that have both positives and negatives, or 0.5 if none has."""
    equal_weights = np.ones(len(truth))
    areas = []
    for scores, is_positive in zip(probability.T, truth.T.astype(bool)):
        if is_positive.any() and not is_positive.all():
            areas.append(compute_auc(compute_dense_rank(scores), is_positive, equal_weights))
    return float(np.mean(areas or [0.5]))
