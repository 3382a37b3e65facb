"""Credentials for a PACS, which come only from the environment."""

import base64
import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from monai_ppe.core.errors import PPEError

USER_VARIABLE = "MONAI_PPE_PACS_USER"
PASSWORD_VARIABLE = "MONAI_PPE_PACS_PASSWORD"
TOKEN_VARIABLE = "MONAI_PPE_PACS_TOKEN"
TOKEN_FILE_VARIABLE = "MONAI_PPE_PACS_TOKEN_FILE"


@dataclass
class Credentials:
    authorization: str = field(repr=False)  # the value of the Authorization header, or empty
    token_file: Path | None = None

    @classmethod
    def from_environment(cls) -> Self:
        """A token file takes precedence over a token, and a token over a password."""
        if path := os.environ.get(TOKEN_FILE_VARIABLE):
            token_file = Path(path).absolute()
            return cls(_read_token_file(token_file), token_file)
        if token := os.environ.get(TOKEN_VARIABLE, "").strip():
            return cls(_format_bearer(token, TOKEN_VARIABLE))
        user, password = (os.environ.get(name, "").strip("\r\n") for name in (USER_VARIABLE, PASSWORD_VARIABLE))
        encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
        return cls(f"Basic {encoded}" if user else "")

    @property
    def has_token(self) -> bool:
        return self.authorization.startswith("Bearer ")

    def reload_token(self) -> None:
        """Keeps the current token if the file is missing or empty, as it may be while it is rewritten."""
        if self.token_file is not None:
            with suppress(PPEError):
                self.authorization = _read_token_file(self.token_file)

    def describe_rejection(self) -> str:
        """The cause of a 401, and its remedy."""
        if self.token_file is not None:
            return f"the token in {TOKEN_FILE_VARIABLE} has expired or is invalid; write a new one to that file"
        if self.has_token:
            return (
                f"the token in {TOKEN_VARIABLE} has expired or is invalid; "
                f"set a new one, or keep a current one in the file named by {TOKEN_FILE_VARIABLE}"
            )
        return f"check {USER_VARIABLE} and {PASSWORD_VARIABLE}, or set {TOKEN_VARIABLE}"


def _read_token_file(path: Path) -> str:
    try:
        token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise PPEError(f"{TOKEN_FILE_VARIABLE} names {path}, which cannot be read: {error.strerror}.") from None
    return _format_bearer(token, f"{path}, named by {TOKEN_FILE_VARIABLE},")


def _format_bearer(token: str, origin: str) -> str:
    token = token.removeprefix("Bearer ")
    if not (token and token.isascii() and token.isprintable()):
        raise PPEError(f"{origin} does not hold a valid token; give the token alone, as one line of ASCII.")
    return f"Bearer {token}"
