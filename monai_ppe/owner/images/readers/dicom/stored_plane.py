"""A gray DICOM frame as stored values and their rescale, with no window."""

import numpy as np

from monai_ppe.owner.images.readers.dicom.grayscale import create_modality_curve, create_padding_test, is_stretched
from monai_ppe.owner.images.readers.dicom.shutters import compute_visible_mask
from monai_ppe.owner.images.readers.dicom.tags import FrameTags
from monai_ppe.owner.images.readers.real_values import Rescale, StoredPlane, get_plane_dtype

_AIR_HU = -1000


def create_stored_plane(stored: np.ndarray, tags: FrameTags) -> StoredPlane:
    """Return the plane of a decoded frame, in which bright padding and whatever a shutter hides are background."""
    is_ct = tags.get("Modality") == "CT"
    values = stored
    # HU do not depend on the display polarity. Other units are arbitrary, so they are inverted as a viewer would.
    if not is_ct and tags.get("PhotometricInterpretation") == "MONOCHROME1" and stored.dtype.kind in "iu":
        values = ~stored if stored.dtype.kind == "i" else 2 ** tags.get("BitsStored") - 1 - stored
    rescale = Rescale(tags.get_number("RescaleSlope", 1) or 1, tags.get_number("RescaleIntercept", 0))
    if tags.get("ModalityLUTSequence"):
        values, rescale = create_modality_curve(tags)(values), Rescale()
    values = values.astype(get_plane_dtype(values.dtype), copy=False)

    background = _AIR_HU if is_ct else 0
    visible = compute_visible_mask(tags, *stored.shape)
    if tags.get("PixelPaddingValue") is not None:
        is_padding = create_padding_test(tags)(stored)
        # Dark padding keeps its value, as it does in a conversion to NIfTI.
        if is_padding.any() and rescale.apply(values.flat[is_padding.argmax()]) > background:
            visible = ~is_padding if visible is None else visible & ~is_padding
    if visible is not None:
        stored_background = (background - rescale.intercept) / rescale.slope
        if values.dtype.kind != "f":
            limits = np.iinfo(values.dtype)
            stored_background = np.clip(round(stored_background), limits.min, limits.max)
        values = np.where(visible, values, values.dtype.type(stored_background))
    return StoredPlane(
        values, rescale, tuple(tags.get_pixel_shape()), needs_window=is_ct and is_stretched(stored, tags)
    )
