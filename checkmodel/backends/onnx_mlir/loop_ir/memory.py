"""Buffers that know their ends, and which of their elements were ever written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from checkmodel.backends.onnx_mlir.loop_ir.syntax import Unreadable
from checkmodel.tensors.dtypes import Array

_MOST_ELEMENTS = 2**23


@dataclass(frozen=True)
class Undefined:
    """In the place of a number. Whatever is computed from it is undefined too."""

    cause: str
    is_out_of_bounds: bool = False


UNWRITTEN = Undefined("reads memory that it has not written")


@dataclass(eq=False)
class Buffer:
    cells: list[Any]
    title: str = "an internal buffer"
    is_writable: bool = True
    is_freed: bool = False


class Memref(NamedTuple):
    buffer: Buffer
    offset: int
    sizes: Sequence[int]
    strides: Sequence[int]

    @property
    def cells(self) -> list[Any]:
        """In row-major order."""
        if list(self.strides) != strides_of(self.sizes) and math.prod(self.sizes) > 1:
            raise Unreadable("it takes a strided buffer as a whole")
        if len(cells := self.buffer.cells[self.offset : self.offset + math.prod(self.sizes)]) < math.prod(self.sizes):
            raise Unreadable("it has a view that is larger than its buffer")
        return cells


def strides_of(sizes: Sequence[int]) -> list[int]:
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def _require_room(sizes: Sequence[int]) -> None:
    if min(sizes, default=0) < 0 or math.prod(sizes) > _MOST_ELEMENTS:
        raise Unreadable("it has a buffer that is too large to interpret")


def allocate(sizes: Sequence[int]) -> Memref:
    _require_room(sizes)
    return Memref(Buffer([UNWRITTEN] * math.prod(sizes)), 0, sizes, strides_of(sizes))


def holding(array: Array, title: str) -> Memref:
    """For an input or a constant, which the code must not change."""
    _require_room(array.shape)
    if array.dtype.kind not in "fiub":
        raise Unreadable("it takes values that are no plain numbers")
    flat = array.reshape(-1)
    if flat.dtype.kind == "f":
        cells = list(flat)
    else:
        cells = (-flat.astype(np.int8) if flat.dtype.kind == "b" else flat.view(f"i{flat.itemsize}")).tolist()
    return Memref(Buffer(cells, title, is_writable=False), 0, array.shape, strides_of(array.shape))


def as_array(memref: Memref, numbers: np.dtype[Any]) -> tuple[Array, Array]:
    """Its elements, and which of them are undefined. Those are 0."""
    cells = memref.cells
    undefined = np.array([type(cell) is Undefined for cell in cells], bool)
    known = np.array(
        [0 if type(cell) is Undefined else cell for cell in cells], numbers if numbers.kind == "f" else "i8"
    )
    return known.astype(numbers).reshape(memref.sizes), undefined.reshape(memref.sizes)
