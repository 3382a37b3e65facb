"""A set network over tiles."""

import math

import numpy as np
import torch
from torch import nn

from monai_ppe.core.approved_settings import TILE_SIZE
from monai_ppe.core.blocks import check_block_size, compute_block_grid, get_orientation_indices

DEFAULT_WIDTH = 96
_ATTENTION_HEADS = 4


class TileNet(nn.Module):
    """Classifies an image from its set of tiles. It is invariant to their order and orientation, so it needs no key.

    Each tile is rotated to a canonical orientation and embedded by an MLP. One more layer combines each embedding
    with the mean of all embeddings, and the result is pooled by means and by attention. Unlike `ZoneNet`, it ignores
    zones. The input is (N, C, H, W) floats from 0 to 1, of any size that is a multiple of `block_size`.

    Args:
        num_classes: output logits.
        in_channels: 1 or 3.
        block_size: the tile size in pixels. None is that of the default cipher, 2.
        width: features for each tile.
        tiles_per_step: the number of tiles sampled from each image in training. Evaluation uses all.

    Raises:
        PPEError: `block_size` is not a positive integer.
    """

    orientations: torch.Tensor
    ballots: torch.Tensor  # the orientation scores; the name is a state-dict key
    frequencies: torch.Tensor

    def __init__(
        self,
        num_classes: int = 2,
        in_channels: int = 1,
        block_size: int | None = None,
        width: int = DEFAULT_WIDTH,
        tiles_per_step: int = 256,
    ) -> None:
        super().__init__()
        if block_size is None:
            block_size = TILE_SIZE
        check_block_size(block_size)
        self.block_size = block_size
        self.tiles_per_step = tiles_per_step
        source_indices = get_orientation_indices(block_size, in_channels)
        self.register_buffer("orientations", torch.tensor(source_indices), persistent=False)
        self.register_buffer("ballots", _compute_orientation_scores(source_indices, block_size))
        self.register_buffer("frequencies", math.pi * torch.tensor([1.0, 2.0]), persistent=False)
        features = source_indices.shape[1] + 6 * in_channels + 1
        self.embed = nn.Sequential(nn.Linear(features, width), nn.ReLU(True), nn.Linear(width, width), nn.ReLU(True))
        self.context = nn.Sequential(nn.BatchNorm1d(width), nn.Linear(width, width))
        self.local = nn.Linear(width, width)
        self.attend = nn.Linear(width, _ATTENTION_HEADS)
        self.pooled_feature_count = (2 + _ATTENTION_HEADS) * width
        self.head = nn.Sequential(
            nn.BatchNorm1d(self.pooled_feature_count),
            nn.Dropout(0.1),
            nn.Linear(self.pooled_feature_count, 128),
            nn.ReLU(),
            nn.Linear(128, num_classes),
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        tiles, _ = self.extract_tiles(images)
        _, pooled_features = self.encode_tiles(tiles)
        return self.head(pooled_features)

    def encode_tiles(self, tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Encode the result of `extract_tiles`.

        Args:
            tiles: (N, tiles, C, B*B).

        Returns:
            The features of each tile, and the pooled features of each image.
        """
        tiles = self._canonicalize_orientation(tiles)
        embedded = self.embed(self._compute_tile_descriptors(tiles))
        # A sum and a division cost less than a mean in the backward pass.
        mean = embedded.sum(1).to(tiles.dtype) / tiles.shape[1]
        mixed = torch.relu_(self.local(embedded) + self.context(mean)[:, None])
        attended = self.attend(mixed).transpose(1, 2).softmax(-1) @ mixed
        mixed_mean = mixed.sum(1).to(tiles.dtype) / tiles.shape[1]
        return mixed, torch.cat([mean, mixed_mean, attended.flatten(1).to(tiles.dtype)], 1)

    def extract_tiles(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Split images into tiles. Training mode samples `tiles_per_step` of them.

        Args:
            images: (N, C, H, W).

        Returns:
            The tiles as (N, tiles, C, B*B), and their row-major indices.

        Raises:
            PPEError: the height or width is not a multiple of `block_size`.
        """
        batch_size, channels, height, width = images.shape
        block_size = self.block_size
        if not torch.jit.is_scripting():
            compute_block_grid(int(height), int(width), block_size)
        rows = height // block_size
        columns = width // block_size
        tiles = images.reshape(batch_size, channels, rows, block_size, columns, block_size).permute(0, 2, 4, 1, 3, 5)
        tile_indices = torch.arange(rows * columns, device=images.device)
        if self.training and rows * columns > self.tiles_per_step:
            tile_indices = torch.randperm(rows * columns, device=images.device)[: self.tiles_per_step]
            tiles = tiles[:, tile_indices // columns, tile_indices % columns]
        return tiles.reshape(batch_size, -1, channels, block_size * block_size), tile_indices

    def _canonicalize_orientation(self, tiles: torch.Tensor) -> torch.Tensor:
        """Integer sums are exact in double precision, so all eight orientations of a tile give the same result."""
        flat = tiles.flatten(2)
        quantized = (flat.float() * 65535).round().double()
        orientation = (quantized @ self.ballots.double()).argmax(-1)
        source_indices = nn.functional.embedding(orientation, self.orientations)
        return flat.gather(2, source_indices).reshape(tiles.shape)

    def _compute_tile_descriptors(self, tiles: torch.Tensor) -> torch.Tensor:
        mean = tiles.mean(-1, keepdim=True)
        residual = tiles - mean
        deviation = (residual.flatten(2).square().mean(-1, keepdim=True) + 1 / 255**2).sqrt()
        angles = (mean * self.frequencies).flatten(2)
        if tiles.shape[2] == 3:  # chroma varies less than luminance, so amplify it
            residual = residual + 3 * (residual - residual.mean(2, keepdim=True))
            mean = mean + 2 * (mean - mean.mean(2, keepdim=True))
        intensity = mean.flatten(2)
        centered = intensity - intensity.mean(1, keepdim=True)
        relative_path = centered / (centered.square().mean(1, keepdim=True) + 1e-4).sqrt()  # invariant to exposure
        parts = [
            residual.flatten(2) / deviation,
            deviation.log() + 4,
            intensity * 4 - 2,
            relative_path,
            angles.sin(),
            angles.cos(),
        ]
        return torch.cat(parts, -1)


def _compute_orientation_scores(source_indices: np.ndarray, block_size: int) -> torch.Tensor:
    """Return (values, 8) weights that score each orientation: a ramp aligns gradients, and noise breaks ties."""
    row, column = np.divmod(np.arange(source_indices.shape[1]) % block_size**2, block_size)
    ramp = (2 * column + row) / block_size
    noise = np.random.default_rng(0).random(len(ramp)) / 500
    weights = np.rint((ramp + noise) * 2**26).astype(np.int64)
    return torch.tensor(weights[np.argsort(source_indices, axis=1)].T.copy())
