"""NNPA's memory layout: rows of 64 elements, called sticks, in pages of 32 rows."""

from __future__ import annotations

import math

import numpy as np

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation.descriptors import KERNEL, STICK, Descriptor, padded
from checkmodel.tensors.dtypes import Array

CODE = np.dtype(">u2")
_ROWS_IN_PAGE = 32


def _padded_shape(descriptor: Descriptor) -> tuple[int, ...]:
    a, b, c, d = descriptor.dims
    return a, b, padded(c, _ROWS_IN_PAGE), padded(d) // STICK, STICK


def _order_in_memory(descriptor: Descriptor) -> tuple[int, ...]:
    """Of the axes of `_padded_shape`."""
    return (3, 0, 1, 2, 4) if descriptor.format == KERNEL else (0, 3, 1, 2, 4)


def byte_count(descriptor: Descriptor) -> int:
    return math.prod(_padded_shape(descriptor)) * CODE.itemsize


def _view(buffer: Array, descriptor: Descriptor) -> Array:
    shape, order = _padded_shape(descriptor), _order_in_memory(descriptor)
    return buffer.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def unpack(buffer: Array, descriptor: Descriptor) -> Array:
    """The codes, in the descriptor's four dimensions."""
    a, b, c, d = descriptor.dims
    return _view(buffer, descriptor)[:, :, :c].reshape(a, b, c, padded(d))[..., :d]


def pack(codes: Array, descriptor: Descriptor) -> Array:
    """NNPA promises nothing about the padding, so it gets NaN: code that reads it will show."""
    a, b, c, d = descriptor.dims
    rows = np.full((a, b, c, padded(d)), dlfloat16.NINF, CODE)
    rows[..., :d] = codes
    buffer = np.full(byte_count(descriptor) // CODE.itemsize, dlfloat16.NINF, CODE)
    _view(buffer, descriptor)[:, :, :c] = rows.reshape(a, b, c, -1, STICK)
    return buffer
