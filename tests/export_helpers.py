"""Helpers for the tests of exports and of the index."""

from collections import defaultdict

from helpers import make_noise_image, read_file_report, run_export, write_dicom

from monai_ppe.core.manifest import Export


def export_with_table(root, key, rows, *options, directory_name="out", status=0):
    """Export `root/archive` with a label table of `rows`, whose columns are file, label and split."""
    lines = ["file,label,split", *(",".join([*row, ""][:3]) for row in rows)]
    (root / "labels.csv").write_text("\n".join(lines))
    options = ("--labels", root / "labels.csv", *options)
    return run_export(root / "archive", root / directory_name, key, *options, status=status)


def export_at_96_px(source, output_directory, key, *options, status=0):
    return run_export(source, output_directory, key, "--size", 96, "--keep-text", *options, status=status)


def write_monthly_images(root, month, patients, **tags):
    rows = []
    for patient in patients:
        write_dicom(
            root / f"archive/{month}-{patient}", make_noise_image([month, patient]), PatientID=f"P{patient}", **tags
        )
        rows.append([f"{month}-{patient}", ("ill", "well")[patient % 2]])
    return rows


def read_datalist(output_directory):
    return {
        entry.id: (split, entry.label)
        for split, entries in Export(output_directory).splits.items()
        for entry in entries
    }


def read_splits_by_patient(key, output_directory):
    splits = defaultdict(set)
    for row in read_file_report(key, output_directory).values():
        if row["split"]:
            splits[row["patient"]].add(row["split"])
    return splits


def read_exclusion_reasons(key, output_directory):
    return {
        name: row["why"]
        for name, row in read_file_report(key, output_directory).items()
        if row["outcome"] == "held back"
    }
