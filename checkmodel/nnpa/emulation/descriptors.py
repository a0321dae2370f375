"""zDNN's tensor descriptors: the one that a model gives, and the transformed one that NNPA works by."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import NamedTuple

from checkmodel.nnpa.emulation.refusal import Refusal, one_of, require

Dims = tuple[int, int, int, int]  # dim4 to dim1

STICK = 64  # elements
DLFLOAT16, BYTES, INDICES = 0, 8, 10  # NNPA's element types
INT8, INT32, BFLOAT16, FLOAT16, FLOAT32 = range(251, 256)  # a model's own
FLOATS = (BFLOAT16, FLOAT16, FLOAT32)
FEATURES, KERNEL, WEIGHTS = 0, 1, 2  # the formats
_QUANTISED_FORMS = {0: (FEATURES, DLFLOAT16), 1: (FEATURES, BYTES), 2: (WEIGHTS, BYTES)}  # by zDNN's transform type
_STRUCT = struct.Struct(">7I")
SIZE = _STRUCT.size


class Layout(IntEnum):
    D1 = 0
    D2 = 1
    D2S = 2
    D3 = 3
    D3S = 4
    ZRH = 5
    D4 = 6
    D4S = 7
    NHWC = 8
    NCHW = 9
    FICO = 10
    HWCK = 11
    BIDIR_ZRH = 12
    BIDIR_FICO = 13


GATES: dict[int, int] = {Layout.ZRH: 3, Layout.BIDIR_ZRH: 3, Layout.FICO: 4, Layout.BIDIR_FICO: 4}
AFTER_TWO_DIRECTIONS = (Layout.BIDIR_ZRH, Layout.BIDIR_FICO)
QUANTISED_LAYOUTS = (Layout.D1, Layout.D2, Layout.D2S, Layout.D3, Layout.D3S, Layout.D4, Layout.NHWC)
_LAYOUTS_BY_USAGE = {0: Layout.D3S, 1: Layout.D3S, 2: Layout.D2S, 3: Layout.D2S}  # two of weights, and two of biases
_RANKS: dict[int, int] = {
    Layout.D1: 1,
    **dict.fromkeys((Layout.D2, Layout.D2S), 2),
    **dict.fromkeys((Layout.D3, Layout.D3S), 3),
    **dict.fromkeys((Layout.D4, Layout.D4S, Layout.NHWC, Layout.NCHW, Layout.HWCK), 4),
}


class Descriptor(NamedTuple):
    layout: int
    format: int
    type: int
    dims: Dims

    @staticmethod
    def from_bytes(data: bytes | bytearray) -> Descriptor:
        layout, form, kind, *dims = _STRUCT.unpack(data)
        return Descriptor(layout, form, kind, (dims[0], dims[1], dims[2], dims[3]))

    def to_bytes(self) -> bytes:
        require(max(self.dims) < 2**32, f"a dimension of {max(self.dims)} does not fit in a descriptor")
        return _STRUCT.pack(self.layout, self.format, self.type, *self.dims)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the model's own data. A layout of lower rank uses only the last dimensions."""
        return self.dims[-rank_of(self.layout) :]


def rank_of(layout: int) -> int:
    if layout not in _RANKS:
        raise Refusal(f"{layout} is no layout of a model's own data")
    return _RANKS[layout]


def padded(size: int, step: int = STICK) -> int:
    return -(-size // step) * step


def given(layout: int, kind: int, sizes: tuple[int, ...]) -> Descriptor:
    *_, first, second, third, fourth = (1, 1, 1, *sizes[: rank_of(layout)])
    return Descriptor(layout, FEATURES, kind, (first, second, third, fourth))


def dims_of(source: Descriptor) -> Dims:
    """Those that NNPA works by, for a model's own data."""
    *_, a, b, c, d = (1, 1, 1, *source.shape)
    special: dict[int, Dims] = {
        Layout.D2S: (c, 1, 1, d),
        Layout.D3S: (b, 1, c, d),
        Layout.D4S: (a, 1, c, d if b == 1 else b * padded(d)),
        Layout.NCHW: (a, c, d, b),
    }
    return special.get(source.layout, (a, b, c, d))


def transformed(source: Descriptor) -> Descriptor:
    layout, form = (Layout.HWCK, KERNEL) if source.layout == Layout.HWCK else (Layout.NHWC, FEATURES)
    if source.type == INT32:
        return Descriptor(layout, form, INDICES, dims_of(source))
    one_of("element type", source.type, *FLOATS)
    return Descriptor(layout, form, DLFLOAT16, dims_of(source))


def quantised(source: Descriptor, transform: int) -> Descriptor:
    one_of("layout", source.layout, *QUANTISED_LAYOUTS)
    one_of("element type", source.type, INT8, *FLOATS)
    one_of("transform type", transform, *_QUANTISED_FORMS)
    return Descriptor(Layout.NHWC, *_QUANTISED_FORMS[transform], dims_of(source))


def concatenated(source: Descriptor, info: int) -> Descriptor:
    """For a recurrent layer's weights or biases, whose gates lie side by side."""
    is_gru, after_two_directions, usage = info >> 24, info >> 16 & 0xFF == 1, info >> 8 & 0xFF
    one_of("element type", source.type, *FLOATS)
    one_of("kind of recurrent layer", is_gru, 0, 1)
    one_of("usage", usage, *_LAYOUTS_BY_USAGE)
    one_of("layout", source.layout, _LAYOUTS_BY_USAGE[usage])
    directions, _, rows, columns = dims_of(source)
    layout = Layout.ZRH if is_gru else Layout.FICO
    if usage == 0 and after_two_directions:
        require(rows % 2 == 0, f"weights after a bidirectional layer need an even number of rows, not {rows}")
        layout, rows = Layout.BIDIR_ZRH if is_gru else Layout.BIDIR_FICO, 2 * padded(rows // 2)
    return Descriptor(layout, FEATURES, DLFLOAT16, (directions, 1, rows, GATES[layout] * padded(columns)))
