"""Classify a DICOM file as a slice, a volume, a localizer or a dose report, from its header alone."""

import re
from typing import NamedTuple

import numpy as np
from pydicom import Dataset, uid

from monai_ppe.owner.images.readers.common import SERIES_KEYWORDS, VOLUME_MODALITIES, FileRole, SeriesInfo
from monai_ppe.owner.images.readers.dicom.frame_order import parse_numbers
from monai_ppe.owner.images.readers.dicom.functional_groups import Tags, collect_tags

_LPS_TO_RAS = np.array([-1, -1, 1])
_DOSE_REPORT_NAME = re.compile(r"dose[ _-]?(report|info|record|summary|sheet)|patient protocol", re.IGNORECASE)
# MR has no ImageType for a localizer. A "skeletal survey" is a diagnostic series.
_MR_LOCALIZER_NAME = re.compile(r"locali[sz]er|scout|^(smart)?survey|^3[ _-]?pl(ane)?[ _-]?loc", re.IGNORECASE)


class ImagePlane(NamedTuple):
    """A frame's location in RAS coordinates."""

    origin: np.ndarray  # the center of its first pixel, in mm
    directions: np.ndarray  # unit vectors toward the next row and toward the next column
    normal: np.ndarray  # a unit vector whose largest component is positive


def read_series_info(dataset: Dataset) -> SeriesInfo:
    """Return the file's role and position. A malformed position counts as absent."""
    if dataset.get("Modality") not in VOLUME_MODALITIES:
        return SeriesInfo()
    tags = collect_tags([dataset], SERIES_KEYWORDS)
    plane = parse_image_plane(tags)
    role = _classify_file(dataset, tags, has_plane=plane is not None)
    instance_number = next(iter(parse_numbers(tags, "InstanceNumber")), 0)
    if plane is None:
        return SeriesInfo(role, instance_number=instance_number)
    position = round(float(plane.origin @ plane.normal), 3)
    return SeriesInfo(role, tuple(plane.normal.round(4).tolist()), position, instance_number)


def parse_image_plane(tags: Tags) -> ImagePlane | None:
    """Return None if ImagePositionPatient or ImageOrientationPatient is absent, malformed or degenerate."""
    origin = parse_numbers(tags, "ImagePositionPatient")[:3]
    cosines = parse_numbers(tags, "ImageOrientationPatient")[:6]
    if len(origin) < 3 or len(cosines) < 6 or not np.isfinite(origin + cosines).all():
        return None
    directions = np.array([cosines[3:], cosines[:3]]) * _LPS_TO_RAS
    normal = np.cross(*directions)
    length = np.linalg.norm(normal)
    if not 0.9 < length < 1.1:
        return None
    sign = np.sign(normal[np.abs(normal).round(3).argmax()])
    return ImagePlane(np.array(origin) * _LPS_TO_RAS, directions, normal * sign / length)


def _classify_file(dataset: Dataset, tags: Tags, has_plane: bool) -> FileRole:
    image_type = [value.upper() for value in tags.get("ImageType", [])]
    description = " ".join(tags.get("SeriesDescription", []))
    if any(map(_DOSE_REPORT_NAME.search, [description, *image_type])):
        return FileRole.DOSE_REPORT
    if "LOCALIZER" in image_type or (dataset.Modality == "MR" and _MR_LOCALIZER_NAME.search(description)):
        return FileRole.LOCALIZER
    if "MONOCHROME" not in dataset.PhotometricInterpretation:
        return FileRole.IMAGE
    if int(dataset.NumberOfFrames) > 1:
        return FileRole.SLICE if "ConcatenationUID" in tags else FileRole.VOLUME
    is_screen_capture = dataset.get("SOPClassUID") == uid.SecondaryCaptureImageStorage and not has_plane
    return FileRole.IMAGE if is_screen_capture else FileRole.SLICE
