"""Hash a transform's settings, so that the digest is equal in every process and changes with any setting."""

import functools
import logging
import os
import sysconfig
import threading
from collections.abc import Iterator, Mapping
from enum import Enum
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from blake3 import blake3
from monai.data import ImageReader

from monai_ppe.owner.transforms.base import EncryptTransformBase
from monai_ppe.owner.transforms.steps import LocatableTransform

_LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_READER_STATE = ("filenames", "has_series")  # a reader stores these for the file that it last read
_SCALAR_TYPES = (type(None), int, float, complex, str, bytes, Enum, range, os.PathLike, np.generic, np.dtype)


def compute_settings_digest(transform: Any) -> str:
    """Cover the attributes of `transform` at any depth, and the code and variables of the user's own functions."""
    return blake3("\0".join(_iter_tokens(transform, {})).encode(errors="backslashreplace")).hexdigest(16)


def _iter_tokens(value: Any, visited: dict[int, Any]) -> Iterator[str]:
    """`visited` holds the mutable objects by id, which ends cycles, and keeps those ids from being reused."""
    yield type(value).__qualname__
    if isinstance(value, _SCALAR_TYPES):
        yield repr(value)
        return
    if id(value) in visited:
        yield f"object {list(visited).index(id(value))}"
        return
    if not isinstance(value, tuple):
        visited[id(value)] = value
    for part in _list_parts(value):
        yield from _iter_tokens(part, visited)
    yield "end"


def _list_parts(value: Any) -> list[Any]:
    """Return the values that determine the behavior of `value`."""
    match value:
        case EncryptTransformBase():
            return [value.cache_key]
        case LocatableTransform() | threading.local() | np.random.RandomState() | logging.Logger():
            return []
        case torch.Tensor():
            return [value.dtype, value.double().numpy(force=True)]
        case np.ndarray():
            return [value.tolist()] if value.dtype.hasobject else [value.dtype, value.shape, value.tobytes()]
        case Mapping():
            return list(value.items())
        case list() | tuple():
            return list(value)
        case set() | frozenset():
            return sorted(map(compute_settings_digest, value))
        case ModuleType():
            return [value.__name__]
        case type():
            return [value.__module__, value.__qualname__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case MethodType():
            return [value.__func__, value.__self__]
        case FunctionType():
            return _list_function_parts(value)
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names]
        case ImageReader():
            return [{name: setting for name, setting in vars(value).items() if name not in _READER_STATE}]
        case _ if hasattr(value, "__dict__"):
            methods = [method for method in vars(type(value)).values() if _is_user_function(method)]
            return [{name: setting for name, setting in vars(value).items() if name != "_tracing"}, methods]
    return [repr(value)]


def _is_user_function(value: Any) -> bool:
    return isinstance(value, FunctionType) and not value.__code__.co_filename.startswith(_LIBRARY_DIRECTORIES)


def _list_function_parts(function: FunctionType) -> list[Any]:
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    if not _is_user_function(function):
        return [function.__module__, function.__qualname__, closure]
    global_values = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, closure, global_values]
