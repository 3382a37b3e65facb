"""Any network for 2-D images, applied to each slice of a volume and pooled by attention."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from monai_ppe.server.data.padding import compute_feature_mask, compute_slice_mask
from monai_ppe.server.models.networks.layout_network import LayoutNetwork
from monai_ppe.server.models.networks.slice_attention import SliceAttention
from monai_ppe.server.models.normalization import normalize_pixels

_SliceFunction = Callable[[torch.Tensor], torch.Tensor]

_CHUNK_VALUES = 2**21  # of the slices that enter the network at once
_MIN_CHUNK_SIZE = 4  # so that no chunk is left with one slice, which batch norm rejects


class VolumeNetwork(nn.Module):
    """Classifies (N, C, H, W, D) ciphertext from 0 to 255. Black slices are padding, and do not affect the result.

    Slices are converted to floats and classified in chunks. In training, each chunk's activations are recomputed
    during the backward pass, so memory does not grow with the depth, and every slice gets its exact gradient.

    Args:
        slice_network: maps (slices, C, H, W) to (slices, classes), or in training to (members, slices, classes).
        class_count: the number of classes.
        mean: the classifier's buffer, for `normalize_pixels`.
        deviation: the classifier's buffer, for `normalize_pixels`.
        quantization_step: as in `normalize_pixels`.
        channels_last: as in `normalize_pixels`.
        max_chunk_size: the most slices that the resource limits allow at once.
    """

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(
        self,
        slice_network: nn.Module,
        class_count: int,
        mean: torch.Tensor,
        deviation: torch.Tensor,
        quantization_step: int,
        channels_last: bool,
        max_chunk_size: int,
    ) -> None:
        super().__init__()
        self.slice_network: Any = slice_network
        self.attention = SliceAttention(class_count)
        self.register_buffer("mean", mean, persistent=False)
        self.register_buffer("deviation", deviation, persistent=False)
        self.quantization_step = quantization_step
        self.channels_last = channels_last
        self.max_chunk_size = max_chunk_size

    def forward(self, volumes: torch.Tensor) -> torch.Tensor:
        mask = compute_slice_mask(volumes, self.quantization_step)
        return self._pool_slices(self._compute_slice_logits(volumes, mask), mask)

    def extract_features(self, volumes: torch.Tensor) -> torch.Tensor:
        """Return the (N, ..., D) features of a `FeatureNetwork` for `volumes`. They are zero for padding."""
        mask = compute_slice_mask(volumes, self.quantization_step)
        return self._map_slices(self._extract_slice_features, volumes, mask).movedim(1, -1)

    def forward_head(self, features: torch.Tensor) -> torch.Tensor:
        """Return the logits for the result of `extract_features`."""
        return self._classify_features(self.slice_network.forward_head, features)

    def compute_member_logits(self, features: torch.Tensor) -> torch.Tensor:
        """Return a `FeatureEnsemble`'s (members, N, classes) logits for the result of `extract_features`."""
        return self._classify_features(self.slice_network.compute_member_logits, features)

    def compute_slice_weights(self, volumes: torch.Tensor, multi_label: bool) -> torch.Tensor:
        """Return (N, D, classes): `SliceAttention.compute_slice_weights` for `volumes`, in evaluation mode."""
        mask = compute_slice_mask(volumes, self.quantization_step)
        slice_logits = self._compute_slice_logits(volumes, mask).transpose(1, 2)
        return self.attention.compute_slice_weights(slice_logits, mask[:, None], multi_label).transpose(1, 2)

    def _normalize(self, slices: torch.Tensor) -> torch.Tensor:
        return normalize_pixels(slices, self.mean, self.deviation, self.quantization_step, self.channels_last)

    def _compute_slice_logits(self, volumes: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Return (N, D, classes), or (N, D, members, classes)."""
        if not torch.jit.is_scripting():  # noqa: SIM102, TorchScript skips only an `if` with this condition alone
            if not torch.compiler.is_exporting():
                return self._map_slices(self._classify_pixels, volumes, mask)
        # An exported graph cannot loop over chunks, so it classifies all slices at once.
        slices = volumes.permute(0, 4, 1, 2, 3).flatten(0, 1)
        return self._classify_pixels(slices).reshape(volumes.shape[0], volumes.shape[4], -1)

    def _classify_pixels(self, slices: torch.Tensor) -> torch.Tensor:
        return self.slice_network(self._normalize(slices)).movedim(-2, 0)

    def _extract_slice_features(self, slices: torch.Tensor) -> torch.Tensor:
        return self.slice_network.extract_features(self._normalize(slices))

    def _classify_features(self, head: _SliceFunction, features: torch.Tensor) -> torch.Tensor:
        mask = compute_feature_mask(features)
        return self._pool_slices(self._map_slices(lambda slices: head(slices).movedim(-2, 0), features, mask), mask)

    def _pool_slices(self, slice_logits: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """All members share the attention's parameters, and each attends by its own logits."""
        if slice_logits.dim() == 3:
            return self.attention(slice_logits.float().transpose(1, 2), mask[:, None])
        by_member = slice_logits.float().permute(2, 0, 3, 1)
        member_count, batch_size, class_count, depth = by_member.shape
        member_mask = mask.repeat(member_count, 1)[:, None]
        pooled = self.attention(by_member.reshape(-1, class_count, depth), member_mask)
        return pooled.view(member_count, batch_size, class_count)

    def _map_slices(self, function: _SliceFunction, volumes: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """Apply `function` to the slices in `mask`. Return (N, D, ...), with zeros for padding."""
        slices = volumes.movedim(-1, 1)
        positions = mask.nonzero()
        chunk_count = math.ceil(len(positions) / self._get_chunk_size(slices[0, 0]))

        def apply_to_chunk(chunk: torch.Tensor) -> torch.Tensor:
            return function(slices[chunk.unbind(1)].contiguous())

        results = torch.empty(0)
        for offset in range(chunk_count):
            chunk = positions[offset::chunk_count]  # strided, so that batch norm sees every volume
            if chunk_count > 1 and torch.is_grad_enabled():
                outputs = checkpoint(apply_to_chunk, chunk, use_reentrant=False)
            else:
                outputs = apply_to_chunk(chunk)
            if offset == 0:
                results = outputs.new_zeros(*mask.shape, *outputs.shape[1:])
            results[chunk.unbind(1)] = outputs
        return results

    def _get_chunk_size(self, example_slice: torch.Tensor) -> int:
        value_count = example_slice.numel()
        if isinstance(self.slice_network, LayoutNetwork):
            value_count = max(value_count, len(self.slice_network.center) * self.slice_network.layout_size**2)
        chunk_size = min(self.max_chunk_size, _CHUNK_VALUES // value_count)
        return max(_MIN_CHUNK_SIZE if self.training else 1, chunk_size)
