"""The DICOMweb client's searches, retries and uploads, against a mock PACS."""

import io
import json
import random

import pytest
from mock_pacs import MockPacs, Response
from pydicom import Dataset, uid

from monai_ppe import PPEError
from monai_ppe.owner.sources import dicomweb_paging, dicomweb_transport
from monai_ppe.owner.sources.dicomweb_client import Pacs
from monai_ppe.owner.sources.dicomweb_errors import PacsError, RequestError

STUDY_COUNT = 14


@pytest.fixture
def delays(monkeypatch):
    recorded = []
    monkeypatch.setattr(dicomweb_transport, "sleep", recorded.append)
    return recorded


@pytest.fixture
def pacs(delays):
    with MockPacs() as server:
        yield server


def make_dataset(study, series=0, instance=0, **tags):
    dataset = Dataset()
    dataset.SOPClassUID = uid.BasicTextSRStorage
    dataset.StudyInstanceUID = f"1.{study}"
    dataset.SeriesInstanceUID = f"1.{study}.{series}"
    dataset.SOPInstanceUID = f"1.{study}.{series}.{instance}"
    dataset.update({"PatientID": f"P{study}"} | tags)
    dataset.ensure_file_meta()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def add_instance(pacs, *indices, **tags):
    buffer = io.BytesIO()
    make_dataset(*indices, **tags).save_as(buffer, enforce_file_format=True)
    return pacs.add(buffer.getvalue())


def list_instances(url):
    client = Pacs(url)
    return {instance for study in client.find_studies() for instance in client.find_instances(study)}


def shuffle_rows(seed):
    generator = random.Random(seed)
    return lambda request, rows: generator.sample(rows, len(rows))


def skip_rows_after_first_page(request, rows):
    return rows[2:] if "offset" in request.query else rows


def reject_large_result(request, response):
    return Response(413) if response.status == 200 and len(json.loads(response.body)) > 5 else response


def reject_offset(request):
    return Response(400) if "offset" in request.query else None


