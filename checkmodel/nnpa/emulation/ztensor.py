"""A zDNN tensor in the memory of the program that is being run."""

from __future__ import annotations

import struct

import numpy as np

from checkmodel.nnpa import dlfloat16, limits
from checkmodel.nnpa.emulation import descriptors, sticks
from checkmodel.nnpa.emulation.calls import Call
from checkmodel.nnpa.emulation.descriptors import Descriptor
from checkmodel.nnpa.emulation.refusal import one_of, require
from checkmodel.tensors.dtypes import Array
from checkmodel.values.text import shape_text

PAGE = 4096
_STRUCT = struct.Struct(">4Q?3x2f")
_IS_TRANSFORMED_AT = 32
_SCRATCH = memoryview(dlfloat16.NINF.to_bytes(2, "big") * 2**17)
_TYPES = (descriptors.DLFLOAT16, descriptors.BYTES, descriptors.INDICES)


class ZTensor:
    def __init__(self, call: Call, address: int) -> None:
        self.call, self._address = call, address
        fields = _STRUCT.unpack(call.memory.read(address, _STRUCT.size))
        self._given, transformed, size, self._buffer, self.is_transformed = fields[:5]
        self.scale, self.offset = map(np.float32, fields[5:])  # of a quantised one. The scale is the reciprocal
        self.descriptor = call.descriptor_at(transformed)
        self.dims, self.size = self.descriptor.dims, sticks.byte_count(self.descriptor)
        one_of("transformed element type", self.descriptor.type, *_TYPES)
        require(all(self.dims), f"a tensor is {shape_text(self.dims)}, and no dimension may be 0")
        require(self._buffer and not self._buffer % PAGE, f"a tensor's buffer is not aligned to {PAGE} bytes")
        require(size >= self.size, f"a tensor's buffer has {size} bytes, and its dimensions need {self.size}")

    @property
    def given(self) -> Descriptor:
        return self.call.descriptor_at(self._given)

    @property
    def holds_bytes(self) -> bool:
        return self.descriptor.type == descriptors.BYTES

    def excess(self, *numbers: int) -> str:
        """How it is beyond NNPA's limits: in the dimensions with these numbers, where 1 is the innermost, or at all."""
        largest = limits.dimensions(self.call.level)
        for number in numbers or (4, 3, 2, 1):
            if (size := self.dims[-number]) > largest[-number]:
                return f"dimension {number} at z{self.call.level} is {size}, and the limit is {largest[-number]}"
        if not numbers and self.size > limits.TENSOR_BYTES:
            return f"size in bytes is {self.size}, and the limit is {limits.TENSOR_BYTES}"
        return ""

    def require_fit(self, *numbers: int) -> None:
        require(not (excess := self.excess(*numbers)), f"its {excess}")

    def require_dims(self, role: str, dims: tuple[int, ...]) -> None:
        require(self.dims == dims, f"its {role} is {shape_text(self.dims)}, and must be {shape_text(dims)}")

    def values(self, form: int = descriptors.FEATURES) -> Array:
        values = dlfloat16.decode(self._read("operand", descriptors.DLFLOAT16, form))
        if np.isnan(values).any():
            self.call.leaves_the_range("operand")
        return values

    def integers(self, form: int = descriptors.FEATURES) -> Array:
        """Its bytes, as floats."""
        return self._read("operand", descriptors.BYTES, form).astype(np.float32)

    def store(self, values: Array, form: int = descriptors.FEATURES, reached: Array | None = None) -> None:
        """Rounded to DLFloat16, where what does not fit becomes NaN. What is not `reached` stays as it is."""
        self.require_dims("result", values.shape)
        codes = dlfloat16.encode(values, saturate=False)
        if dlfloat16.is_ninf(codes).any():
            self.call.leaves_the_range("result")
        if reached is not None:
            codes = np.where(reached, codes, self._read("result", descriptors.DLFLOAT16, form))
        self._write(codes, descriptors.DLFLOAT16, form)

    def store_integers(self, values: Array, form: int) -> None:
        self.require_dims("result", values.shape)
        self._write(values, descriptors.BYTES, form)

    def mark_transformed(self, is_transformed: bool) -> None:
        self.call.memory.write(self._address + _IS_TRANSFORMED_AT, bytes([is_transformed]))

    def _require_kind(self, role: str, kind: int, form: int) -> None:
        one_of(f"{role}'s element type", self.descriptor.type, kind)
        one_of(f"{role}'s format", self.descriptor.format, form)

    def _read(self, role: str, kind: int, form: int) -> Array:
        self._require_kind(role, kind, form)
        return sticks.unpack(self.call.memory.read(self._buffer, self.size), self.descriptor)

    def _write(self, elements: Array, kind: int, form: int) -> None:
        self._require_kind("result", kind, form)
        self.call.memory.write(self._buffer, sticks.pack(elements, self.descriptor))
        self.mark_transformed(True)


def use_work_area(call: Call, address: int, size: int) -> None:
    """It is filled with NaN, so that one which is too small or still in use will show. For null, zDNN has its own."""
    require(not address % PAGE, f"its work area is not aligned to {PAGE} bytes")
    if address:
        for start in range(0, size, len(_SCRATCH)):
            call.memory.write(address + start, _SCRATCH[: size - start])
