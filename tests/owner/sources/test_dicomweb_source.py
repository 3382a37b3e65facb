"""Commands against a mock PACS. `make pacs-check` runs them against a real one."""

import json

import pytest
from helpers import STORED, make_noise_image, read_csv, read_directory, run_cli, run_export, write_dicom
from mock_pacs import MockPacs, Response

from monai_ppe.core.manifest import Export
from monai_ppe.owner.sources import dicomweb_transport
from monai_ppe.owner.sources.dicomweb_credentials import PASSWORD_VARIABLE, TOKEN_FILE_VARIABLE, TOKEN_VARIABLE

STUDY_COUNT = 8
TOKEN = "a-token-for-this-test"


@pytest.fixture
def pacs(tmp_path, monkeypatch):
    """Study N has one image, and each of its UIDs ends in N."""
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    monkeypatch.setattr(dicomweb_transport, "RETRY_DELAYS", (0, 0))
    with MockPacs() as server:
        server.max_page_size = 3
        for index in range(STUDY_COUNT):
            uids = {"StudyInstanceUID": f"1.2.{index}", "SeriesInstanceUID": f"1.3.{index}"}
            tags = {"SOPInstanceUID": f"1.4.{index}", "PatientID": f"P{index}", "KVP": 60 + index % 2}
            server.add(write_dicom(tmp_path / f"source/{index}", make_noise_image(index), **uids, **tags).read_bytes())
        yield server


@pytest.fixture
def export_pacs(pacs, key, tmp_path):
    return lambda *options, status=0: run_export(
        pacs.url, tmp_path / "out", key, "--public-data", *options, status=status
    )


def count_images(tmp_path):
    return len(Export(tmp_path / "out").ids)


def expire_token(pacs, after_retrievals, on_expiry=lambda: None):
    def intercept(request):
        if pacs.count_requests("retrieve") > after_retrievals and request.headers["Authorization"].endswith(TOKEN):
            on_expiry()
            return Response(401)

    pacs.intercept = intercept


def test_export_with_transient_failures_matches_directory_export(pacs, export_pacs, key, tmp_path):
    failed_resources = set()

    def fail_once(request, response):
        resource = (request.kind, *request.uids)
        if resource in failed_resources:
            return response
        failed_resources.add(resource)
        return response._replace(is_truncated=True) if len(failed_resources) % 2 else Response(503)

    pacs.modify_response = fail_once
    output = export_pacs("--where", "KVP=61")
    run_export(tmp_path / "source", tmp_path / "from-directory", key, "--public-data", "--where", "KVP=61")
    assert read_directory(tmp_path / "out") == read_directory(tmp_path / "from-directory")
    assert count_images(tmp_path) == STUDY_COUNT // 2
    assert len({request.uids[2] for request in pacs.requests if request.kind == "retrieve"}) == STUDY_COUNT // 2
    assert {request.headers["Authorization"] for request in pacs.requests} == {f"Bearer {TOKEN}"}
    assert {request.headers["Host"] for request in pacs.requests} == {pacs.url.split("/")[2]}
    assert TOKEN not in output and not any(TOKEN.encode() in content for content in read_directory(tmp_path).values())


def test_export_resumes_after_server_outage(pacs, export_pacs, tmp_path, monkeypatch):
    monkeypatch.setattr("monai_ppe.owner.export.encrypt._SAVE_INTERVAL_SECONDS", 0)
    pacs.intercept = lambda request: Response(503) if pacs.count_requests("retrieve") > 5 else None
    assert "503 Service Unavailable (attempts: 3)" in export_pacs(status=1)
    pacs.intercept = lambda request: None
    pacs.requests.clear()
    export_pacs()
    assert count_images(tmp_path) == STUDY_COUNT
    assert pacs.count_requests("retrieve") < STUDY_COUNT and not pacs.count_requests("metadata")


@pytest.mark.parametrize(
    ("kind", "status_code"),
    [
        ("retrieve", 401),
        ("retrieve", 403),
        ("retrieve", 500),
        ("retrieve", 503),
        ("metadata", 403),
        ("metadata", 504),
        ("instances", 403),
    ],
)
def test_export_reports_failed_instance_and_continues(pacs, export_pacs, tmp_path, kind, status_code):
    pacs.intercept = lambda request: request.kind == kind and "1.2.3" in request.uids and Response(status_code)
    assert f"answered {status_code}" in export_pacs(status=3)
    assert count_images(tmp_path) == STUDY_COUNT - 1


def test_failed_search_leaves_export_unchanged(pacs, export_pacs, tmp_path):
    export_pacs()
    before = read_directory(tmp_path / "out")
    pacs.intercept = lambda request: request.kind == "instances" and "1.2.3" in request.uids and Response(500)
    assert "study 1.2.3" in export_pacs("--prune", status=1)
    assert read_directory(tmp_path / "out") == before


