"""ONNX's element types, and how NumPy holds each."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from checkmodel.values.errors import UsageError

Array = NDArray[Any]
_EPSILONS = {"float64": 2.0**-52, "complex128": 2.0**-52, "float16": 2.0**-10, "bfloat16": 2.0**-7}


class DType(NamedTuple):
    code: int
    name: str
    kind: str  # "float", "complex", "int", "bool" or "string"
    storage_name: str  # floats that NumPy lacks are held as bit patterns, small integers as bytes
    bits: int
    ml_name: str = ""  # the name in ml_dtypes, where NumPy lacks the type

    @property
    def storage(self) -> np.dtype[Any]:
        return np.dtype(self.storage_name)

    @property
    def inexact(self) -> bool:
        return self.kind in ("float", "complex")

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next number of an inexact type."""
        return _EPSILONS.get(self.name, 2.0**-23 if self.bits >= 32 else 2.0**-3)

    def integer_range(self) -> tuple[int, int]:
        if self.storage.kind == "i":
            return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1
        return 0, 2**self.bits - 1

    def numpy_type(self) -> np.dtype[Any]:
        if not self.ml_name:
            return self.storage
        try:
            import ml_dtypes

            scalar: type[np.generic] = getattr(ml_dtypes, self.ml_name)
            return np.dtype(scalar)
        except (ImportError, AttributeError):
            raise UsageError(f"{self.name} values need a recent ml_dtypes: pip install -U ml_dtypes") from None

    def decode(self, stored: Array) -> Array:
        """The same numbers in a type that NumPy can compute with, without loss."""
        if self.kind != "float" or not self.ml_name:
            return stored
        if self.name == "bfloat16":
            return np.asarray(stored.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return stored.view(self.numpy_type()).astype(np.float32)

    def encode(self, numbers: Array) -> Array:
        if self.kind == "float" and self.ml_name:
            return numbers.astype(self.numpy_type()).view(self.storage)
        return numbers.astype(self.storage)


ALL = (
    DType(1, "float32", "float", "float32", 32),
    DType(2, "uint8", "int", "uint8", 8),
    DType(3, "int8", "int", "int8", 8),
    DType(4, "uint16", "int", "uint16", 16),
    DType(5, "int16", "int", "int16", 16),
    DType(6, "int32", "int", "int32", 32),
    DType(7, "int64", "int", "int64", 64),
    DType(8, "string", "string", "object", 64),
    DType(9, "bool", "bool", "bool", 8),
    DType(10, "float16", "float", "float16", 16),
    DType(11, "float64", "float", "float64", 64),
    DType(12, "uint32", "int", "uint32", 32),
    DType(13, "uint64", "int", "uint64", 64),
    DType(14, "complex64", "complex", "complex64", 64),
    DType(15, "complex128", "complex", "complex128", 128),
    DType(16, "bfloat16", "float", "uint16", 16, "bfloat16"),
    DType(17, "float8e4m3fn", "float", "uint8", 8, "float8_e4m3fn"),
    DType(18, "float8e4m3fnuz", "float", "uint8", 8, "float8_e4m3fnuz"),
    DType(19, "float8e5m2", "float", "uint8", 8, "float8_e5m2"),
    DType(20, "float8e5m2fnuz", "float", "uint8", 8, "float8_e5m2fnuz"),
    DType(21, "uint4", "int", "uint8", 4, "uint4"),
    DType(22, "int4", "int", "int8", 4, "int4"),
    DType(23, "float4e2m1", "float", "uint8", 4, "float4_e2m1fn"),
    DType(24, "float8e8m0", "float", "uint8", 8, "float8_e8m0fnu"),
    DType(25, "uint2", "int", "uint8", 2, "uint2"),
    DType(26, "int2", "int", "int8", 2, "int2"),
    DType(27, "float6e2m3", "float", "uint8", 6, "float6_e2m3fn"),
    DType(28, "float6e3m2", "float", "uint8", 6, "float6_e3m2fn"),
)
BY_CODE = {dtype.code: dtype for dtype in ALL}
BY_NAME = {dtype.name: dtype for dtype in ALL}
_BY_NUMPY_NAME = {dtype.ml_name or dtype.storage_name: dtype for dtype in ALL}

FLOAT32, FLOAT16, FLOAT64 = BY_NAME["float32"], BY_NAME["float16"], BY_NAME["float64"]
LARGEST_FLOAT16 = 65504.0
INT64, STRING = BY_NAME["int64"], BY_NAME["string"]


def of_code(code: int) -> DType:
    if code not in BY_CODE:
        raise UsageError(f"element type {code} is not an ONNX type that checkmodel knows")
    return BY_CODE[code]


def of_numpy(dtype: np.dtype[Any]) -> DType:
    if dtype.kind in "OSUT":
        return STRING
    if dtype.name not in _BY_NUMPY_NAME:
        raise UsageError(f"NumPy type {dtype} is not an ONNX type")
    return _BY_NUMPY_NAME[dtype.name]


def packed_size(dtype: DType, elements: int) -> int:
    return (elements * dtype.bits + 7) // 8


def pack(dtype: DType, stored: Array) -> bytes:
    """ONNX's raw form: little-endian, with types under a byte packed from the lowest bit up."""
    flat = stored.reshape(-1)
    if dtype.bits >= 8:
        return flat.astype(dtype.storage.newbyteorder("<"), copy=False).tobytes()
    bits = np.unpackbits(flat.astype(np.uint8)[:, None], axis=1, count=dtype.bits, bitorder="little")
    return np.packbits(bits.reshape(-1), bitorder="little").tobytes()


def unpack(dtype: DType, raw: bytes, elements: int) -> Array:
    if dtype.bits >= 8:
        return np.frombuffer(raw, dtype.storage.newbyteorder("<"), elements).astype(dtype.storage, copy=False)
    bits = np.unpackbits(np.frombuffer(raw, np.uint8), count=elements * dtype.bits, bitorder="little")
    codes = np.packbits(bits.reshape(elements, dtype.bits), axis=1, bitorder="little").reshape(-1)
    spare = 8 - dtype.bits
    # The shift right extends the sign of a signed type.
    return np.asarray((codes << np.uint8(spare)).view(dtype.storage) >> dtype.storage.type(spare))
