"""Validate and convert the arguments of a public function, by its annotations."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_type_hints

from monai_ppe.core.errors import PPEError
from monai_ppe.core.local_paths import KEY_FILE_VARIABLE, check_local_path

# These are not `type` statements, so that `help` and errors show what they stand for.
PathArgument = str | os.PathLike[str]
Strings = str | Sequence[str]


def expand_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Return the signature, with one parameter for each key of `**arguments: Unpack[...]`."""
    signature = inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        if parameter.kind is not parameter.VAR_KEYWORD:
            parameters.append(parameter)
            continue
        [typed_dict] = get_args(parameter.annotation)
        for name, annotation in get_type_hints(typed_dict).items():
            default = False if annotation is bool else None
            parameters.append(inspect.Parameter(name, parameter.KEYWORD_ONLY, default=default, annotation=annotation))
    return signature.replace(parameters=parameters)


def validate_arguments(
    function_name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments by name. Text is converted, since a scheduler's template may pass "224" or "False"."""
    for name in kwargs.keys() - signature.parameters.keys():
        similar_names = get_close_matches(name, signature.parameters, 1, cutoff=0.3)
        remedy = f"did you mean `{similar_names[0]}`?" if similar_names else "omit it."
        raise PPEError(f"{function_name} has no argument `{name}`; {remedy}")
    try:
        arguments = signature.bind(*args, **kwargs).arguments
    except TypeError as error:
        raise PPEError(f"{function_name}: {error}; see `help({function_name})`.") from None
    return {name: _validate_value(signature.parameters[name], value) for name, value in arguments.items()}


def convert_path(path: PathArgument) -> Path:
    check_local_path(os.fspath(path))
    return Path(convert_location(path))


def convert_optional_path(path: PathArgument | None) -> Path | None:
    return None if path is None else convert_path(path)


def convert_location(location: PathArgument) -> str:
    """Return a path or a DICOMweb URL as text."""
    return os.path.expanduser(location)


def convert_optional_location(location: PathArgument | None) -> str | None:
    return None if location is None else convert_location(location)


def convert_strings(strings: Strings | None) -> tuple[str, ...]:
    return (strings,) if isinstance(strings, str) else tuple(strings or ())


def find_key_file(key_file: PathArgument | None) -> Path | None:
    return convert_optional_path(key_file if key_file is not None else os.environ.get(KEY_FILE_VARIABLE) or None)


def require_key_file(key_file: PathArgument | None) -> Path:
    if (path := find_key_file(key_file)) is None:
        raise PPEError(f"No key was given; pass --key-file or set {KEY_FILE_VARIABLE} to the path of a key file.")
    return path


def _validate_value(parameter: inspect.Parameter, value: Any) -> Any:
    from pydantic import ConfigDict, TypeAdapter, ValidationError  # a command, which does not validate, never loads it

    if isinstance(value, str) and not value and os.PathLike[str] in get_args(parameter.annotation):
        raise PPEError(f"`{parameter.name}` is empty; give a path, or '.' for the working directory.")
    if parameter.annotation == Strings | None and hasattr(value, "tolist"):  # such as `frame.columns[1:]`
        value = value.tolist()
    config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)  # a class or a column may be 0
    adapter = TypeAdapter[Any](parameter.annotation, config=config)
    try:
        return adapter.validate_python(value)
    except ValidationError:
        expected_type = inspect.formatannotation(parameter.annotation)
        actual = repr(value) if isinstance(value, str | int | float | None) else f"of type {type(value).__name__}"
        raise PPEError(f"`{parameter.name}` is {actual}, and must be {expected_type}.") from None
