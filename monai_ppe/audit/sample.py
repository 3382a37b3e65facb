"""The images that an audit attacks, and the originals for scoring."""

import secrets
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from monai_ppe.audit.attacks.jigsaws import SchemeTraits
from monai_ppe.audit.attacks.retrieval import compute_descriptor
from monai_ppe.audit.image_store import TARGET_COUNT, ImagePairs, ImageStore, SliceStore, get_sample_id
from monai_ppe.audit.public_images import check_public_directory, read_public_images
from monai_ppe.core.blocks import get_orientation_indices
from monai_ppe.core.cipher_spec import CipherSpec, KeyScope, clear_masked_bits
from monai_ppe.core.errors import PPEError
from monai_ppe.core.manifest import Export, get_image_path
from monai_ppe.jigsaw.solver import DEFAULT_PIECES_PER_AXIS, MAX_PIECES_PER_AXIS, crop_center
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index import get_sidecar_path, open_index

if TYPE_CHECKING:
    from monai_ppe.audit.attacks.learned_edges import EdgeModel

_MAX_OTHER_IMAGES = 2000
_MAX_REFERENCE_IMAGES = 200
_MAX_LOADED_PIXELS = 100_000_000


class AuditSample:
    """The first images of an export, or slices of its first volumes. Ids are keyed hashes, so the sample is random.

    Args:
        public_directory: images that the attacker trains on.
        channels: selects the images of a format 1 export that has both grayscale and color images.
        max_pieces_per_axis: a larger puzzle is center-cropped, which makes it easier.
        store: that of another sample of the export, so that volumes are read once.
    """

    def __init__(
        self,
        export_directory: Path,
        key_file: Path,
        public_directory: Path | None = None,
        channels: int = 3,
        max_pieces_per_axis: int = DEFAULT_PIECES_PER_AXIS,
        store: ImageStore | None = None,
    ) -> None:
        check_public_directory(public_directory)
        self.export = Export(export_directory)
        self.manifest = self.export.manifest
        self.spec = self.manifest.get_cipher(channels)
        self.public_directory = public_directory
        self.cipher = Cipher.from_spec(Secret.load(key_file, self.manifest.key_fingerprint), self.spec)
        self.store = store or self._open_store(channels)
        self.ids = self.store.ids
        self.traits = infer_traits(self.create_attacker_cipher(), self.spec)
        self._max_pieces_per_axis = max_pieces_per_axis * self.spec.zones
        pieces_per_axis = self.spec.size // self.spec.block_size
        self.is_cropped = self.traits.moves_blocks and pieces_per_axis > self._max_pieces_per_axis
        self.target_ids = self.ids[: self.store.target_count]
        self.ciphertext, self.plaintext = self.load_images(self.target_ids)
        self.edge_model: EdgeModel | None = None  # cached by the first attack that trains it

    @cached_property
    def full_size(self) -> AuditSample:
        """The same sample, cropped only to the largest solvable puzzle."""
        if not self.is_cropped:
            return self
        key_file = self.cipher.secret.path
        return AuditSample(
            self.export.directory, key_file, self.public_directory, self.spec.channels, MAX_PIECES_PER_AXIS, self.store
        )

    def load_images(self, ids: list[str]) -> ImagePairs:
        """Return NCHW arrays. `ciphertext` has only the visible bits, because the others are noise to an attacker."""
        ciphertext, plaintext = map(np.stack, zip(*map(self.store.read_pair, ids)))
        plaintext = self._crop_images(plaintext)
        if self.is_cropped:
            ciphertext = self.cipher.scramble(plaintext)
        return ImagePairs(clear_masked_bits(ciphertext, self.spec.visible_bits), plaintext)

    def decrypt_image(self, image_id: str) -> np.ndarray:
        return self.store.read_pair(image_id).plaintext

    def create_attacker_cipher(self) -> Cipher:
        """Return the same scheme under a new random key, as an attacker can."""
        return Cipher.from_spec(Secret(secrets.token_bytes(32), Path()), self.spec)

    def get_other_ids(self, max_count: int = _MAX_OTHER_IMAGES) -> list[str]:
        """Return up to `max_count` ids that are not targets."""
        return self.ids[self.store.target_count :][: limit_image_count(max_count, self.spec)]

    def compute_descriptor(self, image: np.ndarray) -> np.ndarray:
        """Return the retrieval descriptor of an uncropped plaintext or ciphertext image."""
        return compute_descriptor(
            clear_masked_bits(image, self.spec.visible_bits), self.spec.block_size, self.spec.zones
        )

    @cached_property
    def patients(self) -> dict[str, str]:
        """The patient of each target and other image. Without an index, each image or volume is its own patient."""
        sample_ids = {image_id: get_sample_id(image_id) for image_id in self.target_ids + self.get_other_ids()}
        if not get_sidecar_path(self.cipher.secret, "index").exists():
            return sample_ids
        with open_index(self.cipher.secret, write=False) as index:
            return {
                image_id: index.sent.get_group(sample_id) or sample_id for image_id, sample_id in sample_ids.items()
            }

    @cached_property
    def unrelated_ids(self) -> list[str]:
        """The images of other patients than the targets'."""
        target_patients = {self.patients[image_id] for image_id in self.target_ids}
        return [image_id for image_id in self.get_other_ids() if self.patients[image_id] not in target_patients]

    def iterate_decoys(self, image_id: str) -> Iterator[np.ndarray]:
        """Yield the plaintext of the images of other patients than that of `image_id`."""
        for other_id, image in (dict(zip(self.target_ids, self.plaintext)) | self._reference_images).items():
            if self.patients[other_id] != self.patients[image_id]:
                yield image

    @cached_property
    def _reference_images(self) -> dict[str, np.ndarray]:
        """A random sample of `unrelated_ids`, with their plaintext."""
        ids = np.random.default_rng(0).permutation(self.unrelated_ids)[:_MAX_REFERENCE_IMAGES].tolist()
        return {image_id: self._crop_images(self.decrypt_image(image_id)) for image_id in ids}

    @cached_property
    def public_images(self) -> np.ndarray:
        """The attacker's training set. The default, the export's other patients, favors the attacker.

        A target's own patient is left out, since a network would memorize the target from an adjacent slice.
        """
        if self.public_directory is None:
            return self.load_images(self.unrelated_ids).plaintext if self.unrelated_ids else self.plaintext[:0]
        max_count = limit_image_count(_MAX_OTHER_IMAGES, self.spec)
        return self._crop_images(read_public_images(self.public_directory, self.spec, max_count))

    @cached_property
    def mean_image(self) -> np.ndarray:
        """The baseline with no ciphertext: the mean of other patients' images, or mid-gray if there are none."""
        if not self.unrelated_ids:
            return np.full_like(self.plaintext[0], 128)
        return np.mean(list(self._reference_images.values()), axis=0).round().astype(np.uint8)

    @cached_property
    def descriptors(self) -> tuple[list[str], np.ndarray]:
        """The ids of the target and other images, and the descriptor of each one's ciphertext."""
        ids = self.target_ids + self.get_other_ids()
        return ids, np.stack([self.compute_descriptor(self.store.read_ciphertext(image_id)) for image_id in ids])

    def _open_store(self, channels: int) -> ImageStore:
        ids = self.export.ids
        if self.manifest.gray_cipher:
            ids = list(islice(_filter_ids_by_channels(self.export, channels), TARGET_COUNT + _MAX_OTHER_IMAGES))
        if not ids:
            raise PPEError(f"{self.export.directory} lists no images; export again.")
        if self.spec.is_volume:
            return SliceStore(self.export, self.cipher, limit_image_count(_MAX_OTHER_IMAGES, self.spec))
        return ImageStore(self.export, self.cipher, ids)

    def _crop_images(self, images: np.ndarray) -> np.ndarray:
        return crop_center(images, self.spec.block_size, self._max_pieces_per_axis) if self.is_cropped else images


