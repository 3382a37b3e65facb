from monai_ppe.owner.labels.patient_groups import merge_patient_groups


def test_merge_infers_issuer_or_patient_only_if_unambiguous():
    expected = {
        ("patient 1\tnorth", "a"): "patient 1\tnorth",
        ("patient 1\tsouth", "b"): "patient 1\tsouth",
        ("patient 1", "a"): "patient 1\tnorth",
        ("patient 1", "c"): "patient 1",
        ("patient 2\tnorth", "d"): "patient 2\tnorth",
        ("patient 2", "e"): "patient 2\tnorth",
        ("study a", "a"): "patient 1\tnorth",
        ("patient 3", ""): "patient 3",
        ("file x", ""): "file x",
    }
    assert merge_patient_groups(set(expected)) == expected
