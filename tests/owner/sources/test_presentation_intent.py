"""The SOP classes that have a presentation intent."""

from pydicom import uid

from monai_ppe.owner.sources.presentation_intent import PRESENTATION_CLASSES, PROCESSING_CLASSES


def test_sop_classes_equal_those_of_pydicom():
    known_uids = [value for value in vars(uid).values() if isinstance(value, uid.UID)]
    assert {value for value in known_uids if value.name.endswith("For Presentation")} == PRESENTATION_CLASSES
    assert {value for value in known_uids if value.name.endswith("For Processing")} == PROCESSING_CLASSES
