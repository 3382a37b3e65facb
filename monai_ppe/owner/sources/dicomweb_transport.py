"""HTTP requests to a PACS: authentication, retries, and whether a failure affects one resource or the server."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import lru_cache
from http import HTTPStatus
from time import sleep, time
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlencode

from monai_ppe.owner.sources.dicomweb_credentials import Credentials
from monai_ppe.owner.sources.dicomweb_errors import PacsError, RequestError, TokenExpiredError, format_status

if TYPE_CHECKING:
    from requests import Response, Session

JSON_MEDIA_TYPES = "application/dicom+json, application/json"
RETRY_DELAYS = (0.5, 2.0, 6.0)  # seconds
MAX_RETRY_AFTER_SECONDS = 300  # in total, for one request
MAX_RETRY_AFTER_RETRIES = 7

_MAX_CONSECUTIVE_FAILURES = 3  # resources that fail every retry; the next get one attempt each, until one succeeds
_TIMEOUTS = (10, 120)  # seconds, to connect and between bytes
_TRANSIENT_STATUS_CODES = (408, 429, 502, 503, 504)


class _Request(NamedTuple):
    url: str
    headers: Mapping[str, str]
    body: bytes | None = None


@dataclass
class _ProcessState:
    session: Session
    credentials: Credentials | None = None
    rejected_authorization: str | None = None
    consecutive_failures: int = 0


class Transport:
    """Picklable. Each process keeps its own connections and its current token."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._initial_credentials = Credentials.from_environment()
        self._retry_delays = RETRY_DELAYS
        self._id = uuid.uuid4()

    def get(self, path: str, query: Mapping[str, object] | None = None, accept: str = JSON_MEDIA_TYPES) -> Response:
        """Raises `RequestError` if this resource fails, and `PacsError` if the server does."""
        query_string = "?" + urlencode(query, safe="*,", quote_via=quote) if query else ""
        return self._send_request(_Request(f"{self.root}/{path}{query_string}", {"Accept": accept}))

    def post(self, path: str, body: bytes, content_type: str) -> Response:
        headers = {"Accept": JSON_MEDIA_TYPES, "Content-Type": content_type}
        return self._send_request(_Request(f"{self.root}/{path}", headers, body))

    def is_available(self) -> bool:
        """Whether the server answers a minimal search."""
        response = self._send_once(_Request(f"{self.root}/studies?limit=1", {"Accept": JSON_MEDIA_TYPES}))
        if response is None:
            return False
        return response.ok or response.status_code in (400, 413)  # some servers require a filter

    @property
    def _state(self) -> _ProcessState:
        return _get_process_state(self._id)

    @property
    def _credentials(self) -> Credentials:
        self._state.credentials = self._state.credentials or self._initial_credentials
        return self._state.credentials

    def _send_request(self, request: _Request) -> Response:
        if self._credentials.authorization == self._state.rejected_authorization:
            self._credentials.reload_token()
            if self._credentials.authorization == self._state.rejected_authorization:
                raise self._create_authentication_error()

        response, attempt_count = self._send_with_retries(request)
        if _is_transient(response):
            cause = _describe_transient_failure(response, attempt_count)
            if not self.is_available():
                raise PacsError(f"The PACS at {self.root} {cause}")
            self._state.consecutive_failures += 1
            status_code = 0 if response is None else response.status_code
            raise RequestError(f"The PACS {cause}; run the command again, or tell its administrator.", status_code)

        assert response is not None
        if response.status_code == HTTPStatus.UNAUTHORIZED:
            if not self.is_available():
                self._state.rejected_authorization = self._credentials.authorization
                raise self._create_authentication_error()
            reason = self._credentials.describe_rejection()
            raise RequestError(f"The PACS answered 401 Unauthorized for this resource: {reason}.", response.status_code)
        if response.status_code == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise PacsError(f"The proxy for {self.root} answered 407; check HTTPS_PROXY and NO_PROXY")
        if response.status_code >= HTTPStatus.MULTIPLE_CHOICES:
            status = format_status(response.status_code)
            message = f"The PACS answered {status}; run the command again, or tell its administrator."
            raise RequestError(message, response.status_code)
        if request.body is not None and response.request.method != "POST":
            raise PacsError(f"The PACS at {self.root} redirects an upload, which discards it; give its final URL")
        self._state.consecutive_failures = 0
        return response

    def _send_with_retries(self, request: _Request) -> tuple[Response | None, int]:
        """The last response, and the number of attempts."""
        attempt_count = 0
        total_delay = 0.0
        while True:
            authorization = self._credentials.authorization
            response = self._send_once(request)
            attempt_count += 1
            is_unauthorized = response is not None and response.status_code == HTTPStatus.UNAUTHORIZED
            if not (_is_transient(response) or (is_unauthorized and self._credentials.token_file)):
                return response, attempt_count

            retry_after = _parse_retry_after(response)
            max_retries = len(self._retry_delays) if retry_after is None else MAX_RETRY_AFTER_RETRIES
            is_failing_repeatedly = self._state.consecutive_failures >= _MAX_CONSECUTIVE_FAILURES
            if is_failing_repeatedly and retry_after is None and not is_unauthorized:
                max_retries = 0
            backoff = self._retry_delays[min(attempt_count, len(self._retry_delays)) - 1]
            delay = max(backoff, retry_after or 0)
            total_delay += delay
            if attempt_count > max_retries or total_delay > MAX_RETRY_AFTER_SECONDS:
                return response, attempt_count

            self._credentials.reload_token()
            if not is_unauthorized or self._credentials.authorization == authorization:
                sleep(delay)
                self._credentials.reload_token()

    def _send_once(self, request: _Request) -> Response | None:
        """None if the connection fails or the body is truncated."""
        import requests

        try:
            return self._state.session.request(
                "GET" if request.body is None else "POST",
                request.url,
                headers=request.headers,
                data=request.body,
                auth=self._add_authorization
                if self._credentials.authorization
                else None,  # so that .netrc cannot override it
                timeout=_TIMEOUTS,
            )
        except requests.exceptions.SSLError as error:
            if "EOF" in str(error):  # a dropped connection
                return None
            raise PacsError(
                f"No trusted connection to {self.root} can be made; name your CA's file in REQUESTS_CA_BUNDLE"
            ) from None
        except requests.RequestException:
            return None

    def _add_authorization(self, request: Any) -> Any:
        request.headers["Authorization"] = self._credentials.authorization
        return request

    def _create_authentication_error(self) -> Exception:
        reason = f"answered 401 Unauthorized: {self._credentials.describe_rejection()}"
        if self._credentials.has_token:
            return TokenExpiredError(f"The PACS {reason}.", HTTPStatus.UNAUTHORIZED.value)
        return PacsError(f"The PACS at {self.root} {reason}")


