"""Interpret an image from one of MONAI's readers: find its channel axis, and how its file is displayed.

Those readers record neither `reverse_indexing` nor `swap_ij`, and drop EXIF orientation and BurnedInAnnotation. So the
file that the metadata names is read again as `export` reads it, and the two images are aligned.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.data import MetaTensor

from monai_ppe.core.blocks import ORIENTATION_COUNT, apply_orientation
from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers import read_displayed
from monai_ppe.owner.images.readers.common import NotAnImageError, SliceRequiredError
from monai_ppe.owner.images.readers.detection import detect_format
from monai_ppe.owner.transforms.reader import DECLARES_TEXT_KEY, READ_DIGEST_KEY, add_path_to_errors

FILENAME_KEY = "filename_or_obj"

_MAX_CHANNELS = 4
_ENCODED_MODES = ("1", "P", "PA", "CMYK", "YCbCr")  # Pillow's modes whose values are neither gray levels nor RGB
_TRANSPOSED = 5  # as an orientation of `apply_orientation`
_ORIENTATIONS_BY_PRIORITY = (_TRANSPOSED, 0, 1, 2, 3, 4, 6, 7)
_SAMPLES_PER_AXIS = 256
_NEGATIVE_PENALTY = 0.99
_MIN_CORRELATION = 0.2


class LoadedImage(NamedTuple):
    """An image that no transform has changed since it was loaded."""

    values: np.ndarray  # CHW, with the reader's axis order
    orientation: int = 0  # turns `values` upright, through `apply_orientation`
    displayed: np.ndarray | None = None  # the file as `export` reads it, if that has other values
    declares_text: bool = False
    is_substituted: bool = False  # the reader's values were not gray levels or RGB, so `values` are the displayed ones


def get_meta(image: Any) -> dict[str, Any]:
    return getattr(image, "meta", {})


def is_from_monai_reader(image: Any) -> bool:
    return FILENAME_KEY in get_meta(image) and READ_DIGEST_KEY not in get_meta(image)


def get_source_path(image: Any) -> Path:
    path = Path(get_meta(image)[FILENAME_KEY])
    if not path.is_file():
        raise PPEError(
            f"The image's {FILENAME_KEY} is {path}, which is not a file, so its orientation is unknown; "
            "load it from one file, and keep that file until it is encrypted."
        )
    return path


def is_volume(image: Any) -> bool:
    """Return whether `image` is (1 or 3, H, W, D). In an image from a file, a short last axis holds its colors."""
    shape = tuple(np.shape(image))
    if len(shape) != 4 or shape[0] not in (1, 3) or min(shape[1:3]) <= _MAX_CHANNELS:
        return False
    return shape[3] > (_MAX_CHANNELS if FILENAME_KEY in get_meta(image) else 0)


def to_channel_first(image: Any) -> np.ndarray:
    """Return one image's values as (1 or 3, H, W), from any reader's shape; or a volume's, as they are."""
    values = _to_array(image)
    if is_volume(image):
        return values
    shape = values.shape
    if FILENAME_KEY in get_meta(image) and not (len(shape) == 3 and shape[0] in (1, 3)):
        values = values.squeeze()
        values = values[None] if values.ndim == 2 else np.moveaxis(values, find_channel_axis(shape), 0)
        has_alpha = len(values) in (2, 4) and get_meta(image).get("original_channel_dim") == -1
        values = values[:-1] if has_alpha else values
    check_image_shape(values.shape)
    return values


def check_image_shape(shape: tuple[int, ...]) -> None:
    if len(shape) > 3 or (len(shape) == 3 and min(shape) > _MAX_CHANNELS):
        raise PPEError(
            f"Shape {shape} is a batch or lacks a channel axis, and this transform takes one image of shape "
            "(1 or 3, H, W) or one volume of shape (1 or 3, H, W, D); add EnsureChannelFirst, or use LoadEncrypted."
        )
    if len(shape) != 3 or shape[0] not in (1, 3):
        raise PPEError(f"Expected one image of shape (1 or 3, H, W), not {shape}; put channels first.")


def find_channel_axis(shape: tuple[int, ...]) -> int:
    """Return -1 if the channels come last among the axes of `shape` that are longer than 1, and otherwise 0."""
    lengths = [length for length in shape if length > 1]
    return -1 if len(lengths) == 3 and lengths[0] > _MAX_CHANNELS else 0


