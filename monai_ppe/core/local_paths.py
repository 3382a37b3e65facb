"""Refuse text that was given as a local path, and is not one."""

import re

from monai_ppe.core.errors import PPEError

KEY_FILE_VARIABLE = "MONAI_PPE_KEY_FILE"


def check_local_path(text: str) -> None:
    """Raises `PPEError` without quoting `text`, which may hold a password or a key."""
    if scheme := re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", text):  # `Path` would make a directory named `s3:`
        raise PPEError(
            f"{scheme[0]}... is a URL, and only a local path is accepted here. To upload an export, write it to a "
            "local directory and copy that, as with `aws s3 sync --delete DIR URL` or `rclone sync DIR REMOTE`."
        )
    if re.search(r'"secret"\s*:', text):
        raise PPEError("A key file's content was given where a path is expected; give the path of the file.")
