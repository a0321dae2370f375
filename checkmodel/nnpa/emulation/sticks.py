"""NNPA's memory layout: rows of 128 bytes, called sticks, in pages of 32 rows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation.descriptors import BYTES, INDICES, KERNEL, WEIGHTS, Descriptor, padded
from checkmodel.tensors.dtypes import Array

_CODE, _BYTE = np.dtype(">u2"), np.dtype(np.int8)
_CELLS: dict[int, np.dtype[Any]] = {BYTES: _BYTE, INDICES: np.dtype(">i4")}
_STICK_BYTES, _ROWS_IN_PAGE = 128, 32
_LOUD_BYTE = 127


class _Grid:
    """The cells of a buffer. One of the weights' format holds two bytes: those of a column in a pair of rows."""

    def __init__(self, descriptor: Descriptor) -> None:
        a, b, c, d = descriptor.dims
        self.has_pairs = descriptor.type == BYTES and descriptor.format == WEIGHTS
        self.cell: np.dtype[Any] = _CODE if self.has_pairs else _CELLS.get(descriptor.type, _CODE)
        self.stick = _STICK_BYTES // self.cell.itemsize
        self.rows, self.width = (c + 1) // 2 if self.has_pairs else c, padded(d, self.stick)
        self.shape = a, b, padded(self.rows, _ROWS_IN_PAGE), self.width // self.stick, self.stick
        self._order_in_memory = (3, 0, 1, 2, 4) if descriptor.format == KERNEL else (0, 3, 1, 2, 4)

    def used_rows(self, buffer: Array) -> Array:
        order = self._order_in_memory
        return buffer.reshape([self.shape[axis] for axis in order]).transpose(np.argsort(order))[:, :, : self.rows]


def byte_count(descriptor: Descriptor) -> int:
    grid = _Grid(descriptor)
    return math.prod(grid.shape) * grid.cell.itemsize


def unpack(data: bytearray, descriptor: Descriptor) -> Array:
    """DLFloat16's codes or signed bytes, in the descriptor's four dimensions."""
    grid, (a, b, c, d) = _Grid(descriptor), descriptor.dims
    rows = grid.used_rows(np.frombuffer(data, grid.cell)).reshape(a, b, grid.rows, grid.width)
    if grid.has_pairs:
        pairs = np.ascontiguousarray(rows).view(_BYTE).reshape(*rows.shape, 2)
        rows = pairs.swapaxes(3, 4).reshape(a, b, -1, grid.width)
    return rows[:, :, :c, :d]


def pack(elements: Array, descriptor: Descriptor) -> memoryview:
    """NNPA promises nothing about the padding, so it gets NaN or the largest byte: code that reads it will show."""
    grid, (a, b, c, d) = _Grid(descriptor), descriptor.dims
    fill, kind = (_LOUD_BYTE, _BYTE) if descriptor.type == BYTES else (dlfloat16.NINF, _CODE)
    rows = np.full((a, b, 2 * grid.rows if grid.has_pairs else c, grid.width), fill, kind)
    rows[:, :, :c, :d] = elements
    if grid.has_pairs:
        rows = np.stack([rows[:, :, 0::2], rows[:, :, 1::2]], axis=4).view(_CODE)
    buffer = np.full(byte_count(descriptor) // kind.itemsize, fill, kind)
    grid.used_rows(buffer.view(grid.cell))[...] = rows.reshape(a, b, grid.rows, -1, grid.stick)
    return buffer.view(np.uint8).data