def inspect_loaded_image(image: Any) -> LoadedImage:
    """Compare `image` with its file. A bare array, or a format that `export` does not read, is taken as upright."""
    values = to_channel_first(image)
    meta = get_meta(image)
    if not is_from_monai_reader(image):
        return LoadedImage(values, declares_text=meta.get(DECLARES_TEXT_KEY, False))

    path = get_source_path(image)
    with add_path_to_errors(path):
        try:
            (frame,) = read_displayed(path)
        except NotAnImageError:
            return LoadedImage(values)
        except SliceRequiredError as error:
            raise PPEError(
                f"The file has {error.frame_count} slices or frames; load one with ViewerReader(slice='middle')."
            ) from None

    is_dicom = detect_format(path) == "dicom"
    orientation, correlation = _find_orientation(values, frame.pixels, may_be_inverted=is_dicom)
    is_dicom_palette = is_dicom and len(values) < len(frame.pixels)
    if is_dicom_palette or meta.get("mode") in _ENCODED_MODES:
        values = undo_orientation(frame.pixels, orientation)
        return LoadedImage(values, orientation, None, frame.declares_text, is_substituted=True)
    if correlation < _MIN_CORRELATION:
        raise PPEError(
            f"The image's correlation with its file {path} is {correlation:.2f}, so its orientation is unknown; "
            "remove any cast or converter that distorts its values, or load it with ViewerReader."
        )
    is_as_displayed = _has_same_values(apply_orientation(values, orientation), frame.pixels)
    return LoadedImage(values, orientation, None if is_as_displayed else frame.pixels, frame.declares_text)


def undo_orientation(array: np.ndarray, orientation: int) -> np.ndarray:
    """Invert `apply_orientation`. An orientation with a flip is its own inverse."""
    rotation_count = ORIENTATION_COUNT // 2
    return apply_orientation(array, orientation if orientation >= rotation_count else -orientation % rotation_count)


def _to_array(image: Any) -> np.ndarray:
    if not isinstance(image, torch.Tensor):
        return np.asarray(image)
    if getattr(image, "pending_operations", None):
        raise PPEError(
            "The image has pending lazy operations; put this transform in their Compose, which applies them."
        )
    tensor = image.as_tensor() if isinstance(image, MetaTensor) else image
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).detach().cpu().numpy()


def _has_same_values(upright: np.ndarray, displayed: np.ndarray) -> bool:
    """Two JPEG decoders may differ by a fraction of a gray level on average."""
    if upright.shape[1:] != displayed.shape[1:]:
        return False
    return bool(np.abs(upright.astype(np.float32) - displayed).mean() < 1)


def _find_orientation(values: np.ndarray, displayed: np.ndarray, may_be_inverted: bool) -> tuple[int, float]:
    """Return the orientation of `values` that correlates most with `displayed`, and that correlation.

    A window is monotonic, so by the rearrangement inequality no other orientation scores higher than the true one.
    """
    candidates = [
        orientation
        for orientation in _ORIENTATIONS_BY_PRIORITY
        if apply_orientation(values, orientation).shape[1:] == displayed.shape[1:]
    ] or list(_ORIENTATIONS_BY_PRIORITY)  # `displayed` was resampled to square pixels
    sample = _sample_centered_gray(values)
    reference = _sample_centered_gray(displayed)
    covariances = np.array([(apply_orientation(sample, orientation) * reference).sum() for orientation in candidates])
    scores = np.maximum(covariances, -covariances * (1 if may_be_inverted else _NEGATIVE_PENALTY))
    norm = np.linalg.norm(sample) * np.linalg.norm(reference)
    correlation = float(scores.max() / norm) if norm else 1.0  # a constant image contradicts no orientation
    return candidates[np.isclose(scores, scores.max(), rtol=1e-9).argmax()], correlation


def _sample_centered_gray(image: np.ndarray) -> np.ndarray:
    """Sample a square grid that every flip maps onto itself, and subtract its mean."""
    indices = []
    for length in image.shape[1:]:
        first_half = ((np.arange(_SAMPLES_PER_AXIS // 2) + 0.5) * length / _SAMPLES_PER_AXIS).astype(int)
        indices.append(np.concatenate([first_half, length - 1 - first_half[::-1]]))
    gray = np.nan_to_num(image[:, indices[0]][:, :, indices[1]].mean(axis=0, dtype=np.float64))
    return gray - gray.mean()
