"""The classifiers that a trial compares the schemes with: of histograms, of thumbnails and of plaintext."""

from collections.abc import Sequence
from itertools import batched

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from monai_ppe.audit.attacks.training import train_network
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.server.models.networks.slice_attention import SliceAttention
from monai_ppe.server.models.networks.zonenet.ensemble_members import FlipMember, MILMember, ZoneMember
from monai_ppe.server.runtime import get_device
from monai_ppe.server.training.baseline import (
    compute_baseline_logits,
    compute_histograms,
    compute_volume_histograms,
    fit_baseline,
)
from monai_ppe.server.training.calibration import fit_ensemble_weights
from monai_ppe.server.training.loss import BalancedLoss
from monai_ppe.workflows.trial.dataset import TrialDataset
from monai_ppe.workflows.trial.encoding import EncodedImages

_CHUNK_SIZE = 64
_THUMBNAIL_INPUT_SIZE = 16  # px; smaller thumbnails are upsampled to this
_THUMBNAIL_NETWORK_WIDTH = 16
_MAP_NETWORK_WIDTH = 32
_RIDGE_PENALTIES = (0.1, 1.0)
_MAX_EPOCHS = 20
_MAX_STEP_COUNT = 400
_BATCH_SIZE = 32
_VOLUME_BATCH_SIZE = 8
_LEARNING_RATE = 4e-3
_LABEL_SMOOTHING = 0.05


class _SampleNetwork(nn.Module):
    """Classifies samples of shape (slices, C, H, W). A volume's slice logits are pooled as on the server."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, slice_network: nn.Module, training_slices: torch.Tensor, dataset: TrialDataset) -> None:
        super().__init__()
        self.slice_network = slice_network
        self.attention = SliceAttention(len(dataset.classes)) if dataset.is_volume else None
        drawn_slices = training_slices[torch.randperm(len(training_slices))[: 2 * _CHUNK_SIZE]].float()
        deviation, mean = torch.std_mean(drawn_slices, (0, 2, 3), keepdim=True)
        self.register_buffer("mean", mean)
        self.register_buffer("deviation", deviation + 1e-3)

    def forward(self, samples: Sequence[torch.Tensor]) -> torch.Tensor:
        logits = self.slice_network((torch.cat(list(samples)).float() - self.mean) / self.deviation)
        if self.attention is None:
            return logits
        logits_by_volume = logits.split([len(slices) for slices in samples])
        mask = pad_sequence([rows.new_ones(len(rows), dtype=torch.bool) for rows in logits_by_volume], batch_first=True)
        return self.attention(pad_sequence(logits_by_volume, batch_first=True).transpose(1, 2), mask[:, None])


def predict_from_histograms(dataset: TrialDataset, visible_bits: int) -> np.ndarray:
    """Fit the bundles' histogram baseline on the `visible_bits`, and return its validation probabilities."""
    images = torch.from_numpy(dataset.images)
    if dataset.is_volume:
        volumes = (slices.movedim(0, -1) for slices in dataset.group_slices(images))
        histograms = torch.stack([compute_volume_histograms(volume, visible_bits) for volume in volumes])
    else:
        histograms = torch.cat([compute_histograms(chunk, visible_bits) for chunk in images.split(_CHUNK_SIZE)])
    training, validation = dataset.split_samples(histograms)
    baseline = fit_baseline(
        training, dataset.training_labels, validation, dataset.validation_labels, dataset.multi_label
    )
    return _compute_probabilities(compute_baseline_logits(baseline, validation), dataset)


def predict_from_thumbnails(dataset: TrialDataset, thumbnails: np.ndarray, encoder: Encoder | None) -> np.ndarray:
    """Fit an ensemble on NCHW uint8 `thumbnails`, and return its validation probabilities.

    The members are a small CNN, and kernel ridge regressions on the pixels and on the features of `encoder`. Any one
    alone understates what a thumbnail allows.
    """
    pixels = F.interpolate(torch.from_numpy(thumbnails).float(), _THUMBNAIL_INPUT_SIZE, mode="bicubic").clamp(0, 255)
    network = FlipMember(len(dataset.classes), pixels.shape[1], _THUMBNAIL_INPUT_SIZE, _THUMBNAIL_NETWORK_WIDTH)
    logits = [_predict_by_network(network, pixels, dataset)]
    logits += _predict_by_kernel_ridge(pixels.flatten(1).numpy(), dataset)
    if encoder:
        logits += _predict_by_kernel_ridge(encoder.encode(pixels.round().byte().numpy()), dataset)
    return _combine_logits(logits, dataset)


