"""Values as ONNX protobuf messages and .pb files."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from checkmodel.system.files import naming
from checkmodel.tensors import dtypes, external, outline
from checkmodel.tensors.protos import DecodeError, pb
from checkmodel.tensors.tensor import SMALL_FILE_BYTES, OpenFile, Stored, Tensor, Value, text_bytes
from checkmodel.values.errors import UsageError

LARGEST_INLINE_BYTES = 2**31 - 2**20
_TYPED_FIELDS = {
    "float32": "float_data",
    "complex64": "float_data",
    "float64": "double_data",
    "complex128": "double_data",
    "int64": "int64_data",
    "uint32": "uint64_data",
    "uint64": "uint64_data",
}
# By container: the number that SequenceProto and OptionalProto use for it, and the stem of its field.
_ELEMENT_KINDS = {"tensor": 1, "sequence": 3, "map": 4, "optional": 5}
_MESSAGES = {"sequence": "SequenceProto", "map": "MapProto", "optional": "OptionalProto"}

Opener = Callable[[external.Extent], OpenFile]


def from_proto(proto: pb.TensorProto, opener: Opener | None = None) -> Tensor:
    dtype, shape = dtypes.of_code(proto.data_type), tuple(proto.dims)
    if min(shape, default=0) < 0:
        raise UsageError(f"tensor {proto.name!r} has a negative size in its shape {list(shape)}")
    size = math.prod(shape)
    if external.is_external(proto):
        extent = external.extent_of(proto)
        if opener is None or dtype.kind == "string":
            raise UsageError(f"tensor {proto.name!r} refers to external data that cannot be read here")
        if dtype.bits >= 8:
            return Tensor(dtype, shape, Stored.at(opener(extent), extent.offset))
        return Tensor(dtype, shape, dtypes.unpack(dtype, opener(extent).read(*extent[1:]), size))
    if dtype.kind == "string":
        _expect(proto, len(proto.string_data), size, "strings")
        return Tensor.from_numpy(np.array(list(proto.string_data), dtype=object).reshape(shape))
    raw = proto.raw_data if proto.HasField("raw_data") else _typed_bytes(proto, dtype)
    _expect(proto, len(raw), dtypes.packed_size(dtype, size), "bytes")
    return Tensor(dtype, shape, dtypes.unpack(dtype, raw, size))


def _expect(proto: pb.TensorProto, found: int, needed: int, unit: str) -> None:
    if found != needed:
        raise UsageError(f"its shape {list(proto.dims)} needs {needed:,} {unit}, but it holds {found:,}")


def _typed_bytes(proto: pb.TensorProto, dtype: dtypes.DType) -> bytes:
    field = _TYPED_FIELDS.get(dtype.name, "int32_data")
    values = list(getattr(proto, field))
    if field in ("float_data", "double_data"):
        return np.array(values, "<f4" if field == "float_data" else "<f8").tobytes()
    codes = np.array(values, np.uint64 if field == "uint64_data" else np.int64)
    if dtype.bits == 6:  # one code in each entry; other narrow types come packed
        return dtypes.pack(dtype, codes)
    return codes.astype(f"<u{dtype.storage.itemsize}").tobytes()


def to_proto(tensor: Tensor, name: str = "") -> pb.TensorProto:
    proto = _header(tensor, name)
    if tensor.dtype.kind == "string":
        proto.string_data.extend(text_bytes(text) for text in tensor.stored().flat)
    else:
        proto.raw_data = dtypes.pack(tensor.dtype, tensor.stored())
    return proto


def _header(tensor: Tensor, name: str) -> pb.TensorProto:
    return pb.TensorProto(name=name or None, data_type=tensor.dtype.code, dims=tensor.shape)


def _new_message(container: str) -> Any:
    return getattr(importlib.import_module("onnx"), _MESSAGES[container])()


def _kind(value: Value) -> str:
    if value is None:
        return "optional"
    return "sequence" if isinstance(value, list) else "map" if isinstance(value, dict) else "tensor"


def _to_message(value: Value) -> Any:
    if isinstance(value, Tensor):
        return to_proto(value)
    message = _new_message(_kind(value))
    if isinstance(value, list):
        kind = _kind(value[0]) if value else "tensor"
        message.elem_type = _ELEMENT_KINDS[kind]
        getattr(message, f"{kind}_values").extend(_to_message(item) for item in value)
    elif isinstance(value, dict):
        if any(isinstance(key, str) for key in value):
            message.key_type = dtypes.STRING.code
            message.string_keys.extend(text_bytes(str(key)) for key in value)
        else:
            message.key_type = dtypes.INT64.code
            message.keys.extend(value)
        message.values.CopyFrom(_to_message(list(value.values())))
    return message


def _from_message(message: Any) -> Value:
    kind = message.DESCRIPTOR.name
    if kind == "TensorProto":
        return from_proto(message)
    if kind == "MapProto":
        keys = [key.decode("utf-8", "surrogateescape") for key in message.string_keys] or list(message.keys)
        items = _from_message(message.values)
        if not isinstance(items, list) or len(items) != len(keys):
            raise UsageError("its map has unequal numbers of keys and values")
        return dict(zip(keys, items, strict=True))
    if kind == "SequenceProto":
        return [_from_message(item) for stem in _ELEMENT_KINDS for item in getattr(message, f"{stem}_values")]
    held = [f"{stem}_value" for stem in _ELEMENT_KINDS if message.HasField(f"{stem}_value")]
    return _from_message(getattr(message, held[0])) if held else None


def write(path: Path, name: str, value: Value, optional: bool = False) -> list[Path]:
    """Write one value and return its files: a tensor too large for protobuf gets a second one."""
    with naming(path), path.open("wb") as stream:
        if isinstance(value, Tensor) and not optional and value.dtype.bits >= 8 and value.dtype.kind != "string":
            header = _header(value, name)
            if value.nbytes <= LARGEST_INLINE_BYTES:
                stream.write(header.SerializeToString())
                stream.write(outline.field_header(outline.RAW_DATA_FIELD, value.nbytes))
                stream.writelines(value.little_endian())
                return [path]
            data = path.with_name(path.name + ".data")
            with data.open("wb") as data_stream:
                data_stream.writelines(value.little_endian())
            outline.refer_to_file(header, data.name, 0, value.nbytes)
            stream.write(header.SerializeToString())
            return [path, data]
        message = _to_message(value)
        if optional and value is not None:
            inner, message = message, _new_message("optional")
            message.elem_type = _ELEMENT_KINDS[_kind(value)]
            getattr(message, f"{_kind(value)}_value").CopyFrom(inner)
        message.name = name
        stream.write(message.SerializeToString())
    return [path]


def read(path: Path, container: str | None = None) -> tuple[str, Value]:
    """A file's name and value. A .pb file does not say which message it holds, so `container` does."""
    if container != "optional" or not path.is_file():
        external.reject_placeholder(path, "data file")
    file = OpenFile(path)
    try:
        if container in _MESSAGES:
            message = _new_message(container)
            message.ParseFromString(file.read(0, file.size))
            return message.name, _from_message(message)
        try:
            return _read_tensor(file)
        except (DecodeError, ValueError):
            if container is None and (guess := _guess_container(file)):
                return guess
            raise
    except DecodeError:
        raise UsageError(f"{path} is truncated, or is not an ONNX {container or 'tensor'}") from None
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from None


def _read_tensor(file: OpenFile) -> tuple[str, Value]:
    proto = pb.TensorProto()
    if file.size <= SMALL_FILE_BYTES:
        proto.ParseFromString(file.read(0, file.size))
    else:
        outline.outline_tensor(file, 0, file.size, proto)
    if proto.HasField("segment"):  # a container's elements, misread
        raise DecodeError

    def opener(extent: external.Extent) -> OpenFile:
        end = extent.offset + extent.length
        if extent.location == outline.own_location(file.path) and end <= file.size:
            return file
        return OpenFile(external.locate(file.path, extent.location, end))

    return proto.name, from_proto(proto, opener)


def _guess_container(file: OpenFile) -> tuple[str, Value] | None:
    """The container that the bytes are, if writing it back gives the same bytes."""
    if file.size > LARGEST_INLINE_BYTES:
        return None
    data = file.read(0, file.size)
    for container in ("sequence", "map"):
        message = _new_message(container)
        try:
            message.ParseFromString(data)
            message.DiscardUnknownFields()
            if message.SerializeToString() == data and (value := _from_message(message)):
                return message.name, value
        except (DecodeError, ValueError):
            continue
    return None
