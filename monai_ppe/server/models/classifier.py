"""A network with its input normalization, calibration and data spec."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from monai_ppe.core.cipher_spec import CipherSpec, find_spec_mismatch
from monai_ppe.core.errors import PPEError
from monai_ppe.core.ood_detector import MahalanobisDetector
from monai_ppe.core.preprocessing_record import check_has_export_preprocessing
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.models.auto_settings import resolve_auto_settings
from monai_ppe.server.models.networks.interfaces import FeatureNetwork
from monai_ppe.server.models.networks.registry import (
    TILE_NETWORKS,
    build_network,
    check_scheme_supported,
    get_implied_settings,
    get_input_normalization,
)
from monai_ppe.server.models.networks.volume_network import VolumeNetwork
from monai_ppe.server.models.normalization import normalize_pixels
from monai_ppe.server.models.resource_limits import compute_max_batch_size
from monai_ppe.server.models.schema import validate_network_config


class Classifier(nn.Module):
    """Maps (N, C, H, W) ciphertext from 0 to 255, of any dtype, to calibrated logits.

    If `spec` describes volumes, the input is (N, C, H, W, D), and `network` classifies the slices of a `VolumeNetwork`.

    The state dict is self-contained: it has the weights, the calibration, and a `description` of the network and of
    `spec`, as JSON in a byte tensor.

    Args:
        network: a name in the network registry.
        spec: the input and classes.
        **settings: the arguments of that network's builder. `layout_size` and `permutation` may be `auto`.

    Raises:
        PPEError: the network cannot learn from this cipher, or exceeds the limits of a checkpoint.
    """

    mean: torch.Tensor
    deviation: torch.Tensor
    temperature: torch.Tensor
    offsets: torch.Tensor
    description: torch.Tensor

    def __init__(self, network: str, spec: DataSpec, **settings: Any) -> None:
        super().__init__()
        self.build_layers(network, spec, **settings)

    def build_layers(self, network: str, spec: DataSpec, **settings: Any) -> None:
        """Create the network and all buffers, replacing any that exist. The class documents the arguments."""
        settings = resolve_auto_settings(network, spec, settings)
        settings |= get_implied_settings(network, spec, settings)
        stored_settings = {name: value for name, value in settings.items() if name != "pretrained"}
        self.network_config = {"network": network, **stored_settings}
        check_scheme_supported(network, spec)
        try:
            validate_network_config(self.network_config, spec)
            self.max_batch_size = compute_max_batch_size(network, spec, stored_settings)
        except PPEError as error:
            raise PPEError(f"Cannot build the network: {str(error).rstrip('.')}.") from None
        self.body: Any = build_network(network, spec, settings)
        self.spec = spec
        self.has_feature_extractor = isinstance(self.body, FeatureNetwork)
        self.channels_last = network not in TILE_NETWORKS
        self.quantization_step = spec.cipher.quantization_step
        self.is_volume = spec.cipher.is_volume

        # Training sets these.
        self.baseline: dict[str, torch.Tensor] | None = None
        self.ood_detector: MahalanobisDetector | None = None
        self.seen_ids: frozenset[str] | None = None  # the training and validation images

        mean, deviation = get_input_normalization(network, self.body)
        self.register_buffer("mean", _scale_to_pixels(mean, spec.image_shape[0]))
        self.register_buffer("deviation", _scale_to_pixels(deviation, spec.image_shape[0]))
        self.register_buffer("temperature", torch.ones(()))
        self.register_buffer("offsets", torch.zeros(len(spec.classes)))
        description = json.dumps({"network": self.network_config, "data": spec.to_dict()}, sort_keys=True)
        self.register_buffer("description", torch.tensor(list(description.encode()), dtype=torch.uint8))
        if self.is_volume:
            normalization = self.mean, self.deviation, self.quantization_step, self.channels_last
            self.body = VolumeNetwork(self.body, len(spec.classes), *normalization, self.max_batch_size)

    def get_image_network(self) -> Any:
        """Return the network that `network` names: `body`, or for volumes the network that classifies a slice."""
        return self.body.slice_network if self.is_volume else self.body

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return (N, classes) calibrated logits for `images`. On a CPU, a large batch is evaluated in parts."""
        if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips only an `if` with this condition alone
            if not self.training and images.is_cpu and images.shape[0] > self.max_batch_size:
                return torch.cat([self.forward(part) for part in images.split(self.max_batch_size)])
        return self.body(self._normalize(images)) / self.temperature + self.offsets

    def extract_features(self, images: torch.Tensor) -> torch.Tensor:
        """Run the network's fixed feature extractor.

        Args:
            images: (N, C, H, W) or (N, C, H, W, D) ciphertext.

        Returns:
            The features, or `images` if the network has no fixed extractor.
        """
        if not self.has_feature_extractor:
            return images
        with torch.no_grad():
            return self.body.extract_features(self._normalize(images))

    def forward_head(self, features: torch.Tensor) -> torch.Tensor:
        """Run the trainable part of the network.

        Args:
            features: the result of `extract_features`.

        Returns:
            Uncalibrated logits.
        """
        if self.has_feature_extractor:
            return self.body.forward_head(features)
        return self.body(self._normalize(features))

    def compute_probabilities(self, logits: torch.Tensor) -> np.ndarray:
        """Convert logits to probabilities.

        Args:
            logits: (N, classes), on any device.

        Returns:
            Their sigmoid for a multi-label task, and otherwise their softmax, as float64.
        """
        logits = logits.detach().cpu().double()
        return (logits.sigmoid() if self.spec.multi_label else logits.softmax(1)).numpy()

    def classify(self, image: Any) -> dict[str, float]:
        """Classify one encrypted image or volume.

        Args:
            image: (C, H, W) or (C, H, W, D) uint8 ciphertext. `LoadEncrypted` and `PerceptualEncrypt` record their
                cipher in its metadata. A plain array has no such record, so only its shape and dtype are checked.

        Returns:
            The probability of each class, by name.

        Raises:
            PPEError: the cipher, shape or dtype of `image` does not match the model, its metadata records other
                preprocessing than `export`'s, or the output is not finite.
        """
        with torch.no_grad():
            logits = self.eval()(self._create_batch(image))
        if not logits.isfinite().all():
            raise PPEError("The model's logits for image are not finite; train the model again.")
        return dict(zip(self.spec.classes, self.compute_probabilities(logits)[0].tolist()))

    def compute_slice_weights(self, volume: Any) -> np.ndarray:
        """Find the slices that support each class.

        Args:
            volume: (C, H, W, D) uint8 ciphertext, as for `classify`.

        Returns:
            (D, classes): each slice's fraction of the evidence for the class. A black slice has none.

        Raises:
            PPEError: the model classifies 2-D images, or as in `classify`.
        """
        if not self.is_volume:
            raise PPEError(
                "The model classifies 2-D images, so it has no slice weights; train on an export of volumes."
            )
        with torch.no_grad():
            weights = self.eval().body.compute_slice_weights(self._create_batch(volume), self.spec.multi_label)
        if not weights.isfinite().all():
            raise PPEError("The model's slice weights for volume are not finite; train the model again.")
        return weights[0].cpu().numpy()

    def _create_batch(self, image: Any) -> torch.Tensor:
        """Check one image or volume against `spec`, and return it as a batch on the model's device."""
        recorded_cipher = getattr(image, "meta", {}).get("ppe_cipher")
        if recorded_cipher and (
            mismatch := find_spec_mismatch(self.spec.cipher, CipherSpec.from_json(recorded_cipher))
        ):
            raise PPEError(
                f"image was encrypted with {mismatch} as the model requires; "
                "give the transform the settings in model.spec.cipher."
            )
        check_has_export_preprocessing(image)
        pixels = torch.as_tensor(image).as_subclass(torch.Tensor).to(self.mean.device)
        channels, size, _ = self.spec.image_shape
        has_slice_shape = pixels.shape[:3] in ((1, size, size), (channels, size, size))
        has_depth = (pixels.ndim == 4 and pixels.numel() > 0) if self.is_volume else pixels.ndim == 3
        if not has_slice_shape or not has_depth or pixels.dtype != torch.uint8:
            expected = "volumes" if self.is_volume else "images"
            raise PPEError(
                f"The model reads uint8 {expected} of shape ({channels}, {size}, {size}{', D' * self.is_volume}), not "
                f"{pixels.dtype} of {tuple(pixels.shape)}; use LoadEncrypted with size={self.spec.size}."
            )
        return pixels.expand(1, channels, *pixels.shape[1:])

    def load_weights(self, weights: Mapping[str, torch.Tensor]) -> None:
        """Load the weights and calibration of an identical network, and keep this classifier's `description`.

        Args:
            weights: a state dict.

        Raises:
            PPEError: a tensor is missing or unexpected, or has another shape or kind of dtype.
        """
        expected = self.state_dict()
        actual = {**weights, "description": self.description}
        if unmatched := sorted(expected.keys() ^ actual.keys()):
            raise PPEError(f"tensor {unmatched[0]!r:.80} is in only one of the weights and the network")
        for name, tensor in expected.items():
            stored = actual[name]
            if stored.shape != tensor.shape or stored.is_floating_point() != tensor.is_floating_point():
                raise PPEError(
                    f"tensor {name} is {stored.dtype} of shape {tuple(stored.shape)}, "
                    f"expected {tensor.dtype} of shape {tuple(tensor.shape)}"
                )
        nn.Module.load_state_dict(self, actual)

    def _normalize(self, images: torch.Tensor) -> torch.Tensor:
        if self.is_volume:  # `VolumeNetwork` normalizes a chunk of slices at a time
            return images
        return normalize_pixels(images, self.mean, self.deviation, self.quantization_step, self.channels_last)


def _scale_to_pixels(fractions: tuple[float, ...], channels: int) -> torch.Tensor:
    """Return (C, 1, 1) values from 0 to 255. A gray image uses the mean of the three color channels."""
    values = 255 * torch.tensor(fractions).view(-1, 1, 1)
    return values if channels == 3 else values.mean(0, keepdim=True)
