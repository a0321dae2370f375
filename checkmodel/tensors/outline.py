"""Finds where a protobuf message's large tensors lie in its file, so that the rest can be parsed alone."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from checkmodel.system.files import is_utf8
from checkmodel.tensors.protos import DecodeError, pb
from checkmodel.tensors.tensor import OpenFile

RAW_DATA_FIELD = 9
_LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}
_LONGEST_HEADER = 20


class Field(NamedTuple):
    number: int
    start: int
    payload: int
    end: int


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError("the data ends inside a number")


def field_header(number: int, length: int) -> bytes:
    header = bytearray([number << 3 | _LENGTH_DELIMITED])
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def fields(file: OpenFile, start: int, end: int) -> Iterator[Field]:
    while start < end:
        header = file.read(start, _LONGEST_HEADER)
        tag, used = _varint(header, 0)
        if tag & 7 == _LENGTH_DELIMITED:
            length, used = _varint(header, used)
        elif tag & 7 == 0:
            length = _varint(header, used)[1] - used
        elif tag & 7 in _FIXED_SIZES:
            length = _FIXED_SIZES[tag & 7]
        else:
            raise DecodeError("not protobuf data")
        if tag >> 3 == 0 or start + used + length > end:
            raise DecodeError("the data ends inside a field")
        yield Field(tag >> 3, start, start + used, start + used + length)
        start += used + length


def outline_tensor(file: OpenFile, start: int, end: int, tensor: pb.TensorProto) -> None:
    """Parse a TensorProto, but leave its raw data in the file and refer to it as external data."""
    raw, rest = None, []
    for field in fields(file, start, end):
        if field.number == RAW_DATA_FIELD:
            raw = field
        elif field.number in (5, 6, 7, 10, 11):
            # Typed values may come as a million tiny fields, which protobuf walks far faster.
            tensor.ParseFromString(file.read(start, end - start))
            return
        else:
            rest.append(file.read(field.start, field.end - field.start))
    tensor.ParseFromString(b"".join(rest))
    if raw is not None and tensor.data_location != pb.TensorProto.EXTERNAL:
        refer_to_file(tensor, own_location(file.path), raw.payload, raw.end - raw.payload)


def own_location(path: Path) -> str:
    """What an outline calls the file that it was read from. Protobuf holds no name that is not UTF-8."""
    return path.name if is_utf8(path.name) else "this file"


def refer_to_file(tensor: pb.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.ClearField("raw_data")
    del tensor.external_data[:]
    tensor.data_location = pb.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
