"""How values cross processes: a JSON manifest and raw little-endian elements, in two files or in a message.

.npy would lose bfloat16, pickle would run code, and the two ends may differ in byte order.
"""

from __future__ import annotations

import binascii
import contextlib
import functools
import io
import json
import struct
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from checkmodel.system.files import naming
from checkmodel.tensors import dtypes
from checkmodel.tensors.tensor import OpenFile, Stored, Tensor, Value, Values
from checkmodel.values.errors import UsageError

_MAX_RANK, _SHARED_TENSORS = 32, 4096
# A request must fit into a pipe, or sending it to a worker that hangs would block past every deadline.
_MESSAGE_BYTES = 2**15
_RECORD = struct.Struct("<QQ")  # the sizes of a manifest and of its elements


class _Elements:
    """They stay in memory for as long as a message could hold them."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self._path, self._stack = path, stack
        self.held: io.BytesIO | None = io.BytesIO()
        self._stream: BinaryIO = self.held

    def add(self, tensor: Tensor) -> int:
        """Returns its offset."""
        offset = self._stream.tell()
        if offset + tensor.nbytes > _MESSAGE_BYTES:
            self.move_to_file()
        self._stream.writelines(tensor.little_endian())
        return offset

    def move_to_file(self) -> None:
        if self.held:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._stream = self._stack.enter_context(self._path.open("wb"))
            self._stream.write(self.held.getvalue())
            self.held = None


def write(manifest: Path, sets: Iterable[Values], as_message: bool = False) -> str:
    """With `as_message`, small sets are returned as text for `read`, and touch no file. Otherwise this returns ""."""
    data = manifest.with_suffix(".bin")
    with naming(data), contextlib.ExitStack() as stack:
        elements = _Elements(data, stack)
        # Sets may share a tensor, which is then written once.
        write_once = functools.lru_cache(_SHARED_TENSORS if isinstance(sets, list) else 0)(
            functools.partial(_entry, place=elements.add)
        )
        entries = json.dumps(
            [{name: _write_value(value, write_once) for name, value in values.items()} for values in sets]
        )
        if as_message and elements.held:
            encoded = binascii.b2a_base64(elements.held.getvalue()).decode()
            if len(encoded) + 2 * len(entries) <= _MESSAGE_BYTES:  # quoting can double the entries
                return encoded + entries
        elements.move_to_file()
    with naming(manifest):
        manifest.write_text(entries)
    return ""


def append(stream: BinaryIO, values: Values) -> None:
    """One record of a file that is written a little at a time: its elements, and before them their manifest."""
    tensors: list[Tensor] = []
    size = 0

    def place(tensor: Tensor) -> int:
        nonlocal size
        tensors.append(tensor)
        size += tensor.nbytes
        return size - tensor.nbytes

    entries = {name: _write_value(value, functools.partial(_entry, place=place)) for name, value in values.items()}
    manifest = json.dumps(entries).encode()
    stream.write(_RECORD.pack(len(manifest), size) + manifest)
    stream.writelines(block for tensor in tensors for block in tensor.little_endian())


def read_record(data: OpenFile, offset: int) -> tuple[Values, int]:
    """What `append` wrote there, and where the next record starts."""
    try:
        length, size = _RECORD.unpack(data.read(offset, _RECORD.size))
        start = offset + _RECORD.size + length
        entries = json.loads(data.read(offset + _RECORD.size, min(length, data.size)))
        return {name: _read_value(entry, data, start) for name, entry in entries.items()}, start + size
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, struct.error) as error:
        raise UsageError(f"{data.path} is damaged: {error}") from None


def _write_value(value: Value, write_tensor: Callable[[Tensor], Any]) -> Any:
    if value is None:
        return None
    if isinstance(value, list):
        return {"sequence": [_write_value(item, write_tensor) for item in value]}
    if isinstance(value, dict):
        return {"map": [[key, _write_value(item, write_tensor)] for key, item in value.items()]}
    return write_tensor(value)


def _entry(value: Tensor, place: Callable[[Tensor], int]) -> Any:
    entry: dict[str, Any] = {"type": value.dtype.name, "shape": list(value.shape)}
    if value.dtype.kind == "string":
        return {**entry, "strings": value.stored().reshape(-1).tolist()}
    return {**entry, "offset": place(value)}


def read(manifest: Path, message: str = "") -> list[Values]:
    """`message` is what `write` returned."""
    encoded, _, text = message.partition("\n")
    try:
        data = OpenFile(manifest.with_suffix(".bin"), binascii.a2b_base64(encoded) if message else None)
        entries = json.loads(text or manifest.read_bytes())
        if not isinstance(entries, list):
            raise TypeError("not a list")
        return [{name: _read_value(entry, data) for name, entry in values.items()} for values in entries]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError, FileNotFoundError) as error:
        raise UsageError(f"{manifest} is not a valid manifest of tensors: {error}") from None


def _read_value(entry: Any, data: OpenFile, start: int = 0) -> Value:
    if entry is None:
        return None
    if "sequence" in entry:
        return [_read_value(item, data, start) for item in entry["sequence"]]
    if "map" in entry:
        return {key: _read_value(item, data, start) for key, item in entry["map"]}
    dtype, shape = dtypes.BY_NAME[entry["type"]], tuple(entry["shape"])
    if len(shape) > _MAX_RANK or not all(type(size) is int and 0 <= size < 2**48 for size in shape):
        raise ValueError(f"bad shape {shape}")
    if dtype.kind == "string":
        return Tensor.from_numpy(np.array(entry["strings"], dtype=object).reshape(shape))
    offset = start + entry["offset"]
    tensor = Tensor(dtype, shape, Stored.at(data, offset))
    if type(offset) is not int or not 0 <= offset <= data.size - tensor.nbytes:
        raise ValueError(f"{tensor} lies outside the data file")
    return tensor
