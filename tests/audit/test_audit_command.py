"""The verdict, exit status and reports of `monai-ppe audit`."""

import pytest
from helpers import (
    SAMPLES,
    STORED,
    make_noise_image,
    read_json,
    run_cli,
    run_cli_expecting_error,
    run_export,
    save_image,
)

PUBLIC_KEY = STORED / "v1/public-test-secret.json"


@pytest.mark.parametrize(("scheme", "status", "verdict"), [("tiles", 0, "not recovered"), ("etc-gray", 4, "recovered")])
def test_audit_validates_arguments_and_reports_verdict(tmp_path, key, scheme, status, verdict):
    run_export(SAMPLES / "chest/val", tmp_path / "out", key, "--size", 112, "--scheme", scheme, "--public-data")
    assert "inside the export" in run_cli_expecting_error(
        "audit", tmp_path / "out", "--key-file", key, "--out", tmp_path / "out/audit"
    )
    assert "Wrong key" in run_cli_expecting_error(
        "audit", tmp_path / "out", "--key-file", PUBLIC_KEY, "--out", tmp_path / "audit"
    )
    run_cli("audit", tmp_path / "out", "--key-file", key, "--out", tmp_path / "audit", status=status)

    report = read_json(tmp_path / "audit/report.json")
    assert report["verdict"] == verdict
    assert "GAN" in report["not_tried"]
    assert report["without_ciphertext"]["nc"] < 0.02
    assert any("someone already holds" in sentence for sentence in report["revealed"]) == (scheme == "tiles")

    page = (tmp_path / "audit/report.html").read_text()
    assert "patient images" in page
    assert "http:" not in page and "https:" not in page
    assert page.rindex("</table>") < page.index("<img")


def test_audit_recovers_4_px_tiles_from_export_without_copies(tmp_path, key):
    run_export(SAMPLES / "chest/val", tmp_path / "out", key, "--size", 64, "--block-size", 4, "--public-data")
    run_cli("audit", tmp_path / "out", "--key-file", key, "--out", tmp_path / "audit", status=4)
    report = read_json(tmp_path / "audit/report.json")
    attack_name = "Pinning joins with a moved copy"
    assert attack_name in report["recovered_by"]
    assert report["pinning"][attack_name]["share"] >= report["pinning"][attack_name]["limit"]


def test_audit_backs_up_existing_report_and_tolerates_unwritable_ledger(tmp_path, key):
    run_export(save_image(tmp_path / "source/a.png", make_noise_image(0)).parent, tmp_path / "out", key)
    key.with_name("owner.key.audits").mkdir()  # a read-only mode would not stop root
    (tmp_path / "audit").mkdir()
    (tmp_path / "audit/report.html").write_text("existing")
    output = run_cli("audit", tmp_path / "out", "--key-file", key, "--out", tmp_path / "audit")
    assert "Verdict: not recovered" in output and "was not recorded" in output
    assert [path.read_text() for path in tmp_path.glob("audit/report-*.html")] == ["existing"]