def test_prune_removes_only_instances_with_status_404_or_410(pacs, export_pacs, tmp_path):
    export_pacs()
    status_codes = {"1.2.1": 404, "1.2.2": 410, "1.2.3": 403, "1.2.4": 503, "1.2.5": 204}
    hidden_study_uids = {*status_codes, "1.2.6"}
    pacs.modify_rows = lambda _, rows: [row for row in rows if row["0020000D"]["Value"][0] not in hidden_study_uids]
    pacs.intercept = lambda request: (
        request.kind == "retrieve" and request.uids[0] in status_codes and Response(status_codes[request.uids[0]])
    )
    export_pacs("--prune")
    assert count_images(tmp_path) == STUDY_COUNT - 2


def test_equal_instance_uids_in_two_series_are_two_images(pacs, export_pacs, tmp_path):
    uids = {"StudyInstanceUID": "1.2.0", "SeriesInstanceUID": "1.3.99", "SOPInstanceUID": "1.4.0"}
    pacs.add(write_dicom(tmp_path / "duplicate_uid", make_noise_image(99), PatientID="P0", **uids).read_bytes())
    export_pacs()
    assert count_images(tmp_path) == STUDY_COUNT + 1


@pytest.mark.parametrize(
    ("element", "retrieval_count"),
    [
        ({"vr": "DS", "Value": [""]}, 0),
        ({"vr": "DS", "Value": [None]}, 0),
        ({"vr": "DS", "Value": []}, 0),
        ({"vr": "DS", "Value": ["60,0"]}, STUDY_COUNT),
        ({"vr": "DS", "BulkDataURI": "bulk"}, STUDY_COUNT),
    ],
)
def test_file_is_retrieved_only_if_metadata_number_is_malformed(pacs, export_pacs, element, retrieval_count):
    def replace_numbers(request, response):
        if request.kind != "metadata":
            return response
        (metadata,) = json.loads(response.body)
        replacements = {"00180060": element, "00280008": {"vr": "IS", "Value": [""]}}
        return Response(body=json.dumps(metadata | replacements).encode())

    pacs.modify_response = replace_numbers
    assert f"would hold {STUDY_COUNT} " in export_pacs("--where", "KVP!=70", "--dry-run")
    assert pacs.count_requests("retrieve") == retrieval_count


def test_export_keeps_progress_when_token_expires(pacs, export_pacs, tmp_path, monkeypatch):
    expire_token(pacs, after_retrievals=5)
    assert "has expired" in export_pacs(status=3)
    exported_count = count_images(tmp_path)
    monkeypatch.setenv(TOKEN_VARIABLE, "renewed")
    pacs.requests.clear()
    export_pacs()
    assert count_images(tmp_path) == STUDY_COUNT
    assert pacs.count_requests("retrieve") == STUDY_COUNT - exported_count < STUDY_COUNT


def test_predict_keeps_results_when_token_expires(pacs, key, tmp_path):
    expire_token(pacs, after_retrievals=5)
    options = ("--model", STORED / "v3/zonenet2.pt", "--key-file", key, "--out", tmp_path / "results.csv")
    assert "has expired" in run_cli("predict", pacs.url, *options, status=3)
    rows = read_csv(tmp_path / "results.csv")
    assert len(rows) == STUDY_COUNT and 0 < sum(bool(row["prediction"]) for row in rows) < STUDY_COUNT


def test_token_file_is_reloaded_after_401(pacs, export_pacs, tmp_path, monkeypatch):
    token_file = tmp_path / "token"
    token_file.write_text(f"{TOKEN}\r\n", encoding="utf-8-sig")
    monkeypatch.setenv(TOKEN_FILE_VARIABLE, str(token_file))
    expire_token(pacs, after_retrievals=3, on_expiry=lambda: token_file.write_text("renewed\n"))
    export_pacs()
    assert count_images(tmp_path) == STUDY_COUNT
    token_file.unlink()
    assert TOKEN_FILE_VARIABLE in export_pacs(status=1)


def test_export_rejects_invalid_url_and_credentials(pacs, key, tmp_path, monkeypatch):
    def get_error(url):
        return run_export(url, tmp_path / "out", key, status=1)

    password_error = get_error(pacs.url.replace("//", "//me:hunter2@"))
    assert PASSWORD_VARIABLE in password_error and "hunter2" not in password_error
    assert "did you mean StudyDate?" in get_error(f"{pacs.url}?StudyDat=20260101")
    assert not pacs.requests
    assert "finds no study" in get_error(f"{pacs.url}?PatientID=nobody")
    pacs.intercept = lambda request: Response(401)
    assert "has expired" in get_error(pacs.url)
    monkeypatch.delenv(TOKEN_VARIABLE)
    assert f"401 Unauthorized: check MONAI_PPE_PACS_USER and {PASSWORD_VARIABLE}" in get_error(pacs.url)