SILENT = {"sends_warnings": False}
FAULTS = {
    "page limit": {"max_page_size": 5},
    "silent page limit": {"max_page_size": 5, **SILENT},
    "one row per page": {"max_page_size": 1, **SILENT},
    "silent result cap": {"modify_rows": lambda request, rows: rows[:5]},
    "offset ignored": {"max_page_size": 5, "honors_offset": False},
    "offset silently ignored": {"max_page_size": 5, "honors_offset": False, **SILENT},
    "offset rejected": {"max_page_size": 5, "intercept": reject_offset},
    "pages skip": {"max_page_size": 5, "modify_rows": skip_rows_after_first_page, **SILENT},
    "413": {"modify_response": reject_large_result},
}
STUDY_TAGS = {
    "by date": lambda index: {"StudyDate": f"202601{1 + index * 5 % STUDY_COUNT:02}"},
    "by time": lambda index: {"StudyDate": f"2026010{1 + index % 2}", "StudyTime": f"{index:02}3000.25"},
    "one date": lambda index: {"StudyDate": "20260105"},
    "no date": lambda index: {},
    "last has no date": lambda index: {"StudyDate": f"202601{1 + index:02}" if index < STUDY_COUNT - 1 else ""},
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("layout", ["by date", "by time"])
def test_capped_study_search_is_narrowed_until_complete(pacs, fault, layout):
    for index in range(STUDY_COUNT):
        add_instance(pacs, index, **STUDY_TAGS[layout](index))
    vars(pacs).update(FAULTS[fault])
    assert len(Pacs(pacs.url).find_studies()) == STUDY_COUNT


@pytest.mark.parametrize("fault", ["silent result cap", "offset ignored", "offset silently ignored", "pages skip"])
@pytest.mark.parametrize("layout", ["one date", "no date", "last has no date"])
def test_study_search_without_usable_ranges_is_complete_or_fails(pacs, fault, layout):
    for index in range(STUDY_COUNT):
        add_instance(pacs, index, **STUDY_TAGS[layout](index))
    vars(pacs).update(FAULTS[fault])
    try:
        assert len(Pacs(pacs.url).find_studies()) == STUDY_COUNT
    except PacsError as error:
        assert "lists only" in str(error)


@pytest.mark.parametrize("seed", range(8))
def test_unstable_page_order_returns_all_studies(pacs, seed):
    for index in range(STUDY_COUNT):
        add_instance(pacs, index, **STUDY_TAGS["by date"](index))
    vars(pacs).update(max_page_size=4, sends_warnings=bool(seed % 2), modify_rows=shuffle_rows(seed))
    assert len(Pacs(pacs.url).find_studies()) == STUDY_COUNT


@pytest.mark.parametrize("layout", STUDY_TAGS)
@pytest.mark.parametrize("server", [{}, SILENT, {"honors_offset": False}, {"max_page_size": 3, **SILENT}])
def test_complete_search_is_accepted(pacs, layout, server, monkeypatch):
    monkeypatch.setattr(dicomweb_paging, "PAGE_SIZE", 6)
    for index in range(STUDY_COUNT):
        add_instance(pacs, index, **STUDY_TAGS[layout](index))
    vars(pacs).update(server)
    assert len(Pacs(pacs.url).find_studies()) == STUDY_COUNT


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("series_count", [1, 4])
def test_capped_instance_search_returns_all_instances(pacs, fault, series_count):
    expected = {add_instance(pacs, 1, index % series_count, index) for index in range(12)}
    vars(pacs).update(FAULTS[fault])
    if fault == "413":
        pacs.modify_response = lambda request, response: (
            response if request.kind == "metadata" else reject_large_result(request, response)
        )
    assert list_instances(pacs.url) == expected


def test_search_accepts_duplicate_study_rows(pacs):
    for index in range(3):
        add_instance(pacs, index)
    pacs.modify_rows = lambda request, rows: rows[:1] + rows
    assert len(Pacs(pacs.url).find_studies()) == 3


def test_silent_instance_cap_is_detected_without_counts(pacs):
    expected = {add_instance(pacs, 1, index % 4, index) for index in range(12)}
    vars(pacs).update(FAULTS["silent result cap"], sends_counts=False)
    assert list_instances(pacs.url) == expected


def test_search_fails_with_fewer_instances_than_stated_count(pacs):
    for index in range(12):
        add_instance(pacs, 1, 0, index)
    vars(pacs).update(
        FAULTS["silent result cap"], intercept=lambda request: request.kind == "metadata" and Response(404)
    )
    with pytest.raises(PacsError, match="only 5 of 12 instances of study 1.1"):
        list_instances(pacs.url)


@pytest.mark.parametrize(
    ("query_string", "expected_queries"),
    [
        ("00100020=P1&00091001=x", [{"PatientID": "P1", "00091001": "x"}]),
        ("patientid=A%26B%20C&FuzzyMatching=True", [{"PatientID": "A&B C", "fuzzymatching": "true"}]),
        ("00081032.codevalue=X1&includefield=all", [{"ProcedureCodeSequence.CodeValue": "X1"}]),
        ("PatientID=P1&00100020=P2", [{"PatientID": "P1"}, {"PatientID": "P2"}]),
    ],
)
def test_url_filters_are_sent_as_queries(pacs, query_string, expected_queries):
    Pacs(f"{pacs.url}?{query_string}").find_studies()
    assert [request.query for request in pacs.requests] == [query | {"limit": "200"} for query in expected_queries]


def test_repeated_filter_selects_union(pacs):
    for index, modality in enumerate(["CR", "DX", "CT"]):
        add_instance(pacs, index, Modality=modality)
    studies = Pacs(f"{pacs.url}?ModalitiesInStudy=CR&ModalitiesInStudy=DX").find_studies()
    assert [study.uid for study in studies] == ["1.0", "1.1"]


@pytest.mark.parametrize(
    ("query_string", "message"),
    [
        ("StudyDate=20260101-&StudyDate=-20260131", "repeats StudyDate"),
        ("limit=5", "sets limit"),
        ("fuzzymatching=yes", "true or false"),
        ("AccessionNumber=A#1", "%23"),
    ],
)
def test_url_rejects_ambiguous_filters(pacs, query_string, message):
    with pytest.raises(PPEError, match=message):
        Pacs(f"{pacs.url}?{query_string}")


@pytest.mark.parametrize(
    "response",
    [Response(400), Response(204, headers={"Warning": '299 pacs: "The BodyPartExamined attribute is not supported."'})],
)
def test_error_names_rejected_filter(pacs, response):
    pacs.intercept = lambda request: "BodyPartExamined" in request.query and response
    with pytest.raises(PacsError, match="BodyPartExamined") as error:
        Pacs(f"{pacs.url}?StudyDate=20260105&BodyPartExamined=CHEST").find_studies()
    assert "StudyDate" not in str(error.value)


def test_search_rejects_html_response(pacs):
    pacs.intercept = lambda request: Response(body=b"<html>Sign in</html>")
    with pytest.raises(PacsError, match="not DICOM JSON"):
        Pacs(pacs.url).find_studies()


@pytest.mark.parametrize(
    "headers",
    [{"Retry-After": 15}, {"Retry-After": "Mon, 05 Jan 2026 10:00:15 GMT", "Date": "Mon, 05 Jan 2026 10:00:00 GMT"}],
)
def test_retry_after_is_honored(pacs, delays, headers):
    pacs.intercept = lambda request: len(pacs.requests) <= 5 and Response(429, headers=headers)
    assert Pacs(pacs.url).find_studies() == []
    assert delays == [15] * 5


def test_retry_after_past_the_limit_fails_without_waiting(pacs, delays):
    pacs.intercept = lambda request: Response(503, headers={"Retry-After": 3600})
    with pytest.raises(PacsError, match="3600 s, past the limit of 300 s"):
        Pacs(pacs.url).find_studies()
    assert not delays


def test_retries_stop_after_consecutive_failures(pacs, delays):
    pacs.intercept = lambda request: request.kind == "retrieve" and Response(503)
    client = Pacs(pacs.url)
    for index in range(10):
        with pytest.raises(RequestError, match="503"):
            client.fetch_instance("1.1", "1.1.0", f"1.1.0.{index}")
    assert delays == [0.5, 2, 6] * 3


def test_fetch_rejects_instance_of_another_study(pacs):
    uids = add_instance(pacs, 1)
    pacs.files[uids] = pacs.files[add_instance(pacs, 2, SOPInstanceUID=uids[2])]
    with pytest.raises(RequestError, match="other than the requested"):
        Pacs(pacs.url).fetch_instance(*uids)


def test_uid_comparison_ignores_spaces(pacs):
    uids = add_instance(pacs, 1, SeriesInstanceUID="1.234")
    pacs.files[uids] = pacs.files[uids].replace(b"1.234\0", b"1.2 34")
    assert b"1.2 34" in Pacs(pacs.url).fetch_instance(*uids)


def test_default_transfer_syntax_is_requested_after_406(pacs):
    uids = add_instance(pacs, 1)
    pacs.intercept = lambda request: "*" in request.headers["Accept"] and Response(406)
    assert Pacs(pacs.url).fetch_instance(*uids) == pacs.files[uids]


FAILURE_RECEIPT = b'{"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [272]}}]}}'


@pytest.mark.parametrize(
    "receipt",
    [
        Response(200, b"{}", {"Content-Type": "application/dicom+json; charset=utf-8"}),
        Response(200, b'[{"00081198": {"vr": "SQ"}}]'),
        Response(200, b"<NativeDicomModel/>", {"Content-Type": "application/dicom+xml"}),
        Response(202, b"stored", {"Content-Type": "text/plain"}),
        Response(204),
        Response(409, FAILURE_RECEIPT),  # a duplicate
    ],
)
def test_store_accepts_receipt_variants(pacs, receipt):
    pacs.modify_response = lambda request, response: receipt if request.kind == "store" else response
    client = Pacs(pacs.url)
    client.store(make_dataset(1))
    add_instance(pacs, 1, 7)
    assert client.has_instance("1.1", "1.1.0.0")
    assert client.find_series_instances("1.1", "1.1.0") == ["1.1.0.0"]
    assert client.find_series_instances("1.9", "1.9.0") == []


@pytest.mark.parametrize("receipt", [Response(202, FAILURE_RECEIPT), Response(409), Response(403), Response(503)])
def test_rejected_report_raises_request_error(pacs, receipt):
    pacs.intercept = lambda request: request.kind == "store" and receipt
    with pytest.raises(RequestError):
        Pacs(pacs.url).store(make_dataset(1))


def test_store_fails_on_redirect_that_discards_upload(pacs):
    pacs.intercept = lambda request: request.kind == "store" and Response(302, headers={"Location": "studies"})
    with pytest.raises(PacsError, match="redirects an upload"):
        Pacs(pacs.url).store(make_dataset(1))
