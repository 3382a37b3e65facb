"""DICOMweb errors. No message quotes a response body, a filter value or a credential."""

from http import HTTPStatus

from monai_ppe.core.errors import PPEError


class PacsError(OSError):
    """The whole PACS failed, or a search is incomplete. Not a `PPEError`, so it ends the command."""


class RequestError(PPEError):
    """One request failed. `status_code` is 0 unless the PACS answered with an error status."""

    def __init__(self, message: str, status_code: int = 0) -> None:
        super().__init__(message)
        self.status_code = status_code


class TokenExpiredError(RequestError):
    """Reported for each remaining instance, so that the command keeps the results that it already has."""


def format_status(status_code: int) -> str:
    return f"{status_code} {HTTPStatus(status_code).phrase}" if status_code in HTTPStatus else str(status_code)
