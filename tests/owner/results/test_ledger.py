import shutil
import subprocess

from helpers import make_noise_image, run_cli, run_cli_expecting_error, run_export, write_class_directories, write_dicom

from monai_ppe.owner.results.ledger import record_audit


def test_ledger_lists_exports_without_identifiers(tmp_path, key):
    source = write_class_directories(tmp_path / "SMITH", {"JONES": 4, "normal": 4})
    export_directory = tmp_path / "BROWN"
    for _ in range(2):
        run_export(source, export_directory, key, "--public-data")
    record_audit(export_directory, key, "not recovered", thorough=False)
    write_dicom(source / "normal/new", make_noise_image(9), PatientID="GREEN")
    run_export(source, export_directory, key, "--public-data")

    assert "versions: 2; not audited: 1" in run_cli("ledger", "--key-file", key, "--out", tmp_path / "l.html")
    page = (tmp_path / "l.html").read_text()
    newest, oldest = page.split("<h2>Export")[1:]
    assert newest.startswith(" 1, version 2,") and oldest.startswith(" 1, version 1,")
    assert "<td>9: " in newest and "Not audited" in newest
    assert "<td>8: " in oldest and "Not recovered, by the quick audit" in oldest
    assert not any(name in page for name in ("SMITH", "JONES", "BROWN", "GREEN", str(tmp_path)))
    if shutil.which("sha256sum"):
        command = "find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum"
        assert command in page
        assert subprocess.check_output(command, shell=True, cwd=export_directory, text=True)[:64] in newest

    run_cli("ledger", "--key-file", key, "--out", tmp_path / "l.html")
    (tmp_path / "l.html").write_text("Minutes of the ethics board")
    assert "--force" in run_cli_expecting_error("ledger", "--key-file", key, "--out", tmp_path / "l.html")
