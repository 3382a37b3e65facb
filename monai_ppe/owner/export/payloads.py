"""What a run stages for an image: its ciphertext as a PNG file, or its raw features until they are projected."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from monai_ppe.core.files import encode_png
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.features.encoder import Encoder
from monai_ppe.owner.features.feature_cipher import compute_pixel_digests
from monai_ppe.owner.features.projection_file import FORMAT_VERSION
from monai_ppe.owner.features.samples import encode_samples

PROVISIONAL_ID_PREFIX = "unprojected "

_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 64


class Payload(NamedTuple):
    id: str
    data: bytes


class PayloadFactory(Protocol):
    @property
    def batch_size(self) -> int:
        """The maximum number of images in one call of `create_payloads`."""

    @property
    def uses_gpu(self) -> bool:
        """Whether `create_payloads` must run in the main process, and not in the workers."""

    def create_payloads(self, plaintexts: np.ndarray) -> list[Payload]:
        """Return the payload of each sample of a uint8 batch of shape (N, C, H, W) or (N, C, H, W, D)."""


@dataclass(frozen=True)
class PngFactory:
    cipher: Cipher
    batch_size: int = 1
    uses_gpu: bool = False

    def create_payloads(self, plaintexts: np.ndarray) -> list[Payload]:
        ciphertexts, ids = self.cipher.encrypt(plaintexts)
        return [Payload(image_id, encode_ciphertext(pixels)) for image_id, pixels in zip(ids, ciphertexts)]


@dataclass(frozen=True, kw_only=True)
class RawFeatureFactory:
    """An id depends on the projection, which may not exist yet, so each payload has a provisional id."""

    secret: Secret
    encoder: Encoder
    zones: int
    uses_gpu: bool

    @property
    def batch_size(self) -> int:
        return _GPU_BATCH_SIZE if self.uses_gpu else _CPU_BATCH_SIZE

    @property
    def id_prefix(self) -> str:
        """The start of each provisional id. It identifies the encoder, whose features no other one can reuse."""
        return f"{PROVISIONAL_ID_PREFIX}{FORMAT_VERSION} {self.encoder.name} {self.encoder.digest[:16]} "

    def create_payloads(self, plaintexts: np.ndarray) -> list[Payload]:
        samples = encode_samples(self.encoder, plaintexts, self.zones)
        digests = compute_pixel_digests(self.secret, plaintexts)
        return [Payload(self.id_prefix + digest, sample.to_bytes()) for digest, sample in zip(digests, samples)]


def encode_ciphertext(pixels: np.ndarray) -> bytes:
    return encode_png(pixels, compress=False)  # compression saves little, and slows training
