"""The name-guessing attack's positive and negative controls."""

from helpers import SAMPLES, run_export

from monai_ppe.audit.leaks import guess_names
from monai_ppe.audit.sample import AuditSample


def test_names_are_guessed_unless_redacted(tmp_path, key):
    found = {}
    for name, options in (("kept", ["--keep-text"]), ("redacted", [])):
        run_export(SAMPLES / "chest/val", tmp_path / name, key, "--size", 224, *options)
        found[name] = guess_names(AuditSample(tmp_path / name, key)).found
    assert found["kept"] >= 4 and found["redacted"] <= 1
