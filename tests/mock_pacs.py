"""A DICOMweb server on the loopback address. It follows PS3.18 until a test sets one of its attributes."""

import email
import io
import json
import threading
from fnmatch import fnmatchcase
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import pydicom

from monai_ppe.owner.common.nifti_pairs import find_header_file
from monai_ppe.owner.images.readers import read_frames, read_header
from monai_ppe.owner.images.readers.detection import detect_format
from monai_ppe.owner.sources.factory import open_source

STUDY_KEYWORDS = ("StudyInstanceUID", "StudyDate", "StudyTime", "PatientID", "AccessionNumber")
UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")


class Request(NamedTuple):
    kind: str  # studies, series, instances, metadata, retrieve or store
    uids: list[str]  # those in the path
    query: dict[str, str]
    headers: email.message.Message


class Response(NamedTuple):
    status: int = 200
    body: bytes = b""
    headers: dict | None = None
    is_truncated: bool = False


class MockPacs:
    """Use as a context manager. `files` maps (study, series, instance) UIDs to the stored bytes."""

    def __init__(self):
        self.files = {}
        self.requests = []
        self.intercept = lambda request: None  # may return a Response
        self.modify_response = lambda request, response: response
        self.modify_rows = lambda request, rows: rows  # all matches, before paging
        self.max_page_size = 1000
        self.honors_offset = True
        self.sends_warnings = True
        self.sends_counts = True
        self._headers = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.pacs = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/dicom-web"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def add(self, content):
        """Store a DICOM file, and return its three UIDs. A missing study or series UID is assigned."""
        header = pydicom.dcmread(io.BytesIO(content), force=True, stop_before_pixels=True)
        uids = tuple(str(header.get(keyword) or "1.2") for keyword in UID_KEYWORDS)
        self.files[uids] = content
        self._headers[uids] = header.to_json_dict(suppress_invalid_tags=True) | _format_uids_as_json(
            zip(UID_KEYWORDS, uids)
        )
        return uids

    def count_requests(self, kind):
        return sum(request.kind == kind for request in self.requests)

    def respond(self, request, body):
        self.requests.append(request)
        return self.intercept(request) or self.modify_response(request, self._route_request(request, body))

    def _route_request(self, request, body):
        if request.kind == "store":
            message = email.message_from_bytes(
                f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode() + body
            )
            uids = self.add(message.get_payload(0).get_payload(decode=True))
            item = _format_uids_as_json([("ReferencedSOPInstanceUID", uids[2])])
            return Response(body=json.dumps({"00081199": {"vr": "SQ", "Value": [item]}}).encode())
        keys = [uids for uids in self.files if list(uids[: len(request.uids)]) == request.uids]
        if request.kind not in ("metadata", "retrieve"):
            return self._handle_search(request, keys)
        if not keys:
            return Response(404)
        if request.kind == "metadata":
            return Response(body=json.dumps([self._headers[uids] for uids in keys]).encode())
        body = b"--END\r\nContent-Type: application/dicom\r\n\r\n" + self.files[keys[0]] + b"\r\n--END--"
        return Response(
            body=body, headers={"Content-Type": 'multipart/related; type="application/dicom"; boundary=END'}
        )

    def _handle_search(self, request, keys):
        depth = ("studies", "series", "instances").index(request.kind) + 1
        groups = {}
        for uids in keys:
            if all(_matches_filter(self._headers[uids], name, value) for name, value in request.query.items()):
                groups.setdefault(uids[:depth], []).append(self._headers[uids])
        rows = []
        for headers in groups.values():
            tags = [_format_tag(keyword) for keyword in (*STUDY_KEYWORDS, *UID_KEYWORDS[:depth])]
            rows.append({tag: headers[0][tag] for tag in tags if tag in headers[0]})
            if self.sends_counts and depth < 3:
                rows[-1]["00201208" if depth == 1 else "00201209"] = {"vr": "IS", "Value": [len(headers)]}

        rows = self.modify_rows(request, rows)
        offset = int(request.query.get("offset", 0)) if self.honors_offset else 0
        page = rows[offset:][: min(int(request.query.get("limit", 1000)), self.max_page_size)]
        remaining_count = len(rows) - offset - len(page)
        warning = {"Warning": f"299 pacs: There are {remaining_count} additional results that can be requested"}
        headers = warning if remaining_count > 0 and self.sends_warnings else {}
        return Response(body=json.dumps(page).encode(), headers=headers) if page else Response(204)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        segments = [unquote(segment) for segment in url.path.split("/")[2:]]
        kind = "store" if self.command == "POST" else segments[-1] if len(segments) % 2 else "retrieve"
        request = Request(kind, segments[1::2], dict(parse_qsl(url.query)), self.headers)
        response = self.server.pacs.respond(request, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response_only(response.status)
        headers = {"Content-Type": "application/dicom+json", "Content-Length": len(response.body)}
        for name, value in (headers | (response.headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(response.body[: len(response.body) // 2] if response.is_truncated else response.body)

    do_POST = do_GET


def _read_through_pacs(content, slices):
    """The header and frames of a DICOM file, read from a mock PACS that stores it."""
    with MockPacs() as pacs:
        pacs.add(content)
        source = open_source(pacs.url)
        (file,) = source.list_files()
        return source.read_header(file.source_uri, ()), list(read_frames(source.open(file.source_uri), slices))


def read_by_both_routes(source, slices=None):
    """`read_frames` as a list. A DICOM file must give the same header and pixels from a PACS."""
    frames = list(read_frames(source, slices))
    if detect_format(find_header_file(source) or source) == "dicom":
        pacs_header, pacs_frames = _read_through_pacs(
            source if isinstance(source, bytes) else source.read_bytes(), slices
        )
        assert pacs_header._replace(identity=None) == read_header(source)._replace(identity=None)
        np.testing.assert_equal(pacs_frames, frames)
    return frames


def _matches_filter(header, name, pattern):
    if name == "ModalitiesInStudy":
        name = "Modality"
    if name not in pydicom.datadict.keyword_dict:
        return True
    value = str(header.get(_format_tag(name), {}).get("Value", [""])[0])
    if name in ("StudyDate", "StudyTime") and "-" in pattern:
        first, last = pattern.split("-")
        return bool(value) and first <= value <= (last or "~")
    return fnmatchcase(value, pattern)


def _format_uids_as_json(uids):
    return {_format_tag(keyword): {"vr": "UI", "Value": [uid]} for keyword, uid in uids}


def _format_tag(keyword):
    return f"{pydicom.datadict.keyword_dict[keyword]:08X}"
