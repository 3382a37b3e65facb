"""Distinguish an image from another DICOM object, and from an image whose header is truncated."""

import re

from pydicom import Dataset, uid
from pydicom.datadict import dictionary_has_tag
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.images.readers.common import NotAnImageError

TRUNCATED_HEADER = "The file is truncated before its pixel data; copy it again or remove it."

_NON_IMAGE_MODALITIES = ("SEG", "RTDOSE", "DOC", "SR", "PR", "KO")
_IMAGE_CLASS_NAME = re.compile("(Image|Volume|Map|Analysis) Storage")


def check_is_image(dataset: Dataset, file_size: int) -> None:
    """Raises `NotAnImageError` only on evidence of another type: a truncated header also lacks Rows and Columns."""
    non_image_error = NotAnImageError("a DICOM object that is not an image")
    class_uid = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or ""
    if dataset.get("Modality") in _NON_IMAGE_MODALITIES or class_uid == uid.MRSpectroscopyStorage:
        raise non_image_error
    if dataset.get("Rows") and dataset.get("Columns"):
        return
    sop_class = uid.UID(str(class_uid))
    if sop_class.type == "SOP Class":
        if not _IMAGE_CLASS_NAME.search(sop_class.name):
            raise non_image_error
    elif sop_class:
        if _is_complete_private_object(dataset, file_size):
            raise non_image_error
    elif not dataset.preamble and not _has_standard_element(dataset):
        raise NotAnImageError("not an image")
    raise PPEError(TRUNCATED_HEADER)


def _is_complete_private_object(dataset: Dataset, file_size: int) -> bool:
    """Whether the data set continues past the position of Rows, or else ends exactly with its last element."""
    if "SOPInstanceUID" not in dataset or "Rows" in dataset:
        return False
    last_tag = max(dataset.keys())
    if last_tag > Tag("Rows"):
        return True
    last_element = dataset.get_item(last_tag)
    return not isinstance(last_element, RawDataElement) or last_element.value_tell + last_element.length == file_size


def _has_standard_element(dataset: Dataset) -> bool:
    """pydicom parses any binary file into some elements, but rarely into a complete one of groups 2 or 8."""
    elements = (*dataset.file_meta.values(), *dataset.values())
    return any(
        element.tag.group in (2, 8) and element.tag.element and dictionary_has_tag(element.tag) and element.value
        for element in elements
    )
