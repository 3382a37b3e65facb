"""Give a report the patient and study elements of its images, so that a PACS stores it in their study."""

from contextlib import suppress

from pydicom import DataElement, Dataset, config
from pydicom.charset import python_encoding
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import DA, TM

from monai_ppe.core.errors import PPEError
from monai_ppe.owner.common.dicom_identifiers import COPIED_SEQUENCE_KEYWORDS, COPIED_TEXT_KEYWORDS, KEYWORDS, Identity

_UTF_8 = "ISO_IR 192"
_OPTIONAL_KEYWORDS = ("IssuerOfPatientID", "StudyDescription")
_NARROWER_THAN_CODEC = ("", "ISO_IR 6", "ISO_IR 13", "ISO 2022 IR 6", "ISO 2022 IR 13")  # Python encodes more
_FIELDS = {keyword: field for field, keyword in KEYWORDS.items()}


def build_patient_header(identity: Identity) -> Dataset:
    """The elements, decoded. A date, time or sex that is not valid DICOM is empty, so that the report is valid."""
    source_elements = identity.decode_elements()
    header = Dataset()
    for keyword in (*COPIED_TEXT_KEYWORDS, *COPIED_SEQUENCE_KEYWORDS):
        if keyword in source_elements:
            header.add(source_elements[keyword])
        elif keyword in _FIELDS:
            text = getattr(identity, _FIELDS[keyword])
            if text or keyword not in _OPTIONAL_KEYWORDS:
                header.add(_make_element(keyword, text))
    header.decode()  # the items of a sequence are decoded on first use, and would then take the report's character set
    header.add(_make_element("StudyInstanceUID", identity.study))
    header.PatientSex = identity.sex if identity.sex in ("M", "F", "O") else ""
    header.PatientBirthDate = _keep_if_valid(DA, identity.birth_date)
    header.StudyDate = _keep_if_valid(DA, identity.study_date)
    header.StudyTime = _keep_if_valid(TM, identity.study_time.replace(":", ""))
    return header


def copy_patient_header(report: Dataset, identity: Identity, report_texts: list[str]) -> None:
    """Keep the source's character set and bytes, unless that set cannot encode `report_texts`. Then use UTF-8."""
    report.update(build_patient_header(identity))
    source_elements = identity.decode_elements()
    character_set = source_elements.get("SpecificCharacterSet")
    text_only = [
        getattr(identity, _FIELDS[keyword]) for keyword in COPIED_TEXT_KEYWORDS if keyword not in source_elements
    ]
    if not _can_encode("".join(report_texts + text_only), character_set):
        if not character_set and "PatientID" in source_elements and not identity.patient.isascii():
            raise PPEError(
                "The PatientID is not ASCII and the image has no SpecificCharacterSet, so it cannot be converted to "
                "UTF-8; add that element to the image, or use ASCII class names."
            )
        report.SpecificCharacterSet = _UTF_8
        return
    if character_set:
        report.SpecificCharacterSet = character_set
    for keyword in COPIED_TEXT_KEYWORDS:
        if keyword in source_elements:
            report.add(_make_element(keyword, source_elements.get_item(keyword).value))


def _can_encode(text: str, character_set: object) -> bool:
    if text.isascii():
        return True
    if not isinstance(character_set, str) or character_set in _NARROWER_THAN_CODEC:
        return False
    try:
        text.encode(python_encoding[character_set])
    except KeyError, UnicodeEncodeError:
        return False
    return True


def _make_element(keyword: str, value: object) -> DataElement:
    return DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE)


def _keep_if_valid(value_type: type, text: str) -> str:
    with suppress(ValueError):
        value_type(text)
        return text.replace(".", "") if value_type is DA else text
    return ""
