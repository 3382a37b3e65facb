"""An edge cost that is learned from public images, by predicting each tile's neighbor."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from monai_ppe.audit.attacks.training import to_unit_tensor, train_network
from monai_ppe.core.blocks import ORIENTATION_COUNT, apply_orientation, to_blocks
from monai_ppe.jigsaw.edge_costs import EdgeCosts, expand_to_all_directions
from monai_ppe.jigsaw.solver import Bag

_TEXTURE_TERM_COUNT = 4
_PAIRS_PER_STEP = 768
_NORMALIZATION_SAMPLE_SIZE = 3000  # the approximate number of tiles in the softmax denominator
_BOUNDARY_SCALE = 64


class EdgeModel(nn.Module):
    """Predicts the values on a tile's right boundary and a few texture terms, with a precision for each term."""

    def __init__(self, channels: int, block_size: int, width: int = 128) -> None:
        super().__init__()
        self.boundary_term_count = channels * block_size
        self.term_count = self.boundary_term_count + _TEXTURE_TERM_COUNT
        self.mix = nn.Linear(self.boundary_term_count, self.boundary_term_count, bias=False)
        nn.init.eye_(self.mix.weight)
        self.body = nn.Sequential(
            nn.Linear(channels * block_size**2 + channels + 1, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, 3 * self.term_count + 1),
        )

    def forward(self, tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each tile's query for a right neighbor, and the key of its horizontal flip for a left neighbor."""
        mean = tiles.mean((-2, -1), keepdim=True)
        residual = (tiles - mean).flatten(-3)
        std = (residual.square().mean(-1, keepdim=True) + 255**-2).sqrt()
        features = torch.cat([residual / std, mean.flatten(-3) * 4 - 2, std.log() + 4], -1)
        predicted, observed, log_precision, key_bias = self.body(features).split([self.term_count] * 3 + [1], -1)

        extrapolated_edge = (1.5 * tiles[..., -1] - 0.5 * tiles[..., -2] - 0.5).flatten(-2)
        predicted = self._add_boundary(predicted, extrapolated_edge, std)
        observed = self._add_boundary(observed, extrapolated_edge, std)
        precision = log_precision.clamp(max=5).exp()
        boundary_weight = precision[..., : self.boundary_term_count] / (_BOUNDARY_SCALE * std) ** 2
        weight = torch.cat([boundary_weight, precision[..., self.boundary_term_count :]], -1)

        # Their dot product is the weighted squared distance from `predicted` to `observed`, plus `key_bias`.
        one = torch.ones_like(key_bias)
        queries = torch.cat([-2 * weight * predicted, weight, (weight * predicted**2).sum(-1, keepdim=True), one], -1)
        keys = torch.cat([observed, observed**2, one, key_bias], -1)
        return queries, keys

    def compute_costs(self, bag: Bag) -> EdgeCosts:
        """Return the negative log probability that each tile of `bag` is the neighbor."""
        tiles = to_unit_tensor(bag.oriented_tiles)
        queries = self(tiles)[0]
        keys = self(tiles.flip(-1))[1]
        keys[..., -1] -= torch.from_numpy(bag.counts).log()
        flat_keys = keys.flatten(0, 1)
        stride = max(1, len(flat_keys) // _NORMALIZATION_SAMPLE_SIZE) | 1
        sampled_keys = flat_keys[::stride].T
        for query_chunk in queries.flatten(0, 1).split(512):
            query_chunk[:, -2] += (-query_chunk @ sampled_keys).logsumexp(1) + np.log(stride)
        return EdgeCosts(expand_to_all_directions(queries.numpy()), expand_to_all_directions(keys.numpy()))

    def _add_boundary(self, terms: torch.Tensor, extrapolated_edge: torch.Tensor, std: torch.Tensor) -> torch.Tensor:
        boundary = extrapolated_edge + terms[..., : self.boundary_term_count] * std
        return torch.cat([_BOUNDARY_SCALE * self.mix(boundary), terms[..., self.boundary_term_count :]], -1)


def train_edge_model(
    public_images: np.ndarray, block_size: int, step_count: int, rng: np.random.Generator
) -> EdgeModel:
    """Train contrastively: the negatives are other tiles and orientations from the same image."""
    model = EdgeModel(public_images.shape[1], block_size)

    def compute_loss() -> torch.Tensor:
        image = apply_orientation(public_images[rng.integers(len(public_images))], int(rng.integers(ORIENTATION_COUNT)))
        blocks = to_blocks(image, block_size)
        row_count, column_count = blocks.shape[:2]
        pair_indices = rng.permutation(row_count * (column_count - 1))[:_PAIRS_PER_STEP]
        row, column = np.divmod(pair_indices, column_count - 1)
        neighbors = blocks[row, column + 1]
        hard_negatives = apply_orientation(neighbors, int(rng.integers(1, ORIENTATION_COUNT)))
        queries = model(to_unit_tensor(blocks[row, column]))[0]
        keys = model(to_unit_tensor(np.concatenate([neighbors, hard_negatives])).flip(-1))[1]
        return F.cross_entropy(-(queries @ keys.T).clamp(max=60), torch.arange(len(pair_indices)))

    train_network(model, compute_loss, step_count, 4e-3, "learning edges")
    return model
