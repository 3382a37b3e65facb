"""Access to an export as 2-D images, which is what the attacks take. A volume contributes a sample of its slices."""

from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from monai_ppe.core.cipher_spec import clear_masked_bits
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Export, get_image_path
from monai_ppe.core.progress import track_progress
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.pixels import flatten_slices

TARGET_COUNT = 8
NEIGHBOR_COUNT = 3
_MAX_VOLUME_COUNT = 100
_MAX_READ_BYTES = 500_000_000  # 20 volumes of 500 slices at 224 px
_MAX_SLICES_PER_VOLUME = 64


class ImagePairs(NamedTuple):
    """The ciphertext and the plaintext of the same images, with the same shape."""

    ciphertext: np.ndarray
    plaintext: np.ndarray


class ImageStore:
    """Reads the images of a 2-D export on demand. `ids` starts with the `target_count` images to attack."""

    def __init__(self, export: Export, cipher: Cipher, ids: list[str]) -> None:
        self.export = export
        self.cipher = cipher
        self.ids = ids
        self.target_count = TARGET_COUNT

    def read_ciphertext(self, image_id: str) -> np.ndarray:
        return self.export.read(image_id)

    def read_pair(self, image_id: str) -> ImagePairs:
        ciphertext = self.export.read(image_id)
        return ImagePairs(ciphertext, self.cipher.decrypt(ciphertext[None], [image_id])[0])


class SliceStore(ImageStore):
    """Holds evenly spaced slices of the first volumes, within limits that do not depend on the export's size.

    A slice's id is its volume's id, a space and its index. The targets are from at most half of the volumes, so that
    the attacker can train on the others.

    Attributes:
        volume_ids: the volumes that were read.
        neighbor_ids: for each target, the nearest slices of its volume, the nearest first.
    """

    def __init__(self, export: Export, cipher: Cipher, max_slice_count: int) -> None:
        super().__init__(export, cipher, [])
        self.volume_ids = _select_volumes(export)
        self.neighbor_ids: dict[str, list[str]] = {}
        self._pairs: dict[str, ImagePairs] = {}
        target_volume_count = max(1, min(TARGET_COUNT, len(self.volume_ids) // 2))
        slices_per_volume = min(_MAX_SLICES_PER_VOLUME, max(1, max_slice_count // len(self.volume_ids)))

        ids_by_volume = []
        for number, volume_id in enumerate(track_progress(self.volume_ids, "reading volumes", unit="volumes")):
            volume = self.read_volume(volume_id)
            indices = find_nonconstant_slices(volume.plaintext, export.manifest.cipher.visible_bits)
            if number < target_volume_count and len(indices):
                # The targets are at different heights, also if each is from another volume.
                for index in select_evenly(indices, TARGET_COUNT)[number::target_volume_count] or [int(indices[0])]:
                    nearest_first = indices[np.argsort(abs(indices - index), kind="stable")]
                    target_id, *neighbor_ids = self._keep_slices(volume_id, volume, nearest_first[: NEIGHBOR_COUNT + 1])
                    self.neighbor_ids[target_id] = neighbor_ids
            ids_by_volume.append(self._keep_slices(volume_id, volume, select_evenly(indices, slices_per_volume)))
        if not self.neighbor_ids:
            raise PPEError(
                f"Every slice of the sampled volumes of {export.directory} is constant, so there is nothing to attack; "
                "export them with a --window that shows their content."
            )
        self.target_count = len(self.neighbor_ids)
        interleaved_ids = filter(None, chain.from_iterable(zip_longest(*ids_by_volume)))
        self.ids = list(dict.fromkeys(chain(self.neighbor_ids, interleaved_ids)))

    def read_ciphertext(self, image_id: str) -> np.ndarray:
        return self._pairs[image_id].ciphertext

    def read_pair(self, image_id: str) -> ImagePairs:
        return self._pairs[image_id]

    def read_volume(self, volume_id: str) -> ImagePairs:
        """Return a whole volume as DCHW arrays."""
        return ImagePairs(*(flatten_slices(volume[None]) for volume in super().read_pair(volume_id)))

    def _keep_slices(self, volume_id: str, volume: ImagePairs, indices: np.ndarray | list[int]) -> list[str]:
        """Copy the slices, so that the volume can be freed, and return their ids."""
        pairs = {f"{volume_id} {index}": ImagePairs(*(slices[index].copy() for slices in volume)) for index in indices}
        self._pairs |= pairs
        return list(pairs)


def get_sample_id(image_id: str) -> str:
    """Return the id under which the export lists an image, or a slice's volume."""
    return image_id.partition(" ")[0]


def find_nonconstant_slices(slices: np.ndarray, visible_bits: int) -> np.ndarray:
    """Return the indices of the DCHW `slices` whose visible bits are not constant."""
    minima, maxima = (clear_masked_bits(values, visible_bits) for values in (slices.min((2, 3)), slices.max((2, 3))))
    return np.flatnonzero((minima < maxima).any(1))


def select_evenly(indices: np.ndarray, max_count: int) -> list[int]:
    """Return the middle element of each of up to `max_count` equal parts of `indices`."""
    count = min(max_count, len(indices))
    return [int(indices[(2 * part + 1) * len(indices) // (2 * count)]) for part in range(count)]


def _select_volumes(export: Export) -> list[str]:
    """Return the first ids that fit `_MAX_READ_BYTES`, and at least 2. `Export.read` reports a missing file."""
    ids = export.ids[:_MAX_VOLUME_COUNT]
    paths = [get_image_path(export.directory, volume_id) for volume_id in ids]
    total_sizes = np.cumsum([path.stat().st_size if path.exists() else 0 for path in paths])
    return ids[: max(2, int((total_sizes <= _MAX_READ_BYTES).sum()))]
