"""Networks that are trained on public images to map ciphertext to plaintext."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from monai_ppe.audit.attacks.training import to_uint8_images, to_unit_tensor, train_network
from monai_ppe.core.blocks import to_blocks
from monai_ppe.core.progress import track_progress
from monai_ppe.server.models.networks.adaptnet import BlockSubnetworks

_BATCH_SIZE = 8
_CROP_SIZE = 32
_WIDTH = 32


class _Residual(nn.Module):
    def __init__(self, dilation: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=dilation, dilation=dilation), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 1)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.body(x)


def invert_by_pairs(
    targets: np.ndarray,
    public_images: np.ndarray,
    encrypt: Callable[[np.ndarray], np.ndarray],
    step_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """ITN (Ito et al., 2021): train on the attacker's own pairs. `encrypt` uses a new attacker key on each call."""
    channels = public_images.shape[1]
    network = nn.Sequential(
        nn.Conv2d(channels, _WIDTH, 1),
        nn.ReLU(),
        *(_Residual(dilation) for dilation in (1, 2, 4, 1)),
        nn.Conv2d(_WIDTH, channels, 1),
    )

    def compute_loss() -> torch.Tensor:
        plaintext = public_images[rng.integers(len(public_images), size=_BATCH_SIZE)]
        pairs = _sample_crops(np.concatenate([encrypt(plaintext), plaintext], 1), 1, rng)
        ciphertext, original = to_unit_tensor(pairs).chunk(2, dim=1)
        reconstruction = network(ciphertext * 4 - 2) + 0.5
        # The key may hide the polarity. A loss that required one polarity would converge to constant gray.
        return (
            torch.stack([(reconstruction - variant).abs().mean((1, 2, 3)) for variant in (original, 1 - original)])
            .amin(0)
            .mean()
        )

    train_network(network, compute_loss, step_count, 5e-3, "ITN")
    return to_uint8_images(network(to_unit_tensor(targets) * 4 - 2) + 0.5)


def invert_by_gan(
    targets: np.ndarray,
    export_ciphertext: np.ndarray,
    public_images: np.ndarray,
    block_size: int,
    step_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """SIA-GAN (Madono et al., 2021), unpaired. Small images have one subnetwork per block; large ones share one."""
    generator = _build_generator(public_images.shape[1], public_images.shape[-1], block_size)
    critic = _build_critic(public_images.shape[1])
    mean = public_images[:100].mean() / 255
    std = public_images[:100].std() / 255
    critic_optimizer = torch.optim.Adam(critic.parameters(), 2e-3, betas=(0.0, 0.9))
    # A low learning rate keeps the output close to the input, with less hallucination.
    generator_optimizer = torch.optim.Adam(generator.parameters(), 3e-4, betas=(0.0, 0.9))

    def sample_batch(images: np.ndarray) -> torch.Tensor:
        return to_unit_tensor(_sample_crops(images[rng.integers(len(images), size=_BATCH_SIZE)], block_size, rng))

    for _ in track_progress(range(step_count), "GAN", unit="steps"):
        real = (sample_batch(public_images) - mean) / std
        ciphertext = sample_batch(export_ciphertext)
        fake = generator(ciphertext * 2 - 1)

        critic_optimizer.zero_grad()
        hinge_loss = F.relu(1 - critic(real)) + F.relu(1 + critic(fake.detach()))
        hinge_loss.mean().backward()
        critic_optimizer.step()

        generator_optimizer.zero_grad()
        generator_loss = 10 * _compute_distance_loss(fake, ciphertext, block_size) - critic(fake).mean()
        generator_loss.backward()
        generator_optimizer.step()
    return to_uint8_images(generator.eval()(to_unit_tensor(targets) * 2 - 1) * std + mean)


def _build_generator(channels: int, size: int, block_size: int) -> nn.Module:
    is_per_block = size <= _CROP_SIZE and block_size > 1
    block_count = (size // block_size) ** 2
    return nn.Sequential(
        BlockSubnetworks(channels, block_size, block_count, 8 * block_size**2, shared=not is_per_block),
        nn.PixelShuffle(block_size),
        nn.Conv2d(8, _WIDTH, 1),
        *(_Residual() for _ in range(3)),
        nn.Conv2d(_WIDTH, channels, 1),
        nn.BatchNorm2d(channels, affine=False),  # prevents collapse to constant gray
    )


def _build_critic(channels: int) -> nn.Module:
    critic = nn.Sequential()
    for inputs, outputs in ((channels, _WIDTH), (_WIDTH, 2 * _WIDTH)):
        critic.extend([spectral_norm(nn.Conv2d(inputs, outputs, 4, 2, 1)), nn.LeakyReLU(0.2)])
    critic.append(spectral_norm(nn.Conv2d(2 * _WIDTH, 1, 3, padding=1)))
    return critic


def _compute_distance_loss(reconstruction: torch.Tensor, ciphertext: torch.Tensor, block_size: int) -> torch.Tensor:
    """Not in the paper. The cipher preserves the distances between blocks, so the generator should too."""
    distances = [
        torch.pdist(to_blocks(x, block_size).flatten(0, 2).flatten(1)[:256]) for x in (reconstruction, ciphertext)
    ]
    return 1 - F.cosine_similarity(distances[0] - distances[0].mean(), distances[1] - distances[1].mean(), 0, 1e-3)


def _sample_crops(images: np.ndarray, block_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return one random square crop of each image, aligned to the block grid."""
    crop_size = min(images.shape[-1], -(-_CROP_SIZE // block_size) * block_size)
    corners = rng.integers((images.shape[-1] - crop_size) // block_size + 1, size=(len(images), 2)) * block_size
    return np.stack([image[:, y : y + crop_size, x : x + crop_size] for image, (y, x) in zip(images, corners)])
