"""DICOM, through pydicom."""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pydicom
from pydicom import Dataset, uid

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.images.readers.common import (
    FileRole,
    Frame,
    FrameSelector,
    Header,
    Source,
    check_frame_count,
    check_pixel_count,
    open_source,
)
from monai_ppe.owner.images.readers.dicom.decoding import TRUNCATED_PIXELS, decode_frame
from monai_ppe.owner.images.readers.dicom.frame_order import compute_frame_order
from monai_ppe.owner.images.readers.dicom.functional_groups import read_frame_tags
from monai_ppe.owner.images.readers.dicom.grayscale import create_grayscale_curve
from monai_ppe.owner.images.readers.dicom.header_dataset import parse_header
from monai_ppe.owner.images.readers.dicom.object_type import TRUNCATED_HEADER, check_is_image
from monai_ppe.owner.images.readers.dicom.palette import apply_palette
from monai_ppe.owner.images.readers.dicom.series_info import read_series_info
from monai_ppe.owner.images.readers.dicom.shutters import compute_visible_mask
from monai_ppe.owner.images.readers.dicom.stored_plane import create_stored_plane
from monai_ppe.owner.images.readers.dicom.tags import FrameTags
from monai_ppe.owner.images.readers.display import compute_color_range, convert_for_display, to_8_bit

_MIN_BYTES_PER_FRAME = 8  # the tag and length of a compressed fragment


def read_header(source: Source, keywords: Collection[str]) -> Header:
    dataset = read_dataset(source, stop_before_pixels=True)
    return Header(
        longest_edge=max(dataset.Rows, dataset.Columns),
        frame_count=int(dataset.NumberOfFrames),
        may_be_color="MONOCHROME" not in dataset.PhotometricInterpretation,
        identity=Identity.from_dataset(dataset),
        frame_tags=read_frame_tags(dataset, keywords) if keywords else (),
        frame_order=compute_frame_order(dataset),
        series_info=read_series_info(dataset),
    )


def read_frames(source: Source, select: FrameSelector) -> Iterator[Frame]:
    dataset = read_dataset(source, stop_before_pixels=False)
    declares_text = has_burned_in_annotation(dataset)
    is_slice = "MONOCHROME" in dataset.PhotometricInterpretation and read_series_info(dataset).role != FileRole.IMAGE
    for index in select(compute_frame_order(dataset)):
        tags = FrameTags(dataset, index)
        stored = decode_frame(dataset, index)
        read_plane = partial(create_stored_plane, stored, tags) if is_slice and stored.ndim == 2 else None
        yield Frame(index, display_frame(stored, tags), declares_text, read_plane)


def display_frame(stored: np.ndarray, tags: FrameTags) -> np.ndarray:
    """Return a decoded frame as a viewer displays it: uint8 CHW, with square pixels."""
    return convert_for_display(_render_frame(stored, tags), *tags.get_pixel_shape())


def has_burned_in_annotation(dataset: Dataset) -> bool:
    return str(dataset.get("BurnedInAnnotation", "")).strip().upper() == "YES"


def _render_frame(stored: np.ndarray, tags: FrameTags) -> np.ndarray:
    """Stored values as uint8 HW or HWC, black behind any shutter."""
    visible = compute_visible_mask(tags, *stored.shape[:2])
    visible_values = stored if visible is None else stored[visible]
    bits = tags.get("BitsStored")
    if tags.get("PhotometricInterpretation") == "PALETTE COLOR":
        pixels = apply_palette(stored, tags)
    elif stored.ndim == 2:
        pixels = to_8_bit(stored, create_grayscale_curve(visible_values, tags))
    elif bits == 8 and stored.dtype == np.uint8:
        pixels = stored
    else:
        pixels = to_8_bit(stored, compute_color_range(visible_values, bits).compute_brightness)
    if visible is None:
        return pixels
    return pixels * (visible if pixels.ndim == 2 else visible[..., None])


def read_dataset(source: Source, stop_before_pixels: bool) -> Dataset:
    """Parse an image file, and fill in its default values. Raises `PPEError` if it is truncated or past a limit."""
    with open_source(source) as file:
        dataset = parse_header(file) if stop_before_pixels else pydicom.dcmread(file, force=True)
        parsed_size = file.tell()
        file_size = file.seek(0, 2)
    check_is_image(dataset, file_size)
    check_pixel_count(dataset.Rows, dataset.Columns)
    _fill_in_defaults(dataset)
    is_deflated = dataset.file_meta.TransferSyntaxUID == uid.DeflatedExplicitVRLittleEndian  # read whole, to inflate it
    if stop_before_pixels and parsed_size >= file_size and not is_deflated:
        raise PPEError(TRUNCATED_HEADER)
    _check_frames_fit(dataset, file_size)
    return dataset


def _fill_in_defaults(dataset: Dataset) -> None:
    """Old files omit attributes that have their default value."""
    if not dataset.file_meta.get("TransferSyntaxUID"):
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    defaults = {
        "NumberOfFrames": 1,
        "SamplesPerPixel": 1,
        "PixelRepresentation": 0,
        "PlanarConfiguration": 0,
        "BitsStored": dataset.get("BitsAllocated"),
        "PhotometricInterpretation": "MONOCHROME2",
    }
    for keyword, default in defaults.items():
        value = dataset.get(keyword)
        if not value and value != default:
            setattr(dataset, keyword, default)


def _check_frames_fit(dataset: Dataset, file_size: int) -> None:
    """Reject a NumberOfFrames that `file_size` cannot hold, before any work is scheduled per frame."""
    count = int(dataset.NumberOfFrames)
    check_frame_count(count)
    syntax = dataset.file_meta.TransferSyntaxUID
    if count == 1 or not syntax.is_transfer_syntax or syntax.is_deflated:
        return
    frame_size = (
        _MIN_BYTES_PER_FRAME if syntax.is_compressed else dataset.Rows * dataset.Columns * dataset.BitsAllocated / 8
    )
    if count * frame_size > file_size:
        raise PPEError(TRUNCATED_PIXELS)
