"""Inspect a Structured Report, with pydicom and with two tools that share no code with it."""

import subprocess


def get_report_texts(report):
    items = [item for item in report.ContentSequence if item.ValueType == "TEXT"]
    return {item.ConceptNameCodeSequence[0].CodeMeaning: item.TextValue for item in items}


def check_with_dicom_tools(path):
    """Return the report as dsrdump prints it, converted to UTF-8."""
    validation = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace")
    assert "EnhancedSR" in validation.stderr and "Error" not in validation.stderr, validation.stderr
    dump = subprocess.run(["dsrdump", "+Pl", "+U8", path], capture_output=True, text=True, errors="replace", check=True)
    assert "E: " not in dump.stderr, dump.stderr
    return dump.stdout
