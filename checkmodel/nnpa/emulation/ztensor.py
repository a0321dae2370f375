"""A zDNN tensor in the memory of the program that is being run."""

from __future__ import annotations

import struct
from typing import NamedTuple, Protocol

import numpy as np

from checkmodel.nnpa import dlfloat16, limits
from checkmodel.nnpa.emulation import descriptors, sticks
from checkmodel.nnpa.emulation.descriptors import Descriptor
from checkmodel.nnpa.emulation.refusal import at_most, one_of, require
from checkmodel.tensors.dtypes import Array
from checkmodel.values.text import shape_text

PAGE = 4096
_STRUCT = struct.Struct(">4Q?")
_IS_TRANSFORMED_AT = 32


class Memory(Protocol):
    def read(self, address: int, size: int) -> bytearray: ...

    def write(self, address: int, data: bytes | memoryview) -> None: ...


class Machine(NamedTuple):
    memory: Memory
    level: int  # 16 or 17

    def descriptor_at(self, address: int) -> Descriptor:
        return Descriptor.from_bytes(self.memory.read(address, descriptors.SIZE))


class ZTensor:
    def __init__(self, machine: Machine, address: int) -> None:
        self.machine, self._address = machine, address
        self._given, transformed, size, self._buffer, self.is_transformed = _STRUCT.unpack(
            machine.memory.read(address, _STRUCT.size)
        )
        self.descriptor = machine.descriptor_at(transformed)
        self.dims, self._size = self.descriptor.dims, sticks.byte_count(self.descriptor)
        one_of("transformed element type", self.descriptor.type, descriptors.DLFLOAT16)
        require(all(self.dims), f"a tensor is {shape_text(self.dims)}, and no dimension may be 0")
        require(self._buffer and not self._buffer % PAGE, f"a tensor's buffer is not aligned to {PAGE} bytes")
        require(size >= self._size, f"a tensor's buffer has {size} bytes, and its dimensions need {self._size}")

    @property
    def given(self) -> Descriptor:
        return self.machine.descriptor_at(self._given)

    def require_fit(self, *numbers: int) -> None:
        """For the dimensions with these numbers, where 1 is the innermost; with none, for the whole tensor."""
        largest = limits.dimensions(self.machine.level)
        for number in numbers or (4, 3, 2, 1):
            at_most(f"dimension {number} at z{self.machine.level}", self.dims[-number], largest[-number])
        if not numbers:
            at_most("tensor's size in bytes", self._size, limits.TENSOR_BYTES)

    def require_dims(self, role: str, dims: tuple[int, ...]) -> None:
        require(self.dims == dims, f"its {role} is {shape_text(self.dims)}, and must be {shape_text(dims)}")

    def values(self, form: int = descriptors.FEATURES) -> Array:
        one_of("operand's format", self.descriptor.format, form)
        buffer = np.frombuffer(self.machine.memory.read(self._buffer, self._size), sticks.CODE)
        return dlfloat16.decode(sticks.unpack(buffer, self.descriptor))

    def store(self, values: Array, form: int = descriptors.FEATURES) -> None:
        """Rounded to DLFloat16. What does not fit becomes NaN."""
        one_of("result's format", self.descriptor.format, form)
        self.require_dims("result", values.shape)
        buffer = sticks.pack(dlfloat16.encode(values, saturate=False), self.descriptor)
        self.machine.memory.write(self._buffer, buffer.view(np.uint8).data)
        self.machine.memory.write(self._address + _IS_TRANSFORMED_AT, b"\x01")


def require_work_area(address: int) -> None:
    require(not address % PAGE, f"its work area is not aligned to {PAGE} bytes")
