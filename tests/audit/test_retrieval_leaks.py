"""Positive controls for membership inference and re-identification."""

import numpy as np
from helpers import make_smooth_image, run_export, write_dicom

from monai_ppe.audit.leaks import find_known_images, find_same_patient
from monai_ppe.audit.sample import AuditSample


def test_retrieval_finds_known_images_and_same_patient_images(tmp_path, key):
    for index in range(20):
        patient, shift = divmod(index, 2)
        write_dicom(
            tmp_path / f"source/{index}", np.roll(make_smooth_image(patient)[0], shift, 0), PatientID=f"P{patient}"
        )
    run_export(tmp_path / "source", tmp_path / "out", key, "--size", 64, "--public-data")
    sample = AuditSample(tmp_path / "out", key)
    assert find_known_images(sample).found == 20
    assert find_same_patient(sample).found >= 15
