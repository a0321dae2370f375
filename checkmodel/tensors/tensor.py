"""A tensor in memory or in a file, and the containers that ONNX builds from tensors."""

from __future__ import annotations

import hashlib
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Union

import numpy as np

from checkmodel.tensors import dtypes, frameworks
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.values.errors import UsageError
from checkmodel.values.text import shape_text

CHUNK = 2**20
SMALL_FILE_BYTES = 2**18


class Reader(Protocol):
    def readinto(self, buffer: memoryview, /) -> int: ...


class OpenFile:
    """Keeps a file's contents readable after the file is replaced or removed."""

    def __init__(self, path: Path, contents: bytes | None = None) -> None:
        """With `contents`, the file need not exist."""
        self.path, self._contents = path, contents
        if contents is not None:
            self.size = len(contents)
            return
        with path.open("rb") as stream:
            self.size = os.fstat(stream.fileno()).st_size
            # Small files are read at once, so that thousands of them hold no descriptors.
            self._contents = stream.read() if self.size <= SMALL_FILE_BYTES else None
            if self._contents is None:
                self._descriptor = os.dup(stream.fileno())
                weakref.finalize(self, os.close, self._descriptor)

    def read(self, offset: int, size: int) -> bytes:
        if self._contents is not None:
            return self._contents[offset : offset + size]
        return os.pread(self._descriptor, size, offset)

    def read_into(self, buffer: memoryview, offset: int) -> int:
        if self._contents is None:
            return os.preadv(self._descriptor, [buffer], offset)
        part = self.read(offset, len(buffer))
        buffer[: len(part)] = part
        return len(part)


class _Cursor:
    def __init__(self, file: OpenFile, offset: int) -> None:
        self._file, self._offset = file, offset

    def readinto(self, buffer: memoryview, /) -> int:
        size = self._file.read_into(buffer, self._offset)
        self._offset += size
        return size


class Stored(NamedTuple):
    """Row-major elements that are read when needed. They are never mapped: mapped pages stay resident."""

    open: Callable[[], Reader]
    label: str
    byte_order: str = "<"

    @staticmethod
    def at(file: OpenFile, offset: int, byte_order: str = "<") -> Stored:
        return Stored(lambda: _Cursor(file, offset), str(file.path), byte_order)


class Tensor:
    """An ONNX tensor of any element type."""

    __slots__ = ("_data", "dtype", "shape")

    def __init__(self, dtype: DType, shape: tuple[int, ...], data: Array | Stored) -> None:
        self.dtype, self.shape, self._data = dtype, shape, data

    @staticmethod
    def from_numpy(values: Any) -> Tensor:
        if frameworks.is_torch_tensor(values):
            narrow, values = frameworks.from_torch(values)
            if narrow:
                return Tensor(narrow, values.shape, values)
        array = np.asarray(values)
        dtype = dtypes.of_numpy(array.dtype)
        if dtype.kind == "string":
            stored = np.array([_as_text(item) for item in array.flat], dtype=object)
        elif dtype.kind == "float" and dtype.ml_name:
            stored = array.view(dtype.storage)
        else:
            stored = array.astype(dtype.storage, copy=False)
        return Tensor(dtype, array.shape, stored)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.storage.itemsize

    def stored(self) -> Array:
        """All elements, contiguous, in the type's storage form and this machine's byte order."""
        flat = next(self.chunks(max(self.size, 1)), np.empty(0, self.dtype.storage))
        return np.ascontiguousarray(flat).reshape(self.shape)

    def copied(self) -> Array:
        """As `stored`, in memory that nothing else uses."""
        return self.stored() if isinstance(self._data, Stored) else self.view().copy()

    def view(self) -> Array:
        """As `stored`, but an array in memory is not copied to make it contiguous."""
        return self.stored() if isinstance(self._data, Stored) else self._data.reshape(self.shape)

    def numbers(self) -> Array:
        return self.dtype.decode(self.stored())

    def numpy(self) -> Array:
        """The array as the onnx package gives it: types that NumPy lacks come from ml_dtypes."""
        if self.dtype.kind == "int":
            return self.stored().astype(self.dtype.numpy_type(), copy=False)
        return self.stored().view(self.dtype.numpy_type()) if self.dtype.ml_name else self.stored()

    def chunks(self, step: int = CHUNK) -> Iterator[Array]:
        if not isinstance(self._data, Stored):
            flat = self._data.reshape(-1)
            yield from (flat[start : start + step] for start in range(0, self.size, step))
            return
        reader, storage = self._data.open(), self.dtype.storage
        on_disk = storage.newbyteorder(">" if self._data.byte_order == ">" else "<")
        for start in range(0, self.size, step):
            chunk = np.empty(min(step, self.size - start), on_disk)
            rest = chunk.view(np.uint8).data
            while len(rest):
                size = reader.readinto(rest)
                if not size:
                    raise UsageError(f"{self._data.label} ends before its data does")
                rest = rest[size:]
            yield chunk.astype(storage, copy=False).view(storage)

    def little_endian(self) -> Iterator[memoryview]:
        for chunk in self.chunks():
            yield np.ascontiguousarray(chunk, self.dtype.storage.newbyteorder("<")).view(np.uint8).data

    def __repr__(self) -> str:
        return f"{self.dtype.name}[{shape_text(self.shape) if self.shape else ''}]"


