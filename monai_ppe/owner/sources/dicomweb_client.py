"""A DICOMweb client: QIDO-RS, WADO-RS and STOW-RS. Images stay in memory."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING, NamedTuple

from monai_ppe.owner.sources.dicomweb_credentials import PASSWORD_VARIABLE, TOKEN_VARIABLE, USER_VARIABLE
from monai_ppe.owner.sources.dicomweb_errors import PacsError, RequestError, TokenExpiredError
from monai_ppe.owner.sources.dicomweb_instance_search import Instance, InstanceSearch
from monai_ppe.owner.sources.dicomweb_json import Attributes, get_count, get_text, parse_datasets
from monai_ppe.owner.sources.dicomweb_multipart import DICOM_MULTIPART, decode_multipart, encode_multipart
from monai_ppe.owner.sources.dicomweb_paging import Rows
from monai_ppe.owner.sources.dicomweb_study_search import StudySearch
from monai_ppe.owner.sources.dicomweb_transport import Transport
from monai_ppe.owner.sources.dicomweb_url import Query, parse_url

if TYPE_CHECKING:
    from pydicom import Dataset

_UID_KEYWORDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
_STUDY_KEYWORDS = ("PatientName", "PatientID", "IssuerOfPatientID", "AccessionNumber", "StudyDate")
_FAILURE_REASON = b'"00081197"'  # the tag of Failure Reason, in a JSON or an XML receipt


class Study(NamedTuple):
    uid: str
    identifiers: str  # its patient, accession number and date, one on each line
    instance_count: int | None  # as stated by the server


class Pacs:
    """A DICOMweb server. The URL's query, such as `?StudyDate=20260105-20260111`, selects studies."""

    def __init__(self, url: str) -> None:
        self.url, self.queries = parse_url(url)
        self._transport = Transport(self.url)

    def find_studies(self) -> list[Study]:
        """Every study that the URL selects. Raises `PacsError` if the search fails or is incomplete."""
        search = StudySearch(self._transport)
        rows: Rows = {}
        for query in self.queries:
            try:
                rows |= search.find_all(query)
            except RequestError as error:
                raise self._explain_search_failure(error, query) from None
        return [
            Study(
                uid=uid,
                identifiers="\n".join(get_text(row, keyword) for keyword in _STUDY_KEYWORDS),
                instance_count=get_count(row, "NumberOfStudyRelatedInstances"),
            )
            for (uid,), row in rows.items()
        ]

    def find_instances(self, study: Study) -> list[Instance]:
        """Return all instances. Raises `RequestError` if only this study is forbidden, otherwise `PacsError`."""
        try:
            return InstanceSearch(self._transport, study.uid).find_all(study.instance_count)
        except RequestError as error:
            if error.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN) and self._transport.is_available():
                raise
            raise PacsError(f"{_get_cause(error)} to the search for study {study.uid} at {self.url}") from None

    def search_instances(self, study_uid: str, query: Query) -> list[Instance]:
        """A study's instances that match `query`, or all for `{}`. Empty if the server rejects the search."""
        with _stop_on_expired_token():
            try:
                return InstanceSearch(self._transport, study_uid).find(query)
            except TokenExpiredError:
                raise
            except RequestError as error:
                is_server_fault = error.status_code >= 500 and error.status_code != HTTPStatus.NOT_IMPLEMENTED
                if is_server_fault:  # an empty result would hide a report that must be replaced
                    raise
                return []

    def find_series_instances(self, study_uid: str, series_uid: str) -> list[str]:
        """The SOP Instance UIDs of a series. Empty if the series is absent, or the server rejects the search."""
        instances = self.search_instances(study_uid, {"SeriesInstanceUID": series_uid})
        return [instance.instance_uid for instance in instances if instance.series_uid == series_uid]

    def has_instance(self, study: str, uid: str) -> bool:
        return any(instance.instance_uid == uid for instance in self.search_instances(study, {"SOPInstanceUID": uid}))

    def fetch_metadata(self, instance: Instance) -> Attributes | None:
        """None if the response does not describe `instance`."""
        body = self._transport.get(f"{instance.path}/metadata").content
        try:
            datasets = parse_datasets(body)
        except RequestError:
            return None
        matches = (
            dataset
            for dataset in datasets
            if _has_same_uids(instance, [get_text(dataset, keyword) for keyword in _UID_KEYWORDS])
        )
        return next(matches, None)

    def fetch_instance(self, study_uid: str, series_uid: str, instance_uid: str) -> bytes:
        """The instance's DICOM file, byte for byte as the server sends it. Raises `RequestError` if that fails."""
        instance = Instance(study_uid, series_uid, instance_uid)
        try:
            response = self._transport.get(instance.path, accept=f"{DICOM_MULTIPART}; transfer-syntax=*")
        except RequestError as error:
            if error.status_code not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_ACCEPTABLE):
                raise
            response = self._transport.get(instance.path, accept=DICOM_MULTIPART)  # the server then transcodes it
        for file in decode_multipart(response.content, response.headers.get("Content-Type", "")):
            if _has_same_uids(instance, _read_uids(file)):
                return file
        raise RequestError("The PACS sent something other than the requested instance; tell its administrator.")

    def is_deleted(self, instance: Instance) -> bool:
        """Whether a working server answers 404 or 410 to a request for the instance itself."""
        with _stop_on_expired_token():
            try:
                self.fetch_instance(*instance)
            except TokenExpiredError:
                raise
            except RequestError as error:
                is_absent = error.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
                return is_absent and self._transport.is_available()
        return False

    def store(self, report: Dataset) -> None:
        """The status code decides (PS3.18 10.5.3), unless the receipt gives a Failure Reason."""
        buffer = io.BytesIO()
        report.save_as(buffer, enforce_file_format=True)
        with _stop_on_expired_token():
            try:
                receipt = self._transport.post("studies", *encode_multipart(buffer.getvalue())).content
            except RequestError as error:
                is_conflict = error.status_code == HTTPStatus.CONFLICT
                if is_conflict and self.has_instance(report.StudyInstanceUID, report.SOPInstanceUID):
                    return  # an earlier attempt stored it, and its response was lost
                raise
        if _FAILURE_REASON in receipt:
            raise RequestError("The PACS did not store the report; ask whether it accepts its SOP class by STOW-RS.")

    def _explain_search_failure(self, error: RequestError, query: Query) -> PacsError:
        if isinstance(error, TokenExpiredError):
            return PacsError(str(error).removesuffix("."))
        if error.status_code == HTTPStatus.FORBIDDEN:
            remedy = (
                f"check the account in {USER_VARIABLE} and {PASSWORD_VARIABLE}, or whether {TOKEN_VARIABLE} expired"
            )
        elif query and (rejected_names := self._find_rejected_filters(error, query)):
            remedy = f"correct or remove the URL's filter {' and '.join(rejected_names)}, or use --where for it"
        elif error.status_code == HTTPStatus.BAD_REQUEST and not query:
            remedy = "give its DICOMweb root, and a filter such as ?StudyDate=20260101-20260131"
        elif error.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            remedy = "tell its administrator"
        else:
            remedy = "give its DICOMweb root, often /dicom-web"
        return PacsError(f"{_get_cause(error)} to a search at {self.url}; {remedy}")

    def _find_rejected_filters(self, error: RequestError, query: Query) -> list[str]:
        """Those that fail on their own, or all if only their combination does."""
        if error.status_code not in (400, 422, 500, 501) or not self._transport.is_available():
            return []
        rejected_names = []
        for name, value in query.items():
            try:
                self._transport.get("studies", {name: value, "limit": 1})
            except RequestError:
                rejected_names.append(name)
        is_client_error = error.status_code < HTTPStatus.INTERNAL_SERVER_ERROR
        return rejected_names or (list(query) if is_client_error else [])


@contextmanager
def _stop_on_expired_token() -> Iterator[None]:
    try:
        yield
    except TokenExpiredError as error:
        raise PacsError(str(error).removesuffix(".")) from None


def _get_cause(error: RequestError) -> str:
    """The message without its remedy."""
    return str(error).partition(";")[0]


def _has_same_uids(instance: Instance, uids: list[str]) -> bool:
    """An old file may lack a UID, which the server then assigns, or have spaces in one, which the server removes."""
    return any(uids) and all(
        actual.replace(" ", "") in ("", expected.replace(" ", "")) for actual, expected in zip(uids, instance)
    )


def _read_uids(file: bytes) -> list[str]:
    """Empty if `file` is not DICOM."""
    import pydicom

    try:
        with warnings.catch_warnings(action="ignore"):  # they can quote patient details
            dataset = pydicom.dcmread(io.BytesIO(file), force=True, stop_before_pixels=True)
            return [str(dataset.get(keyword) or "").strip("\0 ") for keyword in _UID_KEYWORDS]
    except Exception:  # pydicom raises many types
        return []
