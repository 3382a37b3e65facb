"""Convert between arrays and tensors without importing torch."""

import sys
from typing import Any

import numpy as np

from monai_ppe.core.errors import PPEError


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")  # a caller with a tensor has imported it
    return torch is not None and isinstance(value, torch.Tensor)


def is_on_device(value: Any) -> bool:
    return is_tensor(value) and value.device.type != "cpu"


def check_pixel_dtype(images: Any) -> str:
    """Return the name of the dtype of `images`, which must be uint8 or uint16."""
    if isinstance(images, np.ndarray) and images.dtype == np.uint8:  # NumPy is slow to compute a dtype's name
        return "uint8"
    dtype = str(images.dtype).removeprefix("torch.") if is_tensor(images) else np.asarray(images).dtype.name
    if dtype not in ("uint8", "uint16"):
        raise PPEError(
            f"Pixels must be uint8 or uint16, not {dtype}. Use LoadEncrypted for files, "
            "or quantize an array first: scale it to 0 to 255, round it, and cast it to uint8."
        )
    return dtype


def to_pixel_array(images: Any) -> np.ndarray:
    """Convert an array or a tensor to a contiguous uint8 or uint16 array."""
    dtype = check_pixel_dtype(images)
    if is_tensor(images):
        images = images.detach().cpu().numpy()
    return np.ascontiguousarray(images, dtype)


def convert_like(reference: Any, array: np.ndarray) -> Any:
    """If `reference` is a tensor, convert `array` to a tensor on its device; otherwise return `array`."""
    if not is_tensor(reference):
        return array
    return sys.modules["torch"].from_numpy(array).to(reference.device)


def count_slices(images: Any) -> int | None:
    """Return D for a batch of shape (N, C, H, W, D), and None for a batch of 2-D images."""
    shape = np.shape(images)
    return int(shape[4]) if len(shape) == 5 else None


def flatten_slices(images: Any) -> Any:
    """Convert (N, C, H, W, D) to (N * D, C, H, W). A batch of 2-D images is returned as it is."""
    if count_slices(images) is None:
        return images
    volumes = _move_axis(images, 4, 1)
    return volumes.reshape(-1, *volumes.shape[2:])


def unflatten_slices(slices: Any, slice_count: int | None) -> Any:
    """Invert `flatten_slices`, given the result of `count_slices`."""
    if slice_count is None:
        return slices
    return _move_axis(slices.reshape(-1, slice_count, *slices.shape[1:]), 1, 4)


def _move_axis(values: Any, source: int, destination: int) -> Any:
    return values.movedim(source, destination) if is_tensor(values) else np.moveaxis(values, source, destination)
