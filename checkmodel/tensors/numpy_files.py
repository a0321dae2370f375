"""Reading .npy and .npz files in chunks, without trusting their headers and without pickle."""

from __future__ import annotations

import math
import struct
import warnings
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from checkmodel.system import limits
from checkmodel.tensors import dtypes
from checkmodel.tensors.external import reject_placeholder
from checkmodel.tensors.tensor import OpenFile, Stored, Tensor
from checkmodel.values.errors import UsageError

_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    NotImplementedError,
    RuntimeError,
    OSError,
    UnicodeError,
    OverflowError,
    struct.error,
)
_PLAUSIBLE_COMPRESSION = 20


def _read(stream: IO[bytes], size: int, label: str, data_at: Callable[[int, str], Stored]) -> Tensor:
    formats: Any = npy_format
    try:
        major, _ = formats.read_magic(stream)
        read_header = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers from Python 2
            shape, column_major, element = read_header(stream)
    except Exception as error:  # the header is Python text, so parsing it can raise nearly anything
        raise UsageError(f"{label} is not a NumPy array: {' '.join(str(error).split())[:200]}") from None
    if element.hasobject:
        raise UsageError(f"{label} holds pickled objects, which are never loaded; save strings as dtype=str")
    needed, held = math.prod(shape) * element.itemsize, size - stream.tell()
    if needed != held or min(shape, default=0) < 0 or not element.itemsize:
        raise UsageError(f"{label}: its header promises {needed:,} bytes for shape {shape}, but it has {held:,}")
    if element.kind not in "biufcSU":
        raise UsageError(f"{label} has the type {element}, which is not an ONNX type; save it as a .pb file")
    if column_major or element.kind in "SU":
        array = np.frombuffer(stream.read(needed), element)
        return Tensor.from_numpy(array.reshape(shape, order="F" if column_major else "C"))
    return Tensor(dtypes.of_numpy(element), tuple(shape), data_at(stream.tell(), element.str[0]))


def read_npy(path: Path) -> Tensor:
    reject_placeholder(path, "data file")
    file = OpenFile(path)
    with path.open("rb") as stream:
        return _read(stream, file.size, str(path), lambda offset, order: Stored.at(file, offset, order))


class _Member:
    """An archive member's data. Damage only shows while it is read."""

    def __init__(self, archive: zipfile.ZipFile, member: zipfile.ZipInfo, offset: int, label: str) -> None:
        self._stream, self._label = archive.open(member), label
        self._stream.read(offset)

    def readinto(self, buffer: memoryview, /) -> int:
        try:
            data = self._stream.read(min(len(buffer), 2**24))
        except _DAMAGE as error:
            raise UsageError(f"{self._label} is damaged: {error}") from None
        buffer[: len(data)] = data
        return len(data)


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, label: str) -> Tensor:
    def data_at(offset: int, order: str) -> Stored:
        return Stored(lambda: _Member(archive, member, offset, label), label, order)

    with archive.open(member) as stream:
        return _read(stream, member.file_size, label, data_at)


def read_npz(path: Path) -> dict[str, Tensor]:
    reject_placeholder(path, "data file")
    try:
        archive = zipfile.ZipFile(path)
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        unpacked = sum(member.file_size for member in members)
        if unpacked > _PLAUSIBLE_COMPRESSION * path.stat().st_size:
            limits.UNPACKED_BYTES.enforce(unpacked, f"the unpacked size of {path}")
        tensors = {
            member.filename.removesuffix(".npy"): _read_member(archive, member, f"{path}: {member.filename}")
            for member in members
        }
    except _DAMAGE as error:
        raise UsageError(f"{path} is truncated, or is not an .npz archive: {error}") from None
    if len(tensors) < len(members):
        raise UsageError(f"{path} holds two arrays of the same name")
    return tensors
