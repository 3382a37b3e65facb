"""The learned reconstruction attack: a model, trained on public images, maps what the server sees to an image."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from monai_ppe.audit.attacks.kernel_ridge import predict_by_kernel_ridge
from monai_ppe.audit.attacks.training import to_uint8_images, to_unit_tensor, train_network
from monai_ppe.core.blocks import to_blocks
from monai_ppe.core.cipher_spec import CipherSpec, clear_masked_bits

TRAINING_STEPS = 1200
_MAX_EXAMPLE_COUNT = 2000  # reached by augmenting the public images
_BATCH_SIZE = 32
_WIDTH = 96
_OUTPUT_SIZE = 56  # approximate; no attack has reconstructed finer detail


class _Examples(NamedTuple):
    features: torch.Tensor
    targets: torch.Tensor


class _PointwiseConvolution(nn.Linear):
    """A 1 x 1 convolution. On a grid of a few zones, a matrix product is faster than `nn.Conv2d`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class _ReconstructionNetwork(nn.Module):
    """A CNN over the zone grid, with position embeddings and global context. Each zone outputs one patch."""

    def __init__(self, examples: _Examples, zones: int) -> None:
        super().__init__()
        _, channels, output_size, _ = examples.targets.shape
        width = _WIDTH if zones > 2 else 3 * _WIDTH
        self.patch_size = output_size // zones
        self.mean_features = examples.features.mean((0, 2, 3), keepdim=True)
        self.feature_std = examples.features.std((0, 2, 3), keepdim=True) + 1e-3
        self.mean_image = examples.targets.mean(0)
        self.embed = _PointwiseConvolution(examples.features.shape[1], width)
        self.position_embedding = nn.Parameter(0.1 * torch.randn(width, zones, zones))
        self.context = _PointwiseConvolution(width, width)
        self.layers = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding="same") if zones > 1 else _PointwiseConvolution(width, width)
            for _ in range(3)
        )
        self.head = _PointwiseConvolution(width, channels * self.patch_size**2)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        state = self.embed((features - self.mean_features) / self.feature_std) + self.position_embedding
        state = state + self.context(F.gelu(state).mean((2, 3), keepdim=True))
        for layer in self.layers:
            state = state + layer(F.gelu(state))
        return self.mean_image + F.pixel_shuffle(self.head(state), self.patch_size) / 8


def reconstruct_images(
    ciphertext: np.ndarray,
    public_images: np.ndarray,
    spec: CipherSpec,
    *,
    step_count: int = TRAINING_STEPS,
    seed: int = 0,
) -> np.ndarray:
    """Reconstruct each NCHW uint8 ciphertext without a key, after training on `public_images`.

    The features are invariant to tile order, so the public images need no encryption.
    """
    rng = np.random.default_rng(seed)
    examples = _build_examples(public_images, spec, rng)
    features = torch.stack([compute_zone_features(image, spec) for image in ciphertext])
    return _upsample_images(_predict_by_network(features, examples, step_count, rng, seed), ciphertext.shape[-1])


def reconstruct_from_tiles(
    ciphertext: np.ndarray, public_images: np.ndarray, spec: CipherSpec, *, step_count: int = TRAINING_STEPS
) -> dict[str, np.ndarray]:
    """Return each model's NCHW uint8 reconstructions from the ciphertext's tile bags, keyed by the model's name."""
    examples = _build_examples(public_images, spec, np.random.default_rng(0))
    features = torch.stack([compute_zone_features(image, spec) for image in ciphertext])
    return _predict_by_each_model(features, examples, ciphertext.shape[-1], step_count)


def reconstruct_from_vectors(
    vectors: np.ndarray, public_vectors: np.ndarray, public_images: np.ndarray, *, step_count: int = TRAINING_STEPS
) -> dict[str, np.ndarray]:
    """Return each model's NCHW uint8 reconstructions from `vectors`, keyed by the model's name.

    Args:
        vectors: one array for each target image, such as its features or its thumbnail. Each is flattened.
        public_vectors: the same representation of `public_images`.
    """
    image_size = public_images.shape[-1]
    output_size = min(image_size, _OUTPUT_SIZE)
    targets = torch.stack([F.adaptive_avg_pool2d(to_unit_tensor(image), output_size) for image in public_images])
    examples = _Examples(_to_single_zone(public_vectors), targets)
    return _predict_by_each_model(_to_single_zone(vectors), examples, image_size, step_count)


