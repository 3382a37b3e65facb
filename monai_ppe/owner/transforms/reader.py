"""The export's reader, for MONAI's `LoadImage`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3
from monai.data import ImageReader
from monai.utils import ensure_tuple

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers import read_displayed
from monai_ppe.owner.images.readers.common import SliceRequiredError
from monai_ppe.owner.images.volumes import WindowRequiredError

READ_DIGEST_KEY = "ppe_read_digest"  # in the metadata: proves that the pixels are unchanged
DECLARES_TEXT_KEY = "ppe_declares_text"  # in the metadata: whether the file declares burned-in text


class ViewerReader(ImageReader):
    """Reads DICOM, NIfTI and raster images as a viewer displays them, and as `export` does.

    `LoadImage` then returns a (1 or 3, H, W) image from 0 to 255, or fails with a `PPEError` as the cause if the file
    cannot be decoded.

    Args:
        slice: `"middle"` or a zero-based frame index; required for a volume or multi-frame file.

    Raises:
        PPEError: if `slice` is invalid.

    Example:
        ```python
        image = LoadImage(ViewerReader(), dtype=None)("study/IM0001")  # without dtype=None, MONAI casts to float
        ```
    """

    def __init__(self, slice: str | int | None = None) -> None:
        super().__init__()
        check_slice(slice)
        self.slice = slice

    def verify_suffix(self, filename: Any) -> bool:
        return True

    def read(self, data: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Defer decoding to `get_data`: an error here would make `LoadImage` fall back to MONAI's own readers."""
        return ensure_tuple(data)

    def get_data(self, img: tuple[Any, ...]) -> tuple[np.ndarray, dict[str, Any]]:
        if len(img) != 1:
            raise PPEError(f"ViewerReader reads one file at a time, not {len(img)}.")
        with add_path_to_errors(img[0]):
            (frame,) = read_displayed(Path(img[0]), self.slice)
        meta = {
            "spatial_shape": np.array(frame.pixels.shape[1:]),
            "original_channel_dim": 0,
            READ_DIGEST_KEY: compute_pixel_digest(frame.pixels),
            DECLARES_TEXT_KEY: frame.declares_text,
        }
        return frame.pixels, meta


def compute_pixel_digest(pixels: np.ndarray) -> str:
    """The digest is the same after a cast to float32, which `LoadImage` applies by default."""
    return blake3(np.ascontiguousarray(pixels, np.float32).view(np.uint8).data).hexdigest(16) + str(pixels.shape)


def check_slice(slice: object) -> None:
    if slice not in (None, "middle") and not isinstance(slice, int):
        raise PPEError(f"slice must be 'middle' or a zero-based frame index, not {slice!r}.")


@contextmanager
def add_path_to_errors(path: str | Path) -> Iterator[None]:
    """Name `path` in any `PPEError`, and the parameter `slice` or `window` if it is missing."""
    try:
        yield
    except SliceRequiredError as error:
        raise PPEError(
            f"{path} has {error.frame_count} slices or frames and slice is None; pass slice='middle' or slice=N."
        ) from None
    except WindowRequiredError:
        raise PPEError(
            f"{path} is CT and has no window of its own; pass window='soft-tissue', another name, or 'CENTER,WIDTH'."
        ) from None
    except PPEError as error:
        raise PPEError(f"{path}: {error}") from None
