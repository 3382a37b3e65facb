"""Display shutters (PS3.3 C.7.6.11 and C.7.6.15), which often hide a label. Their rows and columns count from 1."""

import cv2
import numpy as np

from monai_ppe.owner.images.readers.dicom.tags import FrameTags

_EDGES = ("UpperHorizontal", "LowerHorizontal", "LeftVertical", "RightVertical")
_OVERLAY_ROWS, _OVERLAY_COLUMNS, _OVERLAY_ORIGIN, _OVERLAY_DATA = 0x0010, 0x0011, 0x0050, 0x3000


def compute_visible_mask(tags: FrameTags, height: int, width: int) -> np.ndarray | None:
    """A mask of what every shutter leaves open, or None if there is no shutter.

    A shutter with missing values or no area is ignored, since no viewer can have hidden anything with it.
    """
    mask_factories = {
        "RECTANGULAR": _create_rectangle_mask,
        "CIRCULAR": _create_circle_mask,
        "POLYGONAL": _create_polygon_mask,
        "BITMAP": _create_bitmap_mask,
    }
    shape_names = {name.upper() for name in tags.get_texts("ShutterShape")}
    masks = [create_mask(tags, height, width) for name, create_mask in mask_factories.items() if name in shape_names]
    usable = [mask for mask in masks if mask is not None]
    return np.logical_and.reduce(usable) if usable else None


def _create_rectangle_mask(tags: FrameTags, height: int, width: int) -> np.ndarray | None:
    edges = [tags.get_number(f"Shutter{edge}Edge", np.nan) for edge in _EDGES]
    top, bottom = sorted(edges[:2])
    left, right = sorted(edges[2:])
    if not (top < bottom and left < right):
        return None
    rows, columns = np.ogrid[1 : height + 1, 1 : width + 1]
    return ((top <= rows) & (rows <= bottom)) & ((left <= columns) & (columns <= right))


def _create_circle_mask(tags: FrameTags, height: int, width: int) -> np.ndarray | None:
    """The radius counts pixels along a row, so in tall pixels it spans fewer rows."""
    center = tags.get_numbers("CenterOfCircularShutter")
    radius = tags.get_number("RadiusOfCircularShutter", 0)
    if len(center) != 2 or radius <= 0:
        return None
    pixel_height, pixel_width = tags.get_pixel_shape()
    rows, columns = np.ogrid[1 : height + 1, 1 : width + 1]
    row_offsets = (rows - center[0]) * pixel_height / pixel_width
    column_offsets = columns - center[1]
    return column_offsets**2 <= radius**2 - row_offsets**2


def _create_polygon_mask(tags: FrameTags, height: int, width: int) -> np.ndarray | None:
    numbers = tags.get_numbers("VerticesOfThePolygonalShutter")
    if len(numbers) < 6 or len(numbers) % 2:
        return None
    corners = np.array(numbers).reshape(-1, 2)[:, ::-1] - 1
    if not np.ptp(corners, axis=0).all():
        return None
    mask = np.zeros((height, width), np.uint8)
    cv2.fillPoly(mask, [corners.astype(np.int32)], 1)
    return mask.view(bool)


def _create_bitmap_mask(tags: FrameTags, height: int, width: int) -> np.ndarray | None:
    """An overlay, whose set bits are hidden."""
    group = tags.get("ShutterOverlayGroup")
    if group is None or (group, _OVERLAY_DATA) not in tags.data:
        return None
    rows = tags.data[group, _OVERLAY_ROWS].value
    columns = tags.data[group, _OVERLAY_COLUMNS].value
    top, left = tags.data[group, _OVERLAY_ORIGIN].value if (group, _OVERLAY_ORIGIN) in tags.data else (1, 1)
    element = tags.data[group, _OVERLAY_DATA]
    packed = np.frombuffer(element.value, np.uint8)
    if element.VR == "OW" and tags.byte_order == ">":
        packed = packed.view(np.uint16).byteswap().view(np.uint8)
    hidden = np.unpackbits(packed, bitorder="little")[: rows * columns].reshape(rows, columns)
    translation = np.array([[1, 0, left - 1], [0, 1, top - 1]], float)
    return cv2.warpAffine(hidden, translation, (width, height), flags=cv2.INTER_NEAREST) == 0