@lru_cache(maxsize=8)
def _get_process_state(transport_id: uuid.UUID) -> _ProcessState:
    import requests

    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"  # a server compresses pixels more slowly than a network sends them
    return _ProcessState(session)


def _is_transient(response: Response | None) -> bool:
    return response is None or response.status_code in _TRANSIENT_STATUS_CODES


def _parse_retry_after(response: Response | None) -> float | None:
    """In seconds (RFC 9110 10.2.3). A date is relative to the server's clock."""
    if response is None:
        return None
    value = response.headers.get("Retry-After", "").strip()
    if value.replace(".", "", 1).isdecimal():
        return float(value)
    try:
        server_date = response.headers.get("Date")
        now = parsedate_to_datetime(server_date).timestamp() if server_date else time()
        return max(0.0, parsedate_to_datetime(value).timestamp() - now)
    except ValueError:
        return None


def _describe_transient_failure(response: Response | None, attempt_count: int) -> str:
    cause = "does not answer" if response is None else f"answered {format_status(response.status_code)}"
    retry_after = _parse_retry_after(response)
    if retry_after is not None and retry_after * attempt_count > MAX_RETRY_AFTER_SECONDS:
        return f"{cause} with Retry-After {retry_after:.0f} s, past the limit of {MAX_RETRY_AFTER_SECONDS} s in total"
    return f"{cause} (attempts: {attempt_count})"
