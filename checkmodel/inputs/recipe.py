"""All that decides which inputs are drawn, apart from the seed and the style."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from checkmodel.inputs.grammar import Fill
from checkmodel.system import limits
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Port, Shape, Traits, ValidValues
from checkmodel.values.text import shape_text

CONTAINER_LENGTH = 3
_ONLY_USUAL = ("loop setting", "factor of a size", "bound", "boxes", "centred boxes", "scores")  # others are valid too
_MASK_NAME = re.compile(r"mask(?!ed_?lm)", re.IGNORECASE)
_LENGTH_NAME = re.compile(r"(^|[^a-z])(seq)?(len|lens|length|lengths)($|[^a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class Recipe:
    ports: Sequence[Port]
    shapes: Mapping[str, Shape]
    valid_values: Mapping[str, ValidValues]
    fills: Mapping[str, Fill]
    lower: Mapping[str, float]
    upper: Mapping[str, float]
    traits: Mapping[str, Traits] = field(default_factory=dict)  # only styles need these two
    is_narrow: bool = False

    def size(self) -> int:
        return sum(
            math.prod(self.shapes[port.name])
            * element_type_of(port).storage.itemsize
            * CONTAINER_LENGTH ** len(port.containers)
            for port in self.ports
        )

    def require_affordable(self) -> None:
        if self.ports:
            largest = max(self.ports, key=lambda port: math.prod(self.shapes[port.name]))
            what = f"the inputs to generate ({largest.name!r} is {shape_text(self.shapes[largest.name])})"
            limits.INPUT_BYTES.enforce(self.size(), what)

    def bounds(self, port: Port) -> tuple[float | None, float | None]:
        """The user's, where there are any."""
        fill, type_name = self.fills.get(port.name, Fill()), element_type_of(port).name
        return (
            self.lower.get(type_name) if fill.low is None else fill.low,
            self.upper.get(type_name) if fill.high is None else fill.high,
        )

    def is_hinted(self, port: Port) -> bool:
        """Whether the user has said which values it is to have."""
        valid = self.valid_values.get(port.name)
        gives_way = valid is None or valid.mask or valid.role in _ONLY_USUAL
        return port.name in self.fills or (gives_way and self.bounds(port) != (None, None))

    def valid(self, port: Port) -> ValidValues | None:
        """What the graph demands, or else what the input's name suggests."""
        valid, dtype = self.valid_values.get(port.name), element_type_of(port)
        if self.is_hinted(port) or dtype.kind == "string":
            return None
        if valid:
            return valid
        if _MASK_NAME.search(port.name):
            return ValidValues("mask", mask=True)
        if _LENGTH_NAME.search(port.name) and dtype.kind == "int" and len(port.dims or ()) <= 1:
            longest = min((shape[1] for shape in self.shapes.values() if len(shape) > 1), default=0)
            return ValidValues("sequence length", (longest + 1) // 2, longest) if longest else None
        return None


def element_type_of(port: Port) -> DType:
    if not port.element_type:
        raise UsageError(f"input {port.name!r} declares no tensor type; give its value with --inputs")
    return dtypes.of_code(port.element_type)


def range_of(dtype: DType) -> tuple[float, float]:
    """The values that can be drawn for a type."""
    if dtype.kind == "int":
        return dtype.integer_range()
    if not dtype.inexact:
        return -(2**31), 2**31 - 1
    most = 65504.0 if dtype.name == "float16" else 3.4e38 if dtype.bits <= 32 else 8e307
    return -most, most


def full_bounds(port: Port, dtype: DType, low: float | None, high: float | None) -> tuple[float, float]:
    least, most = range_of(dtype)
    if dtype.kind == "int":
        defaults: tuple[float, float] = (max(-10, least), min(10, most))
    elif dtype.inexact:
        defaults = (0.1, 10.0) if dtype.name == "float8e8m0" else (-0.1, 0.1)
    else:
        defaults = (-10, 9) if dtype.kind == "bool" else (0, 64)
    first, last = defaults[0] if low is None else low, defaults[1] if high is None else high
    options = "--input-value, --lower-bound and --upper-bound"
    if first > last:
        raise UsageError(f"input {port.name!r}: the lower bound {first:g} is above the upper, {last:g}; see {options}")
    if first < least or last > most:
        raise UsageError(f"input {port.name!r}: [{first:g}, {last:g}] does not fit {dtype.name}; see {options}")
    return first, last
