"""Augmentation of ciphertext batches, on their device. It needs no key, and never synchronizes with the device."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch.distributions import Beta
from torch.nn import functional as F

from monai_ppe.core.blocks import ORIENTATION_COUNT
from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.server.data.dataset import Batch
from monai_ppe.server.data.padding import compute_feature_mask, compute_slice_mask
from monai_ppe.server.data.spec import DataSpec
from monai_ppe.server.data.tiles.layout import has_layout
from monai_ppe.server.data.transforms import orient_blocks

BatchTransform = Callable[[Batch], Batch]

_BLOCK_ROTATING_SCHEMES = ("etc-gray", "etc")


class BatchAugmentation:
    """Applies one of `AUGMENTATIONS` to a batch. All slices of a volume get the same random parameters.

    Args:
        name: a key of `AUGMENTATIONS`, or `auto`. Under `tiles` that is `affine` with zones, and `mixup` without.
            Otherwise it is `block` under a cipher that rotates blocks, else `conventional`.
        spec: the images' cipher.

    Raises:
        PPEError: `name` is unknown.
    """

    def __init__(self, name: str, spec: DataSpec) -> None:
        if name == "auto":
            name = _choose_augmentation(spec.cipher)
        if name not in AUGMENTATIONS:
            raise PPEError(f"Unknown augmentation {name!r}; choose auto or one of {', '.join(AUGMENTATIONS)}.")
        self.name = name
        self.block_size = spec.cipher.block_size
        self.cipher = spec.cipher
        self.requires_pixels = AUGMENTATIONS[name].requires_pixels
        self.copy_count = AUGMENTATIONS[name].copy_count

    def __call__(self, batch: Batch) -> Batch:
        if self.cipher.is_volume and self.name != "none":
            return self._augment_volumes(batch)
        return self._augment_images(batch)

    def _augment_images(self, batch: Batch) -> Batch:
        return batch | AUGMENTATIONS[self.name].apply(batch, self.block_size)

    def _augment_volumes(self, batch: Batch) -> Batch:
        """Take one slice of each volume at a time, at one relative position, so that mixing never reads padding."""
        volumes = batch["image"]
        is_pixels = volumes.dtype == torch.uint8
        mask = (
            compute_slice_mask(volumes, self.cipher.quantization_step) if is_pixels else compute_feature_mask(volumes)
        )
        depths = mask.sum(1, keepdim=True)
        step_count = int(depths.max())
        ranks = torch.arange(step_count, device=mask.device) * depths // step_count
        slice_indices = mask.byte().argsort(dim=1, descending=True, stable=True).gather(1, ranks)
        volume_indices = torch.arange(len(volumes), device=mask.device)
        devices = [volumes.device] if volumes.is_cuda else []

        result = torch.zeros_like(volumes)
        for step, indices in enumerate(slice_indices.unbind(1), start=1):
            with torch.random.fork_rng(devices, enabled=step < step_count):  # only the last step advances the generator
                augmented = self._augment_images(batch | {"image": volumes[volume_indices, ..., indices]})
            slices = augmented["image"]
            result[volume_indices, ..., indices] = slices.float().round().clamp(0, 255).byte() if is_pixels else slices
        return augmented | {"image": result}


def requires_pixels(transform: BatchTransform | None) -> bool:
    """Return whether `transform` must run before feature extraction. A custom transform always must."""
    return transform.requires_pixels if isinstance(transform, BatchAugmentation) else transform is not None


def get_copy_count(transform: BatchTransform | None) -> int:
    """Return how many times an epoch contains each image under `transform`."""
    return transform.copy_count if isinstance(transform, BatchAugmentation) else 1


def get_transform_name(transform: BatchTransform | None) -> str:
    """Return the name under which `last.pt` records `transform`."""
    return transform.name if isinstance(transform, BatchAugmentation) else type(transform).__name__


def _choose_augmentation(cipher: CipherSpec) -> str:
    if has_layout(cipher):
        return "affine" if cipher.zones > 1 else "mixup"
    return "block" if cipher.scheme in _BLOCK_ROTATING_SCHEMES else "conventional"


def _apply_identity(batch: Batch, block_size: int) -> Batch:
    return {}


def _orient_blocks(batch: Batch, block_size: int) -> Batch:
    """Ahmad and Shin's augmentation: one orientation for all the blocks of an image."""
    images = batch["image"]
    batch_size, channels, height, width = images.shape
    orientations = batch.get("orientation")
    if orientations is None:
        orientations = torch.randint(ORIENTATION_COUNT, (batch_size,), device=images.device)
    index_table = _compute_orientation_indices(height, width, block_size, images.device)
    source_indices = index_table.index_select(0, orientations)
    oriented = images.flatten(2).gather(2, source_indices[:, None].expand(-1, channels, -1))
    return {"image": oriented.view(images.shape)}


@cache
def _compute_orientation_indices(height: int, width: int, block_size: int, device: torch.device) -> torch.Tensor:
    """Return (8, H * W): for each orientation, the source index of each output pixel."""
    positions = torch.arange(height * width).view(1, height, width)
    source_indices = [
        orient_blocks(positions, block_size, orientation).flatten() for orientation in range(ORIENTATION_COUNT)
    ]
    return torch.stack(source_indices).to(device, non_blocking=True)


