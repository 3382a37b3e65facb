"""Occlusion saliency for the key holder: occlude one plaintext patch at a time, and measure the drop in log-odds.

Each occluded image is encrypted and classified in memory, so this works for any network and any cipher, and
under `features` it passes through the encoder.
"""

import cv2
import numpy as np
import torch

from monai_ppe.owner.cipher.cipher import Cipher
from monai_ppe.owner.features.feature_cipher import FeatureCipher
from monai_ppe.server.models.classifier import Classifier

_PATCHES_PER_AXIS = 14  # adjacent patches overlap by half
_BACKGROUND_FRACTION = 1 / 5  # the median filter's width, as a fraction of the image's
_MIN_OUTPUT_SIZE = 448  # px
_SATURATION_LOGITS = 1.0  # a lower peak is drawn with less opacity, so that noise is not shown as evidence
_MAX_OPACITY = 0.6
_OVERLAY_COLOR = np.array([255, 64, 0], np.float32)


def explain_image(
    model: Classifier, cipher: Cipher | FeatureCipher, plaintext: np.ndarray, class_index: int
) -> np.ndarray:
    """Return an RGB CHW image: the uint8 CHW `plaintext`, and beside it a copy with the class's evidence in red."""
    evidence = compute_evidence_map(model, cipher, plaintext, class_index).clip(min=0)
    size = max(_MIN_OUTPUT_SIZE, plaintext.shape[-1])
    rgb = np.broadcast_to(plaintext, (3, *plaintext.shape[1:])).transpose(1, 2, 0).copy()
    resized = cv2.resize(rgb, (size, size), interpolation=cv2.INTER_CUBIC)
    strength = cv2.resize(evidence, (size, size)) / max(_SATURATION_LOGITS, evidence.max())
    opacity = _MAX_OPACITY * strength[..., None]
    overlay = np.rint(resized * (1 - opacity) + _OVERLAY_COLOR * opacity).astype(np.uint8)
    return np.concatenate([resized, overlay], 1).transpose(2, 0, 1).copy()


def compute_evidence_map(
    model: Classifier, cipher: Cipher | FeatureCipher, plaintext: np.ndarray, class_index: int
) -> np.ndarray:
    """Return (H, W): the drop in the class's log-odds when the patch around each pixel is occluded."""
    size = plaintext.shape[-1]
    occlusion_delta = _estimate_background(plaintext).astype(np.float32) - plaintext
    windows = _make_windows(size)
    reference_log_odds = _compute_log_odds(model, cipher, plaintext[None], class_index)
    log_odds_drops = []
    for row_window in windows:
        patches = row_window[None, None, :, None] * windows[:, None, None, :]
        occluded = np.rint(plaintext + patches * occlusion_delta).astype(np.uint8)
        log_odds_drops.append(reference_log_odds - _compute_log_odds(model, cipher, occluded, class_index))
    return cv2.resize(np.stack(log_odds_drops), (size, size), interpolation=cv2.INTER_CUBIC)


def _estimate_background(plaintext: np.ndarray) -> np.ndarray:
    """A median keeps the outlines of large structures, so that occluding a patch adds no edge."""
    width = min(255, int(plaintext.shape[-1] * _BACKGROUND_FRACTION)) | 1
    return np.stack([cv2.medianBlur(np.ascontiguousarray(plane), width) for plane in plaintext])


def _make_windows(size: int) -> np.ndarray:
    """Return (patches, size): each patch's occlusion weight for each pixel along one axis."""
    step = size / _PATCHES_PER_AXIS
    centers = (np.arange(_PATCHES_PER_AXIS) + 0.5) * step
    distances = np.abs(np.arange(size) + 0.5 - centers[:, None]) / step
    return (2.5 - 2 * distances).clip(0, 1).astype(np.float32)


@torch.no_grad()
def _compute_log_odds(
    model: Classifier, cipher: Cipher | FeatureCipher, images: np.ndarray, class_index: int
) -> np.ndarray:
    ciphertext = torch.from_numpy(cipher.scramble(images)).to(model.mean.device)
    logits = model.eval()(ciphertext)
    log_odds = logits[:, class_index]
    if not model.spec.multi_label:
        other_logits = torch.cat([logits[:, :class_index], logits[:, class_index + 1 :]], 1)
        log_odds = log_odds - other_logits.logsumexp(1)
    return log_odds.cpu().numpy()