def limit_image_count(count: int, spec: CipherSpec) -> int:
    """Reduce `count` to the number of images that an audit holds in memory."""
    return min(count, _MAX_LOADED_PIXELS // spec.size**2)


def load_samples(export_directory: Path, key_file: Path, public_directory: Path | None) -> dict[str, AuditSample]:
    """Return one sample for each cipher in the export, keyed by the suffix for its attack names."""
    sample = AuditSample(export_directory, key_file, public_directory)
    if not sample.manifest.gray_cipher or not any(_filter_ids_by_channels(sample.export, 1)):
        return {"": sample}
    # The suffixes are stored in report.json.
    return {" (colour)": sample, " (grey)": AuditSample(export_directory, key_file, public_directory, channels=1)}


def _filter_ids_by_channels(export: Export, channels: int) -> Iterator[str]:
    for image_id in export.ids:
        if _read_png_channel_count(get_image_path(export.directory, image_id)) == channels:
            yield image_id


def infer_traits(attacker_cipher: Cipher, spec: CipherSpec) -> SchemeTraits:
    """Infer the traits from a plan under the attacker's key, so that a registered scheme need not declare them."""
    block_size = spec.block_size
    probe_size = 8 * block_size * spec.zones
    plan = attacker_cipher.plan((spec.channels, probe_size, probe_size), "")
    planes = plan.moves.reshape(len(plan.moves), -1, block_size**2)
    source_channel, source_pixel = np.divmod(planes, block_size**2)
    is_orientation_only = (source_pixel[:, :, None] == get_orientation_indices(block_size)).all(-1).any(-1).all()
    are_planes_intact = (source_channel == source_channel[..., :1]).all()
    are_tiles_intact = bool(is_orientation_only and are_planes_intact and not attacker_cipher.scheme.halves)
    return SchemeTraits(
        block_size=block_size,
        zones=spec.zones,
        has_shared_key=spec.key_scope is not KeyScope.IMAGE,
        moves_blocks=bool((plan.source != np.arange(len(plan.source))).any()),
        orients_blocks=are_tiles_intact and bool((source_pixel != np.arange(block_size**2)).any()),
        negates=plan.negate is not None and bool(plan.negate.any()),
        reorders_channels=are_tiles_intact and bool((source_channel[..., 0] != np.arange(spec.channels)).any()),
        shuffles_inside=not are_tiles_intact,
        has_shared_shuffle=len(plan.moves) == 1,
        halves=attacker_cipher.scheme.halves,
    )


def _read_png_channel_count(path: Path) -> int:
    """Read only the header."""
    with Image.open(path, formats=["PNG"]) as image:
        return len(image.getbands())
