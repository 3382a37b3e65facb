"""The patient, study and instance identifiers of a DICOM file. They never leave the owner."""

import ast
import base64
import io
import json
import re
from functools import lru_cache
from typing import Any, NamedTuple, Self

# The DICOM keyword of each field of `Identity`.
KEYWORDS = {
    "patient": "PatientID",
    "issuer": "IssuerOfPatientID",
    "patient_name": "PatientName",
    "birth_date": "PatientBirthDate",
    "sex": "PatientSex",
    "study": "StudyInstanceUID",
    "study_date": "StudyDate",
    "study_time": "StudyTime",
    "study_id": "StudyID",
    "study_description": "StudyDescription",
    "referrer": "ReferringPhysicianName",
    "accession": "AccessionNumber",
    "series": "SeriesInstanceUID",
    "uid": "SOPInstanceUID",
    "sop_class": "SOPClassUID",
    "modality": "Modality",
    "view": "ViewPosition",
    "body_part": "BodyPartExamined",
}

# The elements that identify a patient and a study to a PACS. A report must have the bytes that its images have.
COPIED_TEXT_KEYWORDS = (
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "StudyID",
    "StudyDescription",
    "ReferringPhysicianName",
    "AccessionNumber",
)
COPIED_SEQUENCE_KEYWORDS = ("IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence")

_PLAIN_TEXT = re.compile(rb"(?:[\w.^/-][\w .^/-]*)?\0?")  # the same in every character set, and not padded on the left
_PYTHON_LIST = re.compile(r"\['[^'\\]*'(?:, '[^'\\]*')+\]")  # how releases up to 0.4.3 stored several values


class Identity(NamedTuple):
    """Fields of a DICOM header, as text. An absent field is empty, as are all fields of a non-DICOM file."""

    patient: str = ""
    issuer: str = ""
    patient_name: str = ""
    birth_date: str = ""
    sex: str = ""
    study: str = ""
    study_date: str = ""
    study_time: str = ""
    study_id: str = ""
    study_description: str = ""
    referrer: str = ""
    accession: str = ""
    series: str = ""
    uid: str = ""
    sop_class: str = ""
    modality: str = ""
    view: str = ""
    body_part: str = ""

    # Releases up to 0.4.3 did not store these two.
    frame_count: int = 0
    encoded_elements: str = ""  # the character set, and the copied elements that the fields above cannot reproduce

    @classmethod
    def from_dataset(cls, dataset: Any) -> Self:
        """Read a pydicom data set."""
        encoded_elements = _encode_elements(dataset)  # first, because reading a value makes pydicom drop its bytes
        fields = {name: _read_text(dataset, keyword) for name, keyword in KEYWORDS.items()}
        return cls(**fields, frame_count=int(dataset.get("NumberOfFrames") or 1), encoded_elements=encoded_elements)

    @classmethod
    def from_json(cls, text: str | None) -> Self:
        fields = json.loads(text or "{}")
        if "frame_count" not in fields:
            fields = {name: _join_python_list(value) for name, value in fields.items()}
        return cls(**fields)

    def to_json(self) -> str:
        filled = {name: value for name, value in zip(self._fields, self) if value}
        return json.dumps(filled)

    def decode_elements(self) -> Any:
        """`encoded_elements` as a pydicom data set, whose `get_item` gives the source's bytes."""
        from pydicom.filereader import read_dataset

        encoded = io.BytesIO(base64.b64decode(self.encoded_elements))
        return read_dataset(encoded, is_implicit_VR=True, is_little_endian=True)


def _encode_elements(dataset: Any) -> str:
    """Base64 of a data set in Implicit VR Little Endian."""
    elements = [dataset[keyword] for keyword in COPIED_SEQUENCE_KEYWORDS if keyword in dataset]
    for keyword in COPIED_TEXT_KEYWORDS:
        element = dataset.get_item(keyword)
        if element is not None and element.value and not _is_plain_text(element.value):
            elements.append(element)
    character_set = dataset.get("SpecificCharacterSet")
    if not elements and isinstance(character_set, str):
        return _encode_character_set(character_set)
    if "SpecificCharacterSet" in dataset:
        elements.append(dataset["SpecificCharacterSet"])
    return _write_elements(elements, character_set) if elements else ""


@lru_cache(maxsize=32)  # most files have no other element to encode
def _encode_character_set(character_set: str) -> str:
    from pydicom import DataElement

    return _write_elements([DataElement("SpecificCharacterSet", "CS", character_set)], character_set)


def _write_elements(elements: list[Any], character_set: Any) -> str:
    from pydicom.filebase import DicomBytesIO
    from pydicom.filewriter import write_data_element

    encoded = DicomBytesIO()
    encoded.is_implicit_VR = True
    encoded.is_little_endian = True
    for element in sorted(elements, key=lambda element: element.tag):
        write_data_element(encoded, element, character_set)
    return base64.b64encode(encoded.getvalue()).decode()


def _is_plain_text(value: object) -> bool:
    return isinstance(value, bytes) and _PLAIN_TEXT.fullmatch(value) is not None


def _read_text(dataset: Any, keyword: str) -> str:
    """Plain ASCII bypasses pydicom's value conversion, which would take as long as parsing the whole header."""
    element = dataset.get_item(keyword)
    if element is None:
        return ""
    if _is_plain_text(element.value):
        return element.value.decode().strip(" \0")
    element = dataset[keyword]
    values = element.value if element.VM > 1 else [element.value or ""]
    return "\\".join(map(str, values)).strip()


def _join_python_list(value: Any) -> Any:
    is_list = isinstance(value, str) and _PYTHON_LIST.fullmatch(value)
    return "\\".join(ast.literal_eval(value)) if is_list else value