# A tensor, a sequence, a map, or an optional that holds nothing.
Value = Union[Tensor, list["Value"], dict[int | str, "Value"], None]  # noqa: UP007
Values = dict[str, Value]


def _as_text(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode("utf-8", "surrogateescape")
    if not isinstance(item, str):
        raise UsageError(f"an array of Python objects may only hold strings, not {type(item).__name__}")
    return str(item)


def text_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def to_value(thing: Any) -> Value:
    """Lists become sequences, dicts become maps, and the rest become tensors."""
    if thing is None or isinstance(thing, Tensor):
        return thing
    thing = frameworks.members(thing)
    if isinstance(thing, (list, tuple)):
        return [to_value(item) for item in thing]
    if isinstance(thing, Mapping):
        return {_as_key(key): to_value(item) for key, item in thing.items()}
    return Tensor.from_numpy(thing)


def _as_key(key: Any) -> int | str:
    return _as_text(key) if isinstance(key, (str, bytes)) else int(key)


def to_python(value: Value) -> Any:
    if isinstance(value, list):
        return [to_python(item) for item in value]
    if isinstance(value, dict):
        return {key: to_python(item)[()] if isinstance(item, Tensor) else item for key, item in value.items()}
    return None if value is None else value.numpy()


def as_float_type(value: Value, element_type: int) -> Value:
    """Its float tensors in that type, if it is a float type. What is too large for it becomes infinite."""
    dtype = dtypes.BY_CODE.get(element_type)
    if isinstance(value, list):
        return [as_float_type(item, element_type) for item in value]
    if isinstance(value, Tensor) and dtype and dtype != value.dtype and dtype.kind == value.dtype.kind == "float":
        with np.errstate(over="ignore"):
            return Tensor(dtype, value.shape, dtype.encode(value.numbers()))
    return value


def tensors_in(value: Value) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif value is not None:
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def element_count(value: Value) -> int:
    return sum(tensor.size for tensor in tensors_in(value))


def describe(value: Value) -> str:
    if isinstance(value, list):
        return f"sequence[{len(value)}]"
    if isinstance(value, dict):
        return f"map[{len(value)}]"
    return "none" if value is None else repr(value)


def values_digest(sets: list[Values]) -> str:
    digest = hashlib.sha256(ascii(sets).encode())
    for tensor in (tensor for values in sets for value in values.values() for tensor in tensors_in(value)):
        if tensor.dtype.kind == "string":
            digest.update(ascii(tensor.stored().tolist()).encode())
        else:
            for block in tensor.little_endian():
                digest.update(block)
    return digest.hexdigest()
