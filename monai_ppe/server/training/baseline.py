"""The histogram baseline: a small model on 64 bins a channel. A network that learns structure beats it."""

import math
import warnings
from typing import NamedTuple

import torch
from sklearn.neural_network import MLPClassifier
from torch.nn import functional as F

from monai_ppe.core.cipher_spec import BYTE_BITS
from monai_ppe.server.data.dataset import ImageDataset
from monai_ppe.server.data.padding import compute_slice_mask
from monai_ppe.server.models.schema import MAX_HISTOGRAM_BITS
from monai_ppe.server.training.calibration import fit_calibration
from monai_ppe.server.training.loss import BalancedLoss

Baseline = dict[str, torch.Tensor]


class _Candidate(NamedTuple):
    hidden_units: int
    weight_decay: float


_CANDIDATES = (
    _Candidate(0, 0.001),
    _Candidate(0, 0.1),
    _Candidate(256, 0.0003),
    _Candidate(256, 0.003),
    _Candidate(256, 0.03),
)
_SLICE_CHUNK_SIZE = 16
_BATCH_SIZE = 256
_MAX_STEPS = 1500
_MAX_EPOCHS = 100
_MIN_LEARNING_RATE = 0.003
_ABSENT_CLASS_LOGIT = -10.0


def compute_histograms(images: torch.Tensor, visible_bits: int) -> torch.Tensor:
    """Compute the baseline's features.

    Args:
        images: (N, C, H, W) uint8.
        visible_bits: the cipher's visible bits.

    Returns:
        (N, C * bins) on the CPU: the square root of each bin's fraction, which stabilizes its variance.
    """
    bin_bits = min(MAX_HISTOGRAM_BITS, visible_bits)
    bins = (images.flatten(2) >> (BYTE_BITS - bin_bits)).long()
    counts = torch.zeros(*bins.shape[:2], 2**bin_bits, device=images.device)
    counts.scatter_add_(2, bins, counts.new_ones(()).expand(bins.shape))
    return (counts.flatten(1) / bins.shape[2]).sqrt().cpu()


def compute_volume_histograms(volume: torch.Tensor, visible_bits: int) -> torch.Tensor:
    """Compute the baseline's features for a volume.

    Args:
        volume: (C, H, W, D) uint8. Black slices are padding, and are left out.
        visible_bits: the cipher's visible bits.

    Returns:
        (2 * C * bins,): the histogram of the whole volume, and each bin's maximum over the slices, in which a small
        lesion is not diluted.
    """
    mask = compute_slice_mask(volume[None], 2 ** (BYTE_BITS - visible_bits))[0].cpu()
    chunks = volume.movedim(-1, 0).split(_SLICE_CHUNK_SIZE)
    by_slice = torch.cat([compute_histograms(chunk, visible_bits) for chunk in chunks])[mask]
    return torch.cat([by_slice.square().mean(0).sqrt(), by_slice.amax(0)])


def compute_dataset_histograms(dataset: ImageDataset) -> torch.Tensor:
    """Return the baseline's features for every image or volume in `dataset`, in order."""
    cipher = dataset.spec.cipher
    batches = dataset.iter_pixel_batches()
    if cipher.is_volume:
        return torch.stack([compute_volume_histograms(volume, cipher.visible_bits) for (volume,) in batches])
    return torch.cat([compute_histograms(images, cipher.visible_bits) for images in batches])


def fit_baseline(
    features: torch.Tensor,
    labels: torch.Tensor,
    validation_features: torch.Tensor,
    validation_labels: torch.Tensor,
    multi_label: bool,
) -> Baseline:
    """Fit several linear models and MLPs with one hidden layer, and select the best on validation.

    Args:
        features: the training histograms.
        labels: (N, classes), with a 0 or 1 for each class.
        validation_features: the validation histograms.
        validation_labels: their labels.
        multi_label: whether an image can have several classes.

    Returns:
        The selected model's calibrated weights.
    """
    loss = BalancedLoss(labels, multi_label)
    fitted = [_fit_candidate(candidate, features, labels, loss) for candidate in _CANDIDATES]
    calibrations = [
        fit_calibration(compute_baseline_logits(baseline, validation_features), validation_labels, loss)
        for baseline in fitted
    ]
    best, calibration = min(zip(fitted, calibrations), key=lambda pair: pair[1].loss)
    best["out.weight"] = best["out.weight"] / calibration.temperature
    best["out.bias"] = best["out.bias"] / calibration.temperature + calibration.offsets
    return best


def compute_baseline_logits(baseline: Baseline, features: torch.Tensor) -> torch.Tensor:
    """Return the (N, classes) logits of the fitted `baseline` for the histograms in `features`."""
    values = (features - baseline["mean"]) / baseline["deviation"]
    if "hidden.weight" in baseline:
        values = F.linear(values, baseline["hidden.weight"], baseline["hidden.bias"]).relu()
    return F.linear(values, baseline["out.weight"], baseline["out.bias"])


def _fit_candidate(candidate: _Candidate, features: torch.Tensor, labels: torch.Tensor, loss: BalancedLoss) -> Baseline:
    baseline = {"mean": features.mean(0), "deviation": features.std(0) + 1e-3}
    inputs = ((features - baseline["mean"]) / baseline["deviation"]).numpy()
    batch_size = min(_BATCH_SIZE, len(inputs))
    epoch_length = math.ceil(len(inputs) / batch_size)
    epochs = min(_MAX_EPOCHS, math.ceil(_MAX_STEPS / epoch_length))
    model = MLPClassifier(
        hidden_layer_sizes=(candidate.hidden_units,) if candidate.hidden_units else (),
        alpha=candidate.weight_decay * batch_size,
        batch_size=batch_size,
        learning_rate_init=max(_MIN_LEARNING_RATE, 1 / (epochs * epoch_length)),  # fewer steps need a higher rate
        max_iter=epochs,
        random_state=0,
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # the convergence warning
        if loss.multi_label:
            model.fit(inputs, labels.numpy())
        else:
            model.fit(inputs, labels.argmax(1).numpy(), sample_weight=(labels @ loss.weight).numpy())

    weights = [torch.tensor(matrix.T).float() for matrix in model.coefs_]
    biases = [torch.tensor(vector).float() for vector in model.intercepts_]
    if candidate.hidden_units:
        baseline |= {"hidden.weight": weights[0], "hidden.bias": biases[0]}
    if loss.multi_label:  # scikit-learn cannot weight each finding, so the bias is corrected afterwards
        return baseline | {"out.weight": weights[-1], "out.bias": biases[-1] + loss.weight.log()}

    # scikit-learn has an output for each class that is present, but only one output for two classes.
    present_classes = torch.tensor(model.classes_)
    output_classes = present_classes[-len(biases[-1]) :]
    out_weight = torch.zeros(labels.shape[1], weights[-1].shape[1])
    out_weight[output_classes] = weights[-1]
    out_bias = torch.full((labels.shape[1],), _ABSENT_CLASS_LOGIT).index_fill(0, present_classes, 0)
    out_bias[output_classes] = biases[-1]
    return baseline | {"out.weight": out_weight, "out.bias": out_bias}
