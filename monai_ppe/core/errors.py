"""The error type for invalid input."""


class PPEError(ValueError):
    """Invalid input: a parameter, a file, or an operation that would lose or leak data. A subclass of `ValueError`.

    Args:
        *args: the message, one line that names the parameter or file, its value and the remedy.
    """


def format_error(error: BaseException) -> str:
    """Return a library's error message as one line of limited length, for quoting."""
    return " ".join(str(error).split())[:300] or type(error).__name__


def check_format_version(subject: str, actual_version: object, supported_version: int) -> None:
    if actual_version != supported_version:
        raise PPEError(
            f"{subject} has format version {actual_version!r}, "
            f"and this release reads version {supported_version}; upgrade monai-ppe."
        )


def format_os_error(error: OSError) -> str:
    """Return the message for a full disk, a missing permission or the like."""
    location = f": {error.filename}" if error.filename else ""
    return f"{error.strerror or error}{location}. Fix that and run the command again."
