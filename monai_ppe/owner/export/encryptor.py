"""Process files in a worker: read, encrypt and stage each of their samples."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from monai_ppe.core.cipher_spec import CipherSpec
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.export.export_directory import ExportDirectory
from monai_ppe.owner.export.payloads import PayloadFactory
from monai_ppe.owner.export.sample_reader import FileJob, PlaintextFrame, ReadFrame, SampleReader
from monai_ppe.owner.index.frames import CiphertextRecord, Frame


class EncryptedFile(NamedTuple):
    frames: list[Frame]
    ciphertexts: list[CiphertextRecord]


@dataclass(frozen=True, kw_only=True)
class Encryptor:
    reader: SampleReader
    directory: ExportDirectory
    secret: Secret
    payload_factory: PayloadFactory
    spec: CipherSpec

    @property
    def batch_size(self) -> int:
        """A volume is a batch of slices already, and volumes differ in depth."""
        return 1 if self.spec.is_volume else self.payload_factory.batch_size

    def encrypt_files(self, jobs: list[FileJob]) -> list[EncryptedFile | PPEError]:
        """Read and encrypt, with one batch of frames in memory at a time."""
        return self.encrypt_frames([self._iterate_frames(job) for job in jobs])

    def read_frames(self, job: FileJob) -> list[ReadFrame | PPEError]:
        """Read a file for `encrypt_frames` in another process."""
        return list(self._iterate_frames(job))

    def encrypt_frames(self, files: Sequence[Iterable[ReadFrame | PPEError]]) -> list[EncryptedFile | PPEError]:
        """Return a result for each file, which fails as a whole if it has an error. A batch may span files."""
        results: list[EncryptedFile | PPEError] = []

        def iterate_plaintexts() -> Iterator[tuple[EncryptedFile, PlaintextFrame]]:
            for frames in files:
                encrypted_file = EncryptedFile([], [])
                results.append(encrypted_file)
                for frame in frames:
                    if isinstance(frame, PPEError):
                        results[-1] = frame
                    elif isinstance(frame, Frame):
                        encrypted_file.frames.append(frame)
                    else:
                        yield encrypted_file, frame

        for batch in batched(iterate_plaintexts(), self.batch_size, strict=False):
            payloads = self.payload_factory.create_payloads(_stack_samples([frame.plaintext for _, frame in batch]))
            for (encrypted_file, frame), payload in zip(batch, payloads):
                checksum = self.directory.stage_image(payload.id, payload.data)
                encrypted_file.frames.append(replace(frame.frame, id=payload.id))
                encrypted_file.ciphertexts.append(replace(frame.record, id=payload.id, checksum=checksum))
        return results

    def _iterate_frames(self, job: FileJob) -> Iterator[ReadFrame | PPEError]:
        try:
            yield from self.reader.read_frames(job)
        except PPEError as error:
            yield error


def _stack_samples(samples: list[np.ndarray]) -> np.ndarray:
    """A single sample is not copied, so a volume keeps its slices contiguous."""
    return samples[0][None] if len(samples) == 1 else np.stack(samples)
