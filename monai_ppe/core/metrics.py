"""Single-label and multi-label classification metrics, with bootstrap intervals.

The metrics equal scikit-learn's, which tests verify. They are computed here because importing that library
would double the time that `link` takes, and because a thousand resamples can share one sort.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

RESAMPLE_COUNT = 1000
_METRICS = ("auc", "sensitivity", "specificity", "accuracy")
_CALIBRATION_BINS = 10
_MAX_ROC_POINTS = 200


def compute_metrics(
    truth: np.ndarray,
    probability: np.ndarray,
    classes: Sequence[str],
    *,
    multi_label: bool = False,
    patients: Sequence[str] | None = None,
    positive: str | None = None,
    predicted: np.ndarray | None = None,
) -> dict[str, Any]:
    """Score (images, classes) probabilities against 0/1 truth. An undefined metric is None.

    Args:
        patients: the patient of each image. The 95% intervals then resample patients rather than images.
        positive: the positive class of the summary's AUC, sensitivity and specificity. If None, they are one-vs-rest
            macro averages; with two classes, sensitivity and specificity are then undefined.
        predicted: an (images, classes) mask of the predicted classes, if they do not follow from the probabilities.
    """
    classes = list(classes)
    truth = truth.astype(bool)
    summary_columns = list(range(len(classes))) if positive is None else [classes.index(positive)]
    if predicted is None:
        predicted = predict_classes(probability, multi_label)
    table = _MetricTable(truth, probability, predicted, multi_label, summary_columns)
    estimates = table.compute_weighted(np.ones(len(truth)))
    unit_of_image = np.arange(len(truth)) if patients is None else compute_dense_rank(np.array(patients))
    resampled_metrics = _compute_bootstrap_metrics(table, unit_of_image)
    support = table.count_support(unit_of_image)

    per_class = {}
    for column, name in enumerate(classes):
        metrics = _add_intervals(estimates[:, column], resampled_metrics[:, :, column], support[:, column])
        per_class[name] = metrics | {"images": int(truth[:, column].sum())}

    curves = {}
    for column in summary_columns:
        if per_class[classes[column]]["auc"] is not None:
            curves[classes[column]] = _compute_roc(table.ranks[column], truth[:, column])

    return _add_intervals(estimates[:, -1], resampled_metrics[:, :, -1], support[:, -1]) | {
        "images": len(truth),
        "intervals_by": "image" if patients is None else "patient",
        "classes": classes,
        "positive_class": positive,
        "per_class": per_class,
        "confusion": None if multi_label else (truth.T.astype(int) @ table.predicted).tolist(),
        "roc": curves,
        "calibration": _compute_calibration(truth[:, summary_columns].ravel(), probability[:, summary_columns].ravel()),
    }


def predict_classes(probability: np.ndarray, multi_label: bool) -> np.ndarray:
    """Return a mask of the predicted classes: the most probable, or with `multi_label` all of at least 0.5."""
    if multi_label:
        return probability >= 0.5
    return np.eye(probability.shape[1], dtype=bool)[probability.argmax(1)]


def compare_with_truth(predicted: np.ndarray, truth: np.ndarray, multi_label: bool) -> np.ndarray:
    return (predicted == truth).mean(1) if multi_label else (predicted & truth).any(1)


class _MetricTable:
    """Computes all metrics for any weighting of the images, such as a bootstrap resample."""

    def __init__(
        self,
        truth: np.ndarray,
        probability: np.ndarray,
        predicted: np.ndarray,
        multi_label: bool,
        summary_columns: list[int],
    ) -> None:
        self.truth = truth
        self.predicted = predicted
        self.correct = compare_with_truth(predicted, truth, multi_label)
        self.ranks = [compute_dense_rank(scores) for scores in probability.T]
        self.summary_columns = summary_columns
        self.is_pair_without_positive = not multi_label and truth.shape[1] == len(summary_columns) == 2

    @np.errstate(invalid="ignore")
    def compute_weighted(self, weight: np.ndarray) -> np.ndarray:
        """Rows are `_METRICS`; columns are the classes, then the summary. An undefined metric is NaN."""
        truth = self.truth
        auc = [compute_auc(rank, is_positive, weight) for rank, is_positive in zip(self.ranks, truth.T)]
        sensitivity = weight @ (truth & self.predicted) / (weight @ truth)
        specificity = weight @ (~truth & ~self.predicted) / (weight @ ~truth)
        accuracy = weight @ (truth == self.predicted) / weight.sum()
        by_class = np.array([auc, sensitivity, specificity, accuracy])

        selected = by_class[:, self.summary_columns]
        summary = np.nansum(selected, 1) / np.isfinite(selected).sum(1)
        summary[_METRICS.index("accuracy")] = weight @ self.correct / weight.sum()
        if self.is_pair_without_positive:
            summary[_METRICS.index("sensitivity")] = np.nan
            summary[_METRICS.index("specificity")] = np.nan
        return np.column_stack([by_class, summary])

    def count_support(self, unit_of_image: np.ndarray) -> np.ndarray:
        """Count the images, or patients, on which each metric of `compute_weighted` is based."""
        positives = np.array([len(set(unit_of_image[is_positive])) for is_positive in self.truth.T])
        negatives = np.array([len(set(unit_of_image[~is_positive])) for is_positive in self.truth.T])
        unit_counts = np.full_like(positives, len(set(unit_of_image)))
        by_class = np.array([np.minimum(positives, negatives), positives, negatives, unit_counts])
        return np.column_stack([by_class, by_class[:, self.summary_columns].min(1)])


def _compute_bootstrap_metrics(table: _MetricTable, unit_of_image: np.ndarray) -> np.ndarray:
    """Return the metric table of each resample of the images, or of the patients."""
    unit_count = int(unit_of_image.max()) + 1
    rng = np.random.default_rng(0)
    resampled_metrics = []
    for _ in range(RESAMPLE_COUNT):
        draw_counts = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)
        resampled_metrics.append(table.compute_weighted(draw_counts[unit_of_image].astype(float)))
    return np.stack(resampled_metrics)


def _add_intervals(estimates: np.ndarray, resampled_metrics: np.ndarray, support: np.ndarray) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    intervals = {}
    for name, value, resampled, unit_count in zip(_METRICS, estimates, resampled_metrics.T, support):
        metrics[name] = None if np.isnan(value) else float(value)
        intervals[name] = np.nanpercentile(resampled, [2.5, 97.5]).tolist() if np.isfinite(resampled).any() else None
        if value in (0, 1):
            intervals[name] = _compute_boundary_interval(float(value), int(unit_count))
    return metrics | {"intervals": intervals}


def _compute_boundary_interval(value: float, unit_count: int) -> list[float]:
    """Resampling a perfect score gives only perfect scores, so take the exact binomial bound (Clopper and Pearson)."""
    bound = 0.025 ** (1 / max(1, unit_count))
    return [bound, 1.0] if value == 1 else [0.0, 1 - bound]


def _compute_calibration(is_positive: np.ndarray, probability: np.ndarray) -> dict[str, Any]:
    """For each non-empty probability bin, return the mean probability and the fraction of positives."""
    bins = np.minimum(probability * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    sizes = np.bincount(bins)
    is_occupied = sizes > 0
    predicted = np.bincount(bins, probability)[is_occupied] / sizes[is_occupied]
    observed = np.bincount(bins, is_positive)[is_occupied] / sizes[is_occupied]
    return {
        "expected_error": float(np.average(np.abs(predicted - observed), weights=sizes[is_occupied])),
        "brier": float(np.square(probability - is_positive).mean()),
        "predicted": predicted.tolist(),
        "observed": observed.tolist(),
    }


def compute_dense_rank(values: np.ndarray) -> np.ndarray:
    """0 for the smallest value, 1 for the next, and so on. Equal values share a rank."""
    return np.unique(values, return_inverse=True)[1]


def compute_auc(rank: np.ndarray, is_positive: np.ndarray, weight: np.ndarray) -> float:
    positives = np.bincount(rank, weight * is_positive)
    negatives = np.bincount(rank, weight * ~is_positive)
    negatives_below = negatives.cumsum() - negatives / 2  # a tie counts half
    return positives @ negatives_below / (positives.sum() * negatives.sum())


def _compute_roc(rank: np.ndarray, is_positive: np.ndarray) -> dict[str, list[float]]:
    curve = {}
    for name, is_counted in (("false_positive_rate", ~is_positive), ("true_positive_rate", is_positive)):
        at_or_above = np.bincount(rank, is_counted)[::-1].cumsum()
        rates = np.append(0, at_or_above) / is_counted.sum()
        indices = np.unique(np.linspace(0, len(rates) - 1, _MAX_ROC_POINTS).astype(int))
        curve[name] = rates[indices].round(4).tolist()
    return curve
