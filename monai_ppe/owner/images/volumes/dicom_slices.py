"""Decode the frames of a DICOM file as slices, with the attributes that position them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers import translate_library_errors
from monai_ppe.owner.images.readers.dicom import display_frame, has_burned_in_annotation, read_dataset
from monai_ppe.owner.images.readers.dicom.decoding import decode_frame
from monai_ppe.owner.images.readers.dicom.functional_groups import Tags, read_frame_tags
from monai_ppe.owner.images.readers.dicom.series_info import ImagePlane, parse_image_plane
from monai_ppe.owner.images.readers.dicom.stored_plane import create_stored_plane
from monai_ppe.owner.images.readers.dicom.tags import FrameTags
from monai_ppe.owner.images.readers.real_values import Rescale
from monai_ppe.owner.images.volumes.volume import FrameCallback, SliceSource, VolumeFile
from monai_ppe.owner.images.volumes.windows import Window

# The attributes that distinguish several volumes in one series, with what they enumerate. The most specific is first.
DIMENSION_NAMES = {
    "EchoNumbers": "echoes",
    "EchoTime": "echoes",
    "EffectiveEchoTime": "echoes",
    "DiffusionBValue": "b-values",
    "TemporalPositionIdentifier": "time points",
    "TemporalPositionIndex": "time points",
    "NominalPercentageOfCardiacPhase": "time points",
    "ComplexImageComponent": "image types",
    "ImageType": "image types",
    "SequenceName": "sequences or b-values",
    "StackID": "stacks",
    "AcquisitionNumber": "acquisitions or time points",
    "TriggerTime": "time points",
    "FrameReferenceTime": "time points",
}
_KEYWORDS = ("ImagePositionPatient", "ImageOrientationPatient", "SeriesInstanceUID", "SOPInstanceUID", *DIMENSION_NAMES)


class DicomSlice(NamedTuple):
    pixels: np.ndarray  # HW; integers of up to 16 bits, or float32
    rescale: Rescale
    plane: ImagePlane
    pixel_spacing: tuple[float, ...]  # between rows, and between columns
    tags: Tags
    modality: str
    window: Window | None
    declares_text: bool
    source: SliceSource
    file_name: str


def read_slices(file: VolumeFile, file_index: int, on_frame: FrameCallback | None = None) -> Iterator[DicomSlice]:
    """Yield the selected frames in stored order. Raises `PPEError` for a frame that cannot be a slice."""
    dataset = read_dataset(file.source, stop_before_pixels=False)
    if "MONOCHROME" not in dataset.PhotometricInterpretation or dataset.SamplesPerPixel != 1:
        raise PPEError("The file is in color, and a volume must be gray; export its images with --slice all.")
    frame_tags = read_frame_tags(dataset, _KEYWORDS)
    modality = str(dataset.get("Modality") or "OT")
    for frame in sorted(file.frame_indices) or range(len(frame_tags)):
        if "MOSAIC" in frame_tags[frame].get("ImageType", []):
            raise PPEError("The file is a mosaic of several slices; convert the series to NIfTI, as with dcm2niix.")
        plane = parse_image_plane(frame_tags[frame])
        if plane is None:
            raise PPEError(
                "The file has no valid ImagePositionPatient and ImageOrientationPatient, so its slices cannot be "
                "ordered; restore those tags, or export separate images with --slice all."
            )
        tags = FrameTags(dataset, frame)
        stored = decode_frame(dataset, frame)
        stored_plane = create_stored_plane(stored, tags)
        if on_frame:
            with suppress(PPEError), translate_library_errors():  # a volume does not use a malformed VOI LUT
                on_frame(SliceSource(file_index, frame), display_frame(stored, tags))
        window = Window(tags.get_number("WindowCenter", np.nan), tags.get_number("WindowWidth", 0))
        yield DicomSlice(
            pixels=stored_plane.values,
            rescale=stored_plane.rescale,
            plane=plane,
            pixel_spacing=stored_plane.pixel_spacing,
            tags=frame_tags[frame],
            modality=modality,
            window=window if window.is_valid else None,
            declares_text=has_burned_in_annotation(dataset),
            source=SliceSource(file_index, frame),
            file_name=file.name,
        )