def predict_from_encoded_plaintext(dataset: TrialDataset, encoded: EncodedImages) -> np.ndarray:
    """Fit an ensemble on the frozen encoder's outputs, and return its validation probabilities.

    Two members read the feature maps, so they see positions and small findings that `features` pools away.
    """
    feature_maps = torch.from_numpy(encoded.feature_maps)
    _, channel_count, map_size, _ = feature_maps.shape
    arguments = len(dataset.classes), channel_count, map_size, _MAP_NETWORK_WIDTH
    networks = ZoneMember(*arguments), MILMember(*arguments)
    logits = [_predict_by_network(network, feature_maps, dataset) for network in networks]
    logits += _predict_by_kernel_ridge(encoded.raw_features, dataset)
    return _combine_logits(logits, dataset)


def _predict_by_network(slice_network: nn.Module, inputs: torch.Tensor, dataset: TrialDataset) -> torch.Tensor:
    """Train on the NCHW `inputs`, which has a row for each image or slice, and return the validation logits."""
    device = get_device()
    network = _SampleNetwork(slice_network, inputs[: dataset.training_slice_count], dataset).to(device)
    training, validation = dataset.split_samples(dataset.group_slices(inputs.to(device)))
    labels = dataset.training_labels.to(device)
    loss = BalancedLoss(labels, dataset.multi_label, _LABEL_SMOOTHING)
    batch_size = _VOLUME_BATCH_SIZE if dataset.is_volume else _BATCH_SIZE

    def compute_loss() -> torch.Tensor:
        batch_indices = torch.randint(len(training), (batch_size,)).tolist()
        return loss(network([training[index] for index in batch_indices]), labels[batch_indices])

    step_count = min(_MAX_STEP_COUNT, _MAX_EPOCHS * len(training) // batch_size)
    train_network(network, compute_loss, step_count, _LEARNING_RATE, "training a reference")
    return torch.cat([network(batch) for batch in batched(validation, batch_size, strict=False)]).cpu()


def _predict_by_kernel_ridge(vectors: np.ndarray, dataset: TrialDataset) -> list[torch.Tensor]:
    """Return, for each penalty, the validation scores of a Gaussian kernel regression, scaled like logits."""
    if dataset.is_volume:  # in the maximum over the slices, a small lesion is not diluted
        volumes = dataset.group_slices(torch.from_numpy(vectors))
        vectors = torch.stack([torch.cat([slices.mean(0), slices.amax(0)]) for slices in volumes]).numpy()
    training_vectors, _ = dataset.split_samples(vectors)
    deviation = training_vectors.std(0)
    # The added constant bounds the scale of a feature that is almost constant.
    standardized = (vectors - training_vectors.mean(0)) / (deviation + deviation.mean() / 10 + 1e-9)
    products = standardized @ standardized.T
    squared_norms = products.diagonal().copy()  # a strided view would slow the sum below
    distances = (squared_norms[:, None] + squared_norms - 2 * products)[:, : len(training_vectors)]
    training_kernel, validation_kernel = dataset.split_samples(np.exp(-distances / (distances.mean() + 1e-9)))
    targets = (dataset.training_labels - dataset.training_labels.mean(0)).numpy()
    logits = []
    for penalty in _RIDGE_PENALTIES:
        model = KernelRidge(alpha=penalty, kernel="precomputed").fit(training_kernel, targets)
        scores = model.predict(validation_kernel)
        logits.append(torch.from_numpy(scores / (scores.std(0) + 1e-9)).float())
    return logits


def _combine_logits(member_logits: list[torch.Tensor], dataset: TrialDataset) -> np.ndarray:
    """Weight the members on validation, as ZoneNet does."""
    logits = torch.stack(member_logits)
    weights = torch.empty(len(logits), len(dataset.classes))
    loss = BalancedLoss(dataset.training_labels, dataset.multi_label)
    fit_ensemble_weights(weights, logits, dataset.validation_labels, loss)
    return _compute_probabilities((logits * weights[:, None]).sum(0), dataset)


def _compute_probabilities(logits: torch.Tensor, dataset: TrialDataset) -> np.ndarray:
    return (logits.double().sigmoid() if dataset.multi_label else logits.double().softmax(1)).numpy()
