"""The tags that apply to one frame, as plain values."""

from typing import Any

from pydicom import Dataset
from pydicom.datadict import dictionary_VR, tag_for_keyword
from pydicom.dataelem import RawDataElement

from monai_ppe.core.errors import PPEError

_GROUPS = (
    "PixelValueTransformationSequence",
    "FrameVOILUTSequence",
    "PixelMeasuresSequence",
    "FrameDisplayShutterSequence",
)


class FrameTags:
    """Looks in the frame's own functional groups, then the shared ones, then the top level. Empty means absent."""

    def __init__(self, data: Dataset, frame: int) -> None:
        own_groups = (data.get("PerFrameFunctionalGroupsSequence") or [])[frame : frame + 1]
        shared_groups = data.get("SharedFunctionalGroupsSequence") or []
        self._datasets = [
            item for group in (*own_groups, *shared_groups) for keyword in _GROUPS for item in group.get(keyword) or []
        ]
        self._datasets.append(data)
        self.data = data
        self.byte_order = ">" if data.original_encoding[1] is False else "<"

    def get(self, keyword: str) -> Any:
        tag = tag_for_keyword(keyword)
        for dataset in self._datasets:
            if tag in dataset and not dataset[tag].is_empty:
                return dataset[tag].value
        return None

    def get_texts(self, keyword: str) -> list[str]:
        """Each of a tag's values, as it is written."""
        tag = tag_for_keyword(keyword)
        for dataset in self._datasets:
            if tag is not None and tag in dataset and (texts := read_texts(dataset, tag)):
                return texts
        return []

    def get_numbers(self, keyword: str) -> list[float]:
        """Some scanners write numbers with their country's decimal comma."""
        try:
            return [float(text.replace(",", ".")) for text in self.get_texts(keyword)]
        except ValueError:
            raise PPEError(f"The file's {keyword} is not a number; correct that tag, or remove the file.") from None

    def get_number(self, keyword: str, default: float) -> float:
        return next(iter(self.get_numbers(keyword)), default)

    def get_pixel_shape(self) -> list[float]:
        """A pixel's height and width, in any unit."""
        shapes = (self.get_numbers(keyword) for keyword in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"))
        return next((shape for shape in shapes if len(shape) == 2 and min(shape) > 0), [1, 1])


def read_texts(dataset: Dataset, tag: int) -> list[str]:
    """The non-empty values of an element, as they are written."""
    element = dataset.get_item(tag)
    values: list[Any]
    if isinstance(element, RawDataElement) and dictionary_VR(tag) in ("DS", "IS"):
        values = (element.value or b"").decode("latin-1").split("\\")  # pydicom refuses a comma
    elif dataset[tag].is_empty:
        values = []
    else:
        values = dataset[tag].value if dataset[tag].VM > 1 else [dataset[tag].value]
    texts = (str(value).strip(" \0") for value in values)
    return [text for text in texts if text]