def _predict_by_each_model(
    features: torch.Tensor, examples: _Examples, image_size: int, step_count: int
) -> dict[str, np.ndarray]:
    """With a `step_count` of 0, the network is omitted."""
    feature_std = examples.features.std((0, 2, 3), keepdim=True, correction=0) + 1e-3
    inputs, queries = ((values / feature_std).flatten(1).numpy() for values in (examples.features, features))
    flat_predictions = predict_by_kernel_ridge(inputs, examples.targets.flatten(1).numpy(), queries)
    by_ridge = torch.from_numpy(flat_predictions).unflatten(1, examples.targets.shape[1:])
    predictions = {"kernel ridge": by_ridge}
    if step_count:
        by_network = _predict_by_network(features, examples, step_count, np.random.default_rng(0), seed=0)
        predictions |= {"network": by_network, "ensemble": (by_network + by_ridge) / 2}
    return {name: _upsample_images(images, image_size) for name, images in predictions.items()}


def _predict_by_network(
    features: torch.Tensor, examples: _Examples, step_count: int, rng: np.random.Generator, seed: int
) -> torch.Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _ReconstructionNetwork(examples, zones=features.shape[-1])

    def compute_loss() -> torch.Tensor:
        batch_indices = rng.integers(len(examples.features), size=_BATCH_SIZE)
        return 100 * F.mse_loss(network(examples.features[batch_indices]), examples.targets[batch_indices])

    train_network(network, compute_loss, step_count, 4e-3, "learning to redraw")
    return network(features)


def _upsample_images(images: torch.Tensor, size: int) -> np.ndarray:
    return to_uint8_images(F.interpolate(images, size, mode="bicubic"))


def _to_single_zone(vectors: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(vectors.reshape(len(vectors), -1, 1, 1).astype(np.float32))


def _build_examples(public_images: np.ndarray, spec: CipherSpec, rng: np.random.Generator) -> _Examples:
    output_size = min(public_images.shape[-1], max(1, round(_OUTPUT_SIZE / spec.zones)) * spec.zones)
    features = []
    targets = []
    for index in range(min(_MAX_EXAMPLE_COUNT, 50 * len(public_images))):
        image = public_images[index % len(public_images)]
        if index >= len(public_images):
            image = _augment_image(image, rng)
        features.append(compute_zone_features(image, spec))
        targets.append(F.adaptive_avg_pool2d(to_unit_tensor(image), output_size))
    return _Examples(torch.stack(features), torch.stack(targets))


def _augment_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random gamma and an integer shift, which preserves the tiles' texture."""
    size = image.shape[-1]
    max_shift = max(1, size // 16)
    top, left = rng.integers(2 * max_shift + 1, size=2)
    padded = np.pad(image, ((0, 0), (max_shift, max_shift), (max_shift, max_shift)), mode="reflect")
    shifted = padded[:, top : top + size, left : left + size]
    gamma_table = 255 * np.linspace(0, 1, 256) ** rng.uniform(0.85, 1.15)
    return cv2.LUT(shifted.reshape(-1, size), gamma_table.round().astype(np.uint8)).reshape(image.shape)


def compute_zone_features(image: np.ndarray, spec: CipherSpec) -> torch.Tensor:
    """Return (features, zones, zones): the mean value and contrast of each zone's tiles, by brightness quantile."""
    channels = len(image)
    block_size = spec.block_size
    tiles = to_blocks(clear_masked_bits(image, spec.visible_bits), block_size)
    by_pixel = tiles.reshape(*tiles.shape[:2], channels, -1).transpose(3, 2, 0, 1)
    values = torch.from_numpy(by_pixel.astype(np.float32, order="C"))  # (pixels of a tile, C, rows, columns)
    channel_means = values.mean(0)
    brightness = values.mean(1).unflatten(0, (block_size, block_size))
    half = block_size // 2
    vertical_contrast = (brightness[:half].sum((0, 1)) - brightness[block_size - half :].sum((0, 1))).abs()
    horizontal_contrast = (brightness[:, :half].sum((0, 1)) - brightness[:, block_size - half :].sum((0, 1))).abs()
    contrasts = torch.stack(
        [vertical_contrast.maximum(horizontal_contrast), vertical_contrast.minimum(horizontal_contrast)]
    )

    planes = torch.cat([channel_means, contrasts.log1p()])
    by_zone = to_blocks(planes, planes.shape[-1] // spec.zones).flatten(-2).flatten(0, 1)  # (zones, planes, tiles)
    # Ties are broken by contrast, or a plain image's tiles would keep their order and a ciphertext's would not.
    sort_key = by_zone[:, :channels].sum(1) + by_zone[:, -2] / 64 + by_zone[:, -1] / 1024
    order = torch.from_numpy(np.argsort(sort_key.numpy()))
    dark_to_bright = by_zone.gather(2, order[:, None].expand_as(by_zone))
    quantile_means = F.adaptive_avg_pool1d(dark_to_bright, 64 if spec.zones <= 2 else 16)
    return quantile_means.flatten(1).T.unflatten(1, (spec.zones, spec.zones))
