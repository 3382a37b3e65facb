"""Read a DICOM header with pydicom's element parser, without the overhead of `dcmread` and of attribute access.

That overhead is most of the time that a header takes, and a scan reads every header of its source.
"""

import io
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, BinaryIO

import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR, keyword_dict
from pydicom.dataelem import DataElement, RawDataElement, convert_raw_data_element
from pydicom.filereader import data_element_generator, read_dataset, read_preamble
from pydicom.tag import BaseTag

_TAGS: dict[Any, Any] = keyword_dict
_PIXEL_DATA_TAGS = {keyword_dict[keyword] for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")}
_ENCODED_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_PREFIX_SIZE = 128 * 1024  # bytes
_LITTLE_ENDIAN_SYNTAXES = {
    syntax for syntax in uid.AllTransferSyntaxes if syntax.is_little_endian and not syntax.is_deflated
}
# Many files share these values, and their conversion depends on no other element.
_SHARED_KEYWORDS = (
    *("TransferSyntaxUID", "SOPClassUID", "SpecificCharacterSet", "Modality", "ImageType", "NumberOfFrames"),
    *("Rows", "Columns", "SamplesPerPixel", "PhotometricInterpretation", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "PixelRepresentation"),
)
_SHARED_TAGS = {_TAGS[keyword] for keyword in _SHARED_KEYWORDS}
_MAX_SHARED_LENGTH = 256  # bytes, which bounds the cache


class HeaderDataset(Dataset):
    """A `Dataset` with faster access by keyword. Its elements may be shared, so replace one instead of changing it."""

    def get(self, key: Any, default: Any = None) -> Any:
        if (tag := _TAGS.get(key)) is None:
            return super().get(key, default)
        return self[tag].value if tag in self._dict else default

    def get_item(self, key: Any, *, keep_deferred: bool = False) -> Any:
        element = self._dict.get(_TAGS.get(key, key))
        return self[key] if element is not None and element.value is None else element

    def __contains__(self, name: Any) -> bool:
        return _TAGS.get(name, name) in self._dict

    def __getattr__(self, name: str) -> Any:
        tag = _TAGS.get(name)
        return self[tag].value if tag is not None and tag in self._dict else super().__getattr__(name)

    def __getitem__(self, key: Any) -> Any:
        tag = _TAGS.get(key, key)
        element = self._dict[tag]
        if not isinstance(element, RawDataElement):
            return element
        if tag in _SHARED_TAGS and element.length <= _MAX_SHARED_LENGTH:
            self._dict[tag] = _convert_element(int(tag), element.VR, element.value, element.is_little_endian)
            return self._dict[tag]
        return super().__getitem__(tag)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _TAGS:
            self._dict[_TAGS[name]] = _create_element(name, value)
        else:
            object.__setattr__(self, name, value)


def parse_header(file: BinaryIO) -> Dataset:
    """Return what `dcmread(file, force=True, stop_before_pixels=True)` does, and leave `file` at the same position."""
    prefix = io.BytesIO(file.read(_PREFIX_SIZE))  # the parser calls `tell` for each element, a system call on a file
    with suppress(Exception):  # the prefix may end inside a sequence; `dcmread` raises any real error again
        if (header := _parse_usual_header(prefix)) is not None:
            file.seek(prefix.tell())
            return header
    file.seek(0)
    return pydicom.dcmread(file, force=True, stop_before_pixels=True)


def _parse_usual_header(prefix: io.BytesIO) -> Dataset | None:
    """Return None unless `prefix` holds a whole image header, in an encoding that needs no detection."""
    preamble = read_preamble(prefix, force=False)
    meta_elements = data_element_generator(prefix, False, True, stop_when=_is_after_file_meta)
    file_meta = _create_dataset(meta_elements)
    syntax = str(file_meta.get("TransferSyntaxUID"))
    has_command_set = _peek_bytes(prefix, 2) == bytes(2)
    if syntax not in _LITTLE_ENDIAN_SYNTAXES or has_command_set:
        return None

    body = read_dataset(prefix, syntax == uid.ImplicitVRLittleEndian, True, stop_when=_is_pixel_data)
    if _peek_bytes(prefix, len(_ENCODED_PIXEL_DATA_TAG)) != _ENCODED_PIXEL_DATA_TAG:
        return None
    header = _create_dataset(body.values())
    header.set_original_encoding(syntax == uid.ImplicitVRLittleEndian, True, body.original_character_set)
    header.file_meta = file_meta  # type: ignore[assignment]
    header.preamble = preamble
    return header


def _create_dataset(elements: Iterable[DataElement | RawDataElement]) -> HeaderDataset:
    """Plain integers are the keys, because comparing two `BaseTag` objects runs Python code."""
    elements_by_tag: dict[Any, Any] = {int(element.tag): element for element in elements}
    return HeaderDataset(elements_by_tag)


def _peek_bytes(prefix: io.BytesIO, count: int) -> bytes:
    return prefix.getvalue()[prefix.tell() : prefix.tell() + count]


def _is_after_file_meta(tag: BaseTag, vr: str | None, length: int) -> bool:
    return tag >> 16 != 2


def _is_pixel_data(tag: BaseTag, vr: str | None, length: int) -> bool:
    return tag in _PIXEL_DATA_TAGS


@lru_cache(maxsize=1024)
def _convert_element(tag: int, vr: str | None, value: bytes | None, is_little_endian: bool) -> DataElement:
    raw_element = RawDataElement(BaseTag(tag), vr, len(value or b""), value, 0, vr is None, is_little_endian)
    return convert_raw_data_element(raw_element)


@lru_cache(maxsize=64)
def _create_element(keyword: str, value: Any) -> DataElement:
    return DataElement(_TAGS[keyword], dictionary_VR(keyword), value)
