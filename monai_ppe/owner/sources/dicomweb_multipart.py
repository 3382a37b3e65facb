"""DICOM files in a multipart/related body (RFC 2046 5.1). The `email` parser is too slow for pixel data."""

import re
import uuid
from email.message import Message

from monai_ppe.owner.sources.dicomweb_errors import RequestError

DICOM_MULTIPART = 'multipart/related; type="application/dicom"'

_HEADERS_END = re.compile(rb"\r?\n\r?\n")


def encode_multipart(file: bytes) -> tuple[bytes, str]:
    """The body, and its Content-Type."""
    boundary = uuid.uuid4().hex
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    return opening + file + f"\r\n--{boundary}--\r\n".encode(), f"{DICOM_MULTIPART}; boundary={boundary}"


def decode_multipart(body: bytes, content_type: str) -> list[bytes]:
    """The content of each part. Some servers send one file as the whole body."""
    headers = Message()
    headers["Content-Type"] = content_type
    boundary = headers.get_boundary() or ""
    if not boundary and headers.get_content_maintype() == "multipart" and body.startswith(b"--"):
        boundary = body[2:100].splitlines()[0].decode("latin-1")
    if not boundary:
        return [body]

    marker = b"--" + boundary.encode("latin-1")
    parts = []
    start = body.find(marker)
    while start >= 0 and not body.startswith(b"--", start + len(marker)):
        headers_end = _HEADERS_END.search(body, start)
        end = body.find(b"\r\n" + marker, headers_end.end()) if headers_end else -1
        if headers_end is None or end < 0:
            break
        parts.append(body[headers_end.end() : end])
        start = end + 2
    if not parts:
        raise RequestError("The PACS sent an empty or truncated response; try again, or tell its administrator.")
    return parts
