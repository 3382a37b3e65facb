"""Ahmad and Shin's augmentation of one encrypted image: the same orientation for every block. It needs no key."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform, RandomizableTransform, Transform
from torch.utils.data import Dataset

from monai_ppe.core.blocks import ORIENTATION_COUNT, check_block_size, from_blocks, get_orientation_indices, to_blocks
from monai_ppe.core.errors import PPEError


def orient_blocks(images: Any, block_size: int, orientation: int) -> Any:
    """Rotate and flip each block in place.

    Args:
        images: a (..., C, H, W) array or tensor.
        block_size: the block size in pixels.
        orientation: from 0 to 7, as in `BlockOrient`.

    Returns:
        A new array or tensor of the same shape and dtype.

    Raises:
        PPEError: the height or width is not a multiple of `block_size`.
    """
    if getattr(images, "dtype", None) == torch.uint16:  # torch cannot index it
        return orient_blocks(images.view(torch.int16), block_size, orientation).view(torch.uint16)
    blocks = to_blocks(images, block_size)
    flat = blocks.reshape(*blocks.shape[:-2], -1)
    oriented = flat[..., get_orientation_indices(block_size)[orientation]]
    return from_blocks(oriented.reshape(blocks.shape))


class BlockOrient(Transform):
    """Applies one orientation to every block of a channel-first image.

    Args:
        block_size: the cipher's block size; 8 for `etc-gray`.
        orientation: 0 to 3 are counterclockwise rotations by 90 degrees, and 4 to 7 flip horizontally first.

    Raises:
        PPEError: `block_size` is not a positive integer, or `orientation` is out of range.
    """

    def __init__(self, block_size: int = 8, orientation: int = 0) -> None:
        check_block_size(block_size)
        if orientation not in range(ORIENTATION_COUNT):
            raise PPEError(f"orientation must be from 0 to 7, not {orientation!r}.")
        self.block_size = block_size
        self.orientation = orientation

    def __call__(self, image: Any) -> Any:
        """Transform one image.

        Args:
            image: a (C, H, W) array, tensor or `MetaTensor`.

        Returns:
            A new image of the same type, shape and dtype.

        Raises:
            PPEError: `image` is not three-dimensional, or its size is not a multiple of `block_size`.
        """
        if np.ndim(image) != 3:
            raise PPEError(f"Expected one image of shape (C, H, W), not {tuple(image.shape)}; put channels first.")
        if not isinstance(image, MetaTensor):
            return orient_blocks(image, self.block_size, self.orientation)
        oriented = orient_blocks(image.as_tensor(), self.block_size, self.orientation)
        return MetaTensor(oriented).copy_meta_from(image)


class RandBlockOrient(RandomizableTransform):
    """Samples one of the 8 orientations, and applies it to every block of a channel-first image.

    Args:
        block_size: the cipher's block size; 8 for `etc-gray`.
        prob: the probability of sampling an orientation; otherwise the image is unchanged.

    Raises:
        PPEError: `block_size` is not a positive integer.

    Example:
        Compose([PerceptualEncrypt("public.key", scheme="etc-gray"), RandBlockOrient(block_size=8)])
    """

    def __init__(self, block_size: int = 8, prob: float = 1.0) -> None:
        super().__init__(prob)
        check_block_size(block_size)
        self.block_size = block_size
        self._orientation = 0

    def randomize(self, data: Any = None) -> None:
        super().randomize(None)
        self._orientation = int(self.R.randint(ORIENTATION_COUNT)) if self._do_transform else 0

    def __call__(self, image: Any, randomize: bool = True) -> Any:
        """Transform `image` as `BlockOrient` does. If `randomize` is False, reuse the last orientation."""
        if randomize:
            self.randomize()
        return BlockOrient(self.block_size, self._orientation)(image)


class RandBlockOrientd(RandBlockOrient, MapTransform):
    """The dictionary form of `RandBlockOrient`. All keys get the same orientation.

    Args:
        keys: the entries to transform.
        block_size: the cipher's block size; 8 for `etc-gray`.
        prob: the probability of sampling an orientation; otherwise the images are unchanged.
        allow_missing_keys: if True, skip keys that an item lacks.

    Raises:
        PPEError: `block_size` is not a positive integer.
    """

    def __init__(
        self, keys: KeysCollection, block_size: int = 8, prob: float = 1.0, allow_missing_keys: bool = False
    ) -> None:
        RandBlockOrient.__init__(self, block_size, prob)
        MapTransform.__init__(self, keys, allow_missing_keys)

    def __call__(self, data: Mapping[Hashable, Any], randomize: bool = True) -> dict[Hashable, Any]:
        if randomize:
            self.randomize()
        result = dict(data)
        for key in self.key_iterator(result):
            result[key] = RandBlockOrient.__call__(self, data[key], randomize=False)
        return result


class BlockOrientDataset(Dataset[Any]):
    """The paper's offline augmentation: a dataset, followed by its copies in the seven other orientations.

    Args:
        dataset: channel-first images, or dictionaries.
        block_size: the cipher's block size; 8 for `etc-gray`.
        key: the image's entry in a dictionary.

    Raises:
        PPEError: `block_size` is not a positive integer.
    """

    def __init__(self, dataset: Sequence[Any], block_size: int = 8, key: Hashable = "image") -> None:
        self.dataset = dataset
        self.key = key
        self.transforms = [BlockOrient(block_size, orientation) for orientation in range(ORIENTATION_COUNT)]

    def __len__(self) -> int:
        return len(self.dataset) * ORIENTATION_COUNT

    def __getitem__(self, index: int) -> Any:
        copy_index, index = divmod(index, len(self.dataset))
        transform = self.transforms[copy_index]
        item = self.dataset[index]
        if isinstance(item, Mapping):
            return {**item, self.key: transform(item[self.key])}
        return transform(item)
