import pydicom
import pytest
from helpers import make_noise_image, write_dicom

from monai_ppe.owner.common.dicom_identifiers import Identity
from monai_ppe.owner.labels.patient_groups import compute_group_keys


@pytest.mark.parametrize(("patient_id", "text"), [(" 0042", "0042"), ("12\\34", "12\\34"), ("Zoë", "Zoë")])
def test_json_preserves_patient_id_bytes(tmp_path, patient_id, text):
    path = write_dicom(tmp_path / "a", make_noise_image(0), SpecificCharacterSet="ISO_IR 100", PatientID=patient_id)
    identity = Identity.from_json(Identity.from_dataset(pydicom.dcmread(path)).to_json())
    elements = identity.decode_elements()
    assert identity.patient == text
    assert elements.get_item("PatientID").value.rstrip() == patient_id.encode("latin-1")
    assert elements.SpecificCharacterSet == "ISO_IR 100"


def test_legacy_multi_valued_id_maps_to_same_patient():
    identity = Identity.from_json("""{"patient": "['12', '34']", "study": "1.2"}""")
    assert identity == Identity(patient="12\\34", study="1.2")
    assert "patient ['12', '34']" in compute_group_keys("", identity, set()).lookup_keys
