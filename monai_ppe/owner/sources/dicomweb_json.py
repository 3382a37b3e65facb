"""Read the DICOM JSON model (PS3.18 Annex F)."""

import io
import json
import warnings
from collections.abc import Iterable
from typing import Any

from monai_ppe.owner.sources.dicomweb_errors import RequestError

type Attributes = dict[str, Any]  # one data set, by upper-case hexadecimal tag

_BINARY_NUMBER_VRS = ("US", "SS", "UL", "SL", "UV", "SV", "FL", "FD", "AT")
_BULK_VRS = ("OB", "OD", "OF", "OL", "OV", "OW")


def parse_datasets(body: bytes) -> list[Attributes]:
    """Servers also send one data set without its array, and no results as an empty body or as null."""
    try:
        parsed = json.loads(body.decode("utf-8-sig", errors="replace").strip() or "null") or []
    except ValueError:
        parsed = None
    datasets = [parsed] if isinstance(parsed, dict) else parsed
    if not isinstance(datasets, list) or not all(isinstance(dataset, dict) for dataset in datasets):
        raise RequestError("The PACS sent a response that is not DICOM JSON; tell its administrator.")
    return [{tag.upper(): element for tag, element in dataset.items()} for dataset in datasets]


def get_text(attributes: Attributes, keyword: str) -> str:
    """The first value of an attribute, or "" if it has none."""
    element = attributes.get(_format_tag(keyword))
    values = element.get("Value") if isinstance(element, dict) else None
    value = values[0] if isinstance(values, list) and values else values
    return "" if value in (None, []) else str(value).rstrip("\0 ")


def get_count(attributes: Attributes, keyword: str) -> int | None:
    """None if the server gives no count. Some give 0 for one that they do not compute."""
    text = get_text(attributes, keyword).strip()
    return (int(text) or None) if text.isdecimal() else None


def encode_header(attributes: Attributes, keywords: Iterable[str]) -> bytes:
    """The attributes in `keywords`, as a DICOM file without pixel data. Raises `ValueError` if one is malformed."""
    from pydicom import Dataset, FileMetaDataset, uid

    tags = {_format_tag(keyword) for keyword in ("SpecificCharacterSet", *keywords)}
    buffer = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):  # they can quote patient details
            selected = _normalize_attributes({tag: attributes[tag] for tag in tags & attributes.keys()})
            dataset = Dataset.from_json(selected)
            if not _is_encodable(selected):
                dataset.SpecificCharacterSet = "ISO_IR 192"
            dataset.preamble = bytes(128)
            dataset.file_meta = FileMetaDataset()
            # The reader does not compare a deflated file's size with its pixel data.
            dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
            dataset.save_as(buffer)
    except Exception as error:  # pydicom raises many types
        raise ValueError("malformed DICOM JSON") from error
    return buffer.getvalue()


def _normalize_attributes(attributes: Attributes) -> Attributes:
    """Drop private and bulk elements, and turn an empty number, written as "" or null, into an empty value."""
    normalized = {}
    for tag, element in attributes.items():
        vr = element["vr"]
        is_private = int(tag[:4], 16) % 2 == 1
        if is_private or vr in _BULK_VRS:
            continue
        if "BulkDataURI" in element or "\ufffd" in str(element.get("Value") if vr != "SQ" else ""):
            raise ValueError(f"{tag} is not inline, or is not UTF-8")
        values = element.get("Value") or []
        if vr == "SQ":
            values = [_normalize_attributes(item or {}) for item in values]
        elif vr in ("DS", "IS", *_BINARY_NUMBER_VRS):
            values = [value for value in values if value is not None and str(value).strip()]
        normalized[tag] = element | {"Value": values} if "Value" in element else element
    return normalized


def _is_encodable(attributes: Attributes) -> bool:
    """JSON is always UTF-8, and some servers still name the character set of the stored file."""
    from pydicom.charset import python_encoding

    character_set = get_text(attributes, "SpecificCharacterSet")
    encoding = python_encoding.get(character_set, "ascii") if character_set else "ascii"
    try:
        json.dumps(attributes, ensure_ascii=False).encode(encoding)
    except UnicodeEncodeError:
        return False
    return True


def _format_tag(keyword: str) -> str:
    from pydicom.datadict import keyword_dict

    return f"{keyword_dict[keyword]:08X}"
