"""Encrypt a prepared frame as the model's training images were. This module must not import torch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_ppe.core.ood_detector import MahalanobisDetector
from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.features.feature_cipher import FeatureCipher
from monai_ppe.owner.sources.base import ScannedFile
from monai_ppe.workflows.predict.worker import ExcludedFrame, FileReader, PreparedFrame


class EncryptedFrame(NamedTuple):
    prepared: PreparedFrame
    ciphertext: np.ndarray
    image_id: str
    is_outlier: bool


@dataclass(frozen=True)
class FrameEncryptor:
    cipher: Cipher | FeatureCipher
    ood_detector: MahalanobisDetector | None

    def encrypt_frame(self, frame: PreparedFrame) -> EncryptedFrame:
        images = frame.plaintext[None]
        if isinstance(self.cipher, FeatureCipher):  # the projection is its own out-of-distribution detector
            (ciphertext,), _, (is_outlier,) = self.cipher.project(images)
            (image_id,) = self.cipher.compute_ids(images)
        else:
            (ciphertext,), (image_id,) = self.cipher.encrypt(images)
            is_outlier = self.ood_detector is not None and self.ood_detector.is_out_of_distribution(ciphertext)
        return EncryptedFrame(frame, ciphertext, image_id, bool(is_outlier))

    def encrypt_file(self, reader: FileReader, file: ScannedFile) -> list[EncryptedFrame | ExcludedFrame]:
        return [frame if isinstance(frame, ExcludedFrame) else self.encrypt_frame(frame) for frame in reader(file)]
