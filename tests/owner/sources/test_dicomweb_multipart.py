import pytest

from monai_ppe.owner.sources.dicomweb_multipart import decode_multipart


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ('Multipart/Related; boundary="a;b"; type="application/dicom"', b"\r\n--a;b\r\nA: b\r\n\r\n%b\r\n--a;b--\r\n"),
        ("multipart/related;BOUNDARY=b", b"preamble\r\n--b\r\n\r\n%b\r\n--b--"),
        ("multipart/related", b"--b\r\nA: b\r\n\r\n%b\r\n--b--"),
        ("application/dicom", b"%b"),
    ],
)
def test_decode_multipart_accepts_boundary_variants(content_type, body):
    file = b"\0\r\n\r\n--\r\n"
    assert decode_multipart(body % file, content_type) == [file]
