"""Reads an untrusted `torch.save` archive in time and memory that are linear in its size.

`torch.load(weights_only=True)` runs no code, but it skips the ZIP checksums, inflates compressed entries, and lets a
pickle allocate any amount of memory through `bytearray`, tensor constructors, zero strides and shared references.
This reader accepts only what `torch.save` writes for a tree of plain values and dense tensors.
"""

import math
import pickletools
import zipfile
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ppe.core.errors import PPEError

MAX_OPCODE_COUNT = 4_000_000
MAX_TENSOR_DIMENSIONS = 8
MAX_TENSOR_BYTES_PER_FILE_BYTE = 2  # tied weights share a storage


class _Constructor(Enum):
    DICTIONARY = "collections OrderedDict"
    TENSOR = "torch._utils _rebuild_tensor_v2"


_GLOBALS: dict[str, _Constructor | torch.dtype] = {
    **{constructor.value: constructor for constructor in _Constructor},
    "torch BoolStorage": torch.bool,
    "torch ByteStorage": torch.uint8,
    "torch IntStorage": torch.int32,
    "torch LongStorage": torch.int64,
    "torch BFloat16Storage": torch.bfloat16,
    "torch HalfStorage": torch.float16,
    "torch FloatStorage": torch.float32,
    "torch DoubleStorage": torch.float64,
}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_OPERAND_COUNTS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "APPEND": 1, "SETITEM": 2}


def read_archive(path: Path) -> Any:
    """Verify the checksums of a `torch.save` file, and deserialize it.

    Args:
        path: the file.

    Returns:
        Dictionaries, lists, tuples, scalars and CPU tensors.

    Raises:
        PPEError: the file contains another kind of object, or exceeds a limit.
        Exception: the file is malformed. The type depends on where parsing fails.
    """
    file_size = path.stat().st_size
    entries = _read_entries(path, file_size)
    if entries.get("byteorder", b"little") != b"little":
        raise PPEError("the byte order is not little-endian")
    return _Deserializer(entries, MAX_TENSOR_BYTES_PER_FILE_BYTE * file_size).run()


def _read_entries(path: Path, file_size: int) -> dict[str, bytearray]:
    """Return each entry by its path under the archive's root directory. `zipfile` verifies the CRC-32 of each."""
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        is_compressed = any(member.compress_type != zipfile.ZIP_STORED for member in members)
        if is_compressed or sum(max(member.file_size, member.compress_size) for member in members) > file_size:
            raise PPEError("the archive has compressed or overlapping entries")
        entries = {member.filename.partition("/")[2]: bytearray(archive.read(member)) for member in members}
    if len(entries) < len(members):
        raise PPEError("the archive has duplicate entries")
    return entries


class _Deserializer:
    """Evaluates the subset of pickle protocol 2 that a checkpoint uses."""

    def __init__(self, entries: dict[str, bytearray], max_tensor_bytes: int) -> None:
        self.entries = entries
        self.remaining_tensor_bytes = max_tensor_bytes
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def run(self) -> Any:
        for index, (opcode, argument, _) in enumerate(pickletools.genops(bytes(self.entries["data.pkl"]))):
            if index >= MAX_OPCODE_COUNT:
                raise PPEError(f"the pickle has more than {MAX_OPCODE_COUNT:,} opcodes")
            self._execute(opcode.name, argument)
        (result,) = self.stack
        return result

    def _execute(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "BININT" | "BININT1" | "BININT2" | "LONG1" | "BINFLOAT" | "BINUNICODE":
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT":
                if isinstance(stack[-1], str | _Constructor | torch.dtype):
                    self.memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                if argument not in self.memo:
                    raise PPEError("the pickle refers to one container or tensor twice")
                stack.append(self.memo[argument])
            case "MARK":
                self.marks.append(len(stack))
            case "EMPTY_LIST":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop_operands(opcode)))
            case "APPEND" | "APPENDS":
                items = self._pop_operands(opcode)
                list.extend(stack[-1], items)
            case "SETITEM" | "SETITEMS":
                items = self._pop_operands(opcode)
                dict.update(stack[-1], zip(map(_check_key, items[::2]), items[1::2], strict=True))
            case "GLOBAL" if argument in _GLOBALS:
                stack.append(_GLOBALS[argument])
            case "BINPERSID":
                stack.append(self._get_storage(stack.pop()))
            case "REDUCE":
                arguments = stack.pop()
                stack.append(self._construct(stack.pop(), arguments))
            case "BUILD":
                stack.pop()  # the attributes of a state dict
            case "PROTO" | "STOP":
                pass
            case _ if opcode in _CONSTANTS:
                stack.append(_CONSTANTS[opcode])
            case _:
                raise PPEError(f"the pickle contains more than weights: {opcode} {argument!r:.60}")

    def _pop_operands(self, opcode: str) -> list[Any]:
        start = -_OPERAND_COUNTS[opcode] if opcode in _OPERAND_COUNTS else self.marks.pop()
        operands = self.stack[start:]
        del self.stack[start:]
        return operands

    def _get_storage(self, persistent_id: Any) -> torch.Tensor:
        match persistent_id:
            case ("storage", torch.dtype() as dtype, str(key), str(), int()) if len(key) < 20:
                return torch.from_numpy(np.frombuffer(self.entries[f"data/{key}"], np.uint8)).view(dtype)
        raise PPEError("the pickle has an invalid storage reference")

    def _construct(self, constructor: Any, arguments: Any) -> Any:
        match constructor, arguments:
            case _Constructor.DICTIONARY, ():
                return {}
            case _Constructor.TENSOR, (torch.Tensor() as storage, int(offset), tuple(shape), tuple(strides), _, _):
                _check_dense(shape, strides)
                self._count_tensor_bytes(math.prod(shape) * storage.element_size())
                return storage.as_strided(shape, strides, offset)
        raise PPEError("the pickle contains more than weights: an invalid constructor call")

    def _count_tensor_bytes(self, byte_count: int) -> None:
        self.remaining_tensor_bytes -= byte_count
        if self.remaining_tensor_bytes < 0:
            raise PPEError(f"the tensors total more than {MAX_TENSOR_BYTES_PER_FILE_BYTE} times the file's size")


def _check_key(key: Any) -> str | int:
    """Other keys can be slow to hash, or can be chosen to collide."""
    if isinstance(key, str) or (isinstance(key, int) and 0 <= key < 2**20):
        return key
    raise PPEError("a dictionary key is neither a string nor a small integer")


def _check_dense(shape: tuple[Any, ...], strides: tuple[Any, ...]) -> None:
    """Reject a tensor unless its strides are a permutation of contiguous ones."""
    if len(shape) > MAX_TENSOR_DIMENSIONS or len(strides) != len(shape):
        raise PPEError(f"a tensor has {len(shape)} dimensions and {len(strides)} strides")
    if any(type(value) is not int or value < 0 for value in shape + strides):
        raise PPEError("a tensor's shape or strides are not non-negative integers")
    expected_stride = 1
    for stride, length in sorted(zip(strides, shape)):
        if length != 1 and stride != expected_stride:
            raise PPEError(f"a tensor of shape {shape} has strides {strides}, and is not dense")
        expected_stride *= length