def _apply_conventional(batch: Batch, block_size: int) -> Batch:
    """Ahmad and Shin's baseline, on the whole image: flip, rotation, zoom, translation and contrast.

    Half of the images are unchanged: resampling blurs, and a network that never sees a sharp image fails on all.
    """
    images = batch["image"].float()
    warped = _warp_randomly(images, 0.1, "reflection")
    augmented = warped.lerp(warped.mean((1, 2, 3), keepdim=True), _sample_uniform(images, 0.1))
    return {"image": torch.where(_sample_uniform(images, 1) > 0, augmented, images)}


def _apply_affine(batch: Batch, block_size: int) -> Batch:
    """Flip, rotate, zoom and translate a mosaic layout, and jitter the contrast and brightness of its colors."""
    mosaics = _warp_randomly(batch["image"], 0.15, "border")
    colors = mosaics[:, :3]
    colors.lerp_(colors.mean((1, 2, 3), keepdim=True), _sample_uniform(mosaics, 0.2))
    colors.add_(_sample_uniform(mosaics, 0.08))
    return {"image": mosaics}


def _warp_randomly(images: torch.Tensor, limit: float, padding_mode: str) -> torch.Tensor:
    """Flip horizontally, and rotate by up to 10 degrees. `limit` bounds the zoom, and the shift in half sizes."""
    flip = _sample_uniform(images, 1).sign()
    angle = _sample_uniform(images, math.radians(10))
    zoom = 1 + _sample_uniform(images, limit)
    cos = angle.cos() * zoom
    sin = angle.sin() * zoom
    elements = [cos * flip, -sin, _sample_uniform(images, limit), sin * flip, cos, _sample_uniform(images, limit)]
    matrices = torch.stack(elements, 1).view(-1, 2, 3)
    grid = F.affine_grid(matrices, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode=padding_mode, align_corners=False)


def _sample_uniform(images: torch.Tensor, limit: float) -> torch.Tensor:
    """Return (N, 1, 1, 1): a value from -`limit` to `limit` for each image."""
    return images.new_empty(len(images), 1, 1, 1).uniform_(-limit, limit)


def _mix_blocks(batch: Batch, block_size: int) -> Batch:
    """Mixup, or cutmix of whole blocks, then erasing of whole blocks. Under one key these commute with the cipher."""
    images = batch["image"].float()
    labels = batch["label"]
    batch_size, _, height, width = images.shape

    def sample_uniform(*shape: int) -> torch.Tensor:
        return torch.rand(shape, device=images.device)

    def upsample_blocks(block_values: torch.Tensor) -> torch.Tensor:
        return F.interpolate(block_values.float(), scale_factor=block_size)

    block_grid_shape = (batch_size, 1, height // block_size, width // block_size)
    mix_fraction = _sample_beta(0.5, 1, images.device)
    is_mixup = sample_uniform() < 0.5
    partner_weight = torch.where(is_mixup, mix_fraction, (sample_uniform(*block_grid_shape) < mix_fraction).float())
    images = images.lerp(images.roll(1, 0), upsample_blocks(partner_weight))
    labels = labels.lerp(labels.roll(1, 0), partner_weight.mean((1, 2, 3))[:, None])

    has_erasing = sample_uniform(batch_size, 1, 1, 1) < 0.25
    is_erased = has_erasing & (sample_uniform(*block_grid_shape) < 0.15)
    return {"image": images.masked_fill_(upsample_blocks(is_erased) > 0, 127.5), "label": labels}


def _apply_mixup(batch: Batch, block_size: int) -> Batch:
    """Interpolate each image and its label with another's. This also applies to extracted features."""
    inputs = batch["image"].float()
    labels = batch["label"]
    partner_weight = _sample_beta(0.4, len(inputs), inputs.device)
    broadcast_weight = partner_weight.view(-1, *[1] * (inputs.ndim - 1))
    return {
        "image": inputs.lerp(inputs.roll(1, 0), broadcast_weight),
        "label": labels.lerp(labels.roll(1, 0), partner_weight[:, None]),
    }


def _sample_beta(concentration: float, batch_size: int, device: torch.device) -> torch.Tensor:
    concentrations = torch.full((batch_size,), concentration, device=device)
    return Beta(concentrations, concentrations, validate_args=False).sample()  # validation would synchronize


class _Augmentation(NamedTuple):
    apply: Callable[[Batch, int], Batch]
    requires_pixels: bool = True
    copy_count: int = 1  # of each image in an epoch


AUGMENTATIONS = {
    "none": _Augmentation(_apply_identity, requires_pixels=False),
    "affine": _Augmentation(_apply_affine, requires_pixels=False),
    "block": _Augmentation(_orient_blocks),
    "block-offline": _Augmentation(_orient_blocks, copy_count=ORIENTATION_COUNT),
    "conventional": _Augmentation(_apply_conventional),
    "mix": _Augmentation(_mix_blocks),
    "mixup": _Augmentation(_apply_mixup, requires_pixels=False),
}
