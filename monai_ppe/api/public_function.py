"""What a function adds for a Python caller: it validates arguments, and names them in its messages."""

import inspect
import logging
from collections.abc import Callable, Collection
from contextvars import ContextVar
from copy import replace
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any

from monai_ppe.api.arguments import expand_signature, validate_arguments
from monai_ppe.api.option_names import translate_message
from monai_ppe.core.errors import PPEError, format_os_error
from monai_ppe.core.progress import logger

# The fields of a result that hold our own sentences. The others hold names, paths and numbers, which stay as they are.
_MESSAGE_FIELDS = frozenset(
    {"lines", "notes", "warnings", "problems", "cause", "reason", "remedy"}
    | {"verdict", "cautions", "file_summary", "revealed", "remediation"}
)

_parameter_names: ContextVar[Collection[str] | None] = ContextVar("parameter_names", default=None)


def public_function[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Decorate a function of the API. A command calls `inspect.unwrap` of it, and so keeps its option names."""
    signature = expand_signature(function)

    @wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        arguments = validate_arguments(function.__name__, signature, args, kwargs)
        untyped_function: Callable[..., Result] = function
        with _parameter_names.set(signature.parameters):
            try:
                result = untyped_function(**arguments)
            except PPEError as error:
                error.args = (translate_message(str(error), signature.parameters),)
                raise
            except OSError as error:
                raise PPEError(translate_message(format_os_error(error), signature.parameters)) from error
        return _translate_result(result, signature.parameters)

    vars(call_function)["__signature__"] = signature
    return call_function


def _translate_result(value: Any, parameter_names: Collection[str], is_message: bool = False) -> Any:
    match value:
        case str() if is_message:
            return translate_message(value, parameter_names)
        case tuple() if hasattr(value, "_fields"):
            field_names = value._fields
        case list() | tuple():
            return type(value)(_translate_result(item, parameter_names, is_message) for item in value)
        case _ if is_dataclass(value) and not inspect.isclass(value):
            field_names = [field.name for field in fields(value)]
        case _:
            return value
    translated_fields = {
        name: _translate_result(getattr(value, name), parameter_names, name in _MESSAGE_FIELDS) for name in field_names
    }
    return replace(value, **translated_fields)


def _translate_record(record: logging.LogRecord) -> bool:
    if parameter_names := _parameter_names.get():
        record.msg, record.args = translate_message(record.getMessage(), parameter_names), None
    return True


logger.addFilter(_translate_record)
