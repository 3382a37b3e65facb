"""What every command prints: its log, and with `--json` one object on standard output."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from enum import IntEnum

import click

from monai_ppe.core.job_result import convert_to_json
from monai_ppe.core.progress import logger

JSON_FORMAT_VERSION = 1

_VERBOSE_FORMAT = "%(asctime)s %(levelname)s %(message)s"


class ExitStatus(IntEnum):
    """The names are the `status` of `--json`, in lower case."""

    OK = 0
    ERROR = 1
    USAGE_ERROR = 2
    PARTIAL = 3
    RECOVERED = 4


class _EchoHandler(logging.Handler):
    """Writes INFO, which is a command's summary, to standard output, and every other level to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(self.format(record), err=record.levelno != logging.INFO)


@contextmanager
def print_log(*, is_json: bool, is_quiet: bool, is_verbose: bool) -> Iterator[None]:
    """Print the package's log. With `is_json`, all that would go to standard output goes to standard error."""
    handler = _EchoHandler()
    handler.setFormatter(logging.Formatter(_VERBOSE_FORMAT if is_verbose else None))
    previous_level, previous_propagate = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG if is_verbose else logging.WARNING if is_quiet else logging.INFO)
    logger.propagate = False  # a library that configures the root logger would repeat each message
    logger.addHandler(handler)
    try:
        with redirect_stdout(sys.stderr) if is_json else nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


def print_json(command: str | None, status: ExitStatus, *, result: object = None, error: str | None = None) -> None:
    document = {
        "format_version": JSON_FORMAT_VERSION,
        "command": command,
        "status": status.name.lower(),
        "exit_status": status.value,
        "result": convert_to_json(result),
        "error": error,
    }
    click.echo(json.dumps(document, allow_nan=False))
