"""The interface between reading a sample and encrypting it. A sample is a 2-D frame or a whole volume."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.common.file_status import FileStatus, Problem
from monai_ppe.owner.images.boxes import Box, create_box_mask
from monai_ppe.owner.images.earlier_redaction import Redaction
from monai_ppe.owner.images.preprocessing import ExclusionReason
from monai_ppe.owner.index.frames import CiphertextRecord, Frame
from monai_ppe.owner.sources.base import ScannedFile

_MAX_HASHED_SIZE = 512  # pixels per axis


class FileJob(NamedTuple):
    """A file or a volume to encrypt.

    `earlier_redactions` is by frame index, and only those frames are encrypted; or it is by a volume's slice index.
    """

    file: ScannedFile
    earlier_redactions: Mapping[int, Sequence[Redaction]] | None = None
    thread_count: int = 1


class PlaintextFrame(NamedTuple):
    """A sample to encrypt, of shape (C, H, W) or (C, H, W, D). `frame` and `record` lack the id and the checksum."""

    frame: Frame
    record: CiphertextRecord
    plaintext: np.ndarray


type ReadFrame = PlaintextFrame | Frame  # a `Frame` is excluded, and has its problem


class Preview(NamedTuple):
    """An image, or one slice of a volume, letterboxed but not redacted."""

    pixels: np.ndarray
    boxes: tuple[Box, ...] = ()  # the text that was found
    exclusion_reason: ExclusionReason | None = None

    def redact_boxes(self, boxes: Iterable[Box]) -> np.ndarray:
        return self.pixels * ~create_box_mask(boxes, self.pixels.shape[1:])


class SampleReader(Protocol):
    """Reads and prepares the samples of one export. Both methods raise `PPEError` if a file cannot be read."""

    def read_frames(self, job: FileJob) -> Iterator[ReadFrame]: ...

    def read_preview(self, file: ScannedFile, index: int | None = None, *, find_text: bool = True) -> Preview:
        """Return the frame or the output slice `index`, by default a representative one."""


def create_excluded_frame(index: int, content_hash: str, reason: ExclusionReason) -> Frame:
    problem = Problem(FileStatus.EXCLUDED, cause=reason.value, reason=reason.reason)
    return Frame(index=index, content_hash=content_hash, problem=problem)


def serialize_boxes(boxes: Iterable[Box]) -> list[list[int]]:
    return [[int(edge) for edge in box] for box in boxes]


def compute_content_hash(secret: Secret, pixels: np.ndarray) -> str:
    """Hash a fine grid of an unredacted CHW image, which is faster than hashing all pixels, and as distinctive."""
    step = math.ceil(max(pixels.shape) / _MAX_HASHED_SIZE)
    grid = pixels[:, ::step, ::step].tobytes()
    digest = secret.compute_hash(f"picture {pixels.shape}", grid).hexdigest(16)
    return f"picture {digest}"
