"""The small languages of --shape-info, --input-value, --lower-bound and --upper-bound."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from checkmodel.tensors import dtypes
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import DimKey, Port
from checkmodel.values.text import listing, shape_text, suggestion

_INDICES = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_SIZE = re.compile(r"(-?[0-9]{1,18})|([0-9]{1,18})\.\.([0-9]{1,18})")
_FILL = re.compile(r"(min|max|val|soz)([-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")
_TYPE_ALIASES = {"bool_": "bool", "str": "string", "str_": "string"}


@dataclass(frozen=True)
class ShapeHints:
    by_input: dict[str, tuple[int, ...]] = field(default_factory=dict)  # -1 leaves a size open
    by_symbol: dict[str, int] = field(default_factory=dict)
    ranges: dict[DimKey, tuple[int, int]] = field(default_factory=dict)  # inclusive

    def over(self, base: ShapeHints) -> ShapeHints:
        return ShapeHints(base.by_input | self.by_input, base.by_symbol | self.by_symbol, base.ranges | self.ranges)


@dataclass(frozen=True)
class Fill:
    low: float | None = None
    high: float | None = None
    ones: int | None = None  # each row starts with this many ones, then has zeros; -1 draws the number


def _entries(text: str | None, option: str, example: str) -> Iterator[tuple[str, str]]:
    for entry in filter(str.strip, (text or "").split(",")):
        # The last colon separates, because names such as "input:0" are common.
        key, colon, content = entry.rpartition(":" if ":" in entry else "=")
        if not colon or not key.strip() or not content.strip():
            raise UsageError(f"{option}: cannot read {entry.strip()!r}; entries look like {example}")
        yield key.strip(), "".join(content.split())


def _select(key: str, ports: Sequence[Port], option: str, others: Sequence[str] = ()) -> Sequence[Port]:
    if key == "-1":
        return ports
    named = [port for port in ports if port.name == key]
    if indices := _INDICES.fullmatch(key):
        first, last = int(indices[1]), int(indices[2] or indices[1])
        if first <= last < len(ports):
            return ports[first : last + 1]
        if not named:
            raise UsageError(f"{option}: input {key} is out of range; the model has {len(ports)}, counted from 0")
    if not named:
        names = [port.name for port in ports]
        hint = suggestion(key, [*names, *others]) or f"; the inputs are {listing(names) or 'none'}"
        raise UsageError(f"{option}: the model has no input {key!r}{hint}")
    return named


def _sizes(key: str, content: str, option: str) -> tuple[tuple[int, ...], dict[int, tuple[int, int]]]:
    """The sizes, with -1 where there is a range; and the ranges by axis."""
    sizes, ranges = [], {}
    for axis, text in enumerate(content.split("x")):
        if not (size := _SIZE.fullmatch(text)):
            raise UsageError(f"{option}: {content!r} is not a shape such as 1x3x224x224, or a range such as 1..512")
        sizes.append(int(size[1] or -1))
        if not size[1]:
            ranges[axis] = int(size[2]), int(size[3])
    if min(sizes) < -1:
        raise UsageError(f"{option}: {key}:{content} has a size below -1")
    if any(low > high for low, high in ranges.values()):
        raise UsageError(f"{option}: in {key}:{content}, a range ends before it starts")
    return tuple(sizes), ranges


def _range_key(port: Port, axis: int, option: str) -> DimKey:
    declared = None if port.dims is None else port.dims[axis] if axis < len(port.dims) else 0
    if isinstance(declared, int):
        shape = shape_text(port.dims or ())
        raise UsageError(f"{option}: axis {axis} of input {port.name!r}, {shape}, is not dynamic, so it takes no range")
    return declared or (port.name, axis)


def parse_shapes(text: str | None, ports: Sequence[Port], option: str = "--shape-info") -> ShapeHints:
    hints = ShapeHints()
    symbols = [size for port in ports for size in port.dims or () if isinstance(size, str)]
    for key, content in _entries(text, option, "0:1x3x224x224"):
        sizes, ranges = _sizes(key, content, option)
        if key in symbols and not _INDICES.fullmatch(key) and all(port.name != key for port in ports):
            if len(sizes) != 1 or (sizes[0] < 0 and not ranges):
                raise UsageError(f"{option}: {key} is one dimension, so it takes one size, not {content}")
            if ranges:
                hints.by_symbol.pop(key, None)
                hints.ranges[key] = ranges[0]
            else:
                hints.by_symbol[key] = sizes[0]
            continue
        for port in _select(key, ports, option, symbols):
            hints.by_input[port.name] = sizes
            hints.ranges.update((_range_key(port, axis, option), bounds) for axis, bounds in ranges.items())
    for port in ports:
        given = hints.by_input.get(port.name, ())
        for declared, size in zip(port.dims or (), given, strict=False):
            if isinstance(declared, int) and size not in (-1, declared):
                raise UsageError(
                    f"{option}: {shape_text(given)} clashes with the shape of input "
                    f"{port.name!r}, {shape_text(port.dims or ())}"
                )
    return hints


def _number(text: str, option: str) -> float:
    try:
        # An int keeps all 64 bits.
        number = int(text) if re.fullmatch(r"[-+]?[0-9]{1,20}", text) else float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{option}: {text!r} is not a finite number")
    return number


def parse_fills(text: str | None, ports: Sequence[Port]) -> dict[str, Fill]:
    option, fills = "--input-value", {}
    for key, content in _entries(text, option, "0:min-1.0max1.0"):
        if _FILL.sub("", content):
            raise UsageError(f"{option}: cannot read {content!r}; use min<n>, max<n>, val<n> or soz<n>")
        parts = [(word, _number(number, option)) for word, number in _FILL.findall(content)]
        low = high = ones = None
        for word, number in parts:
            low, high = (
                (number if word in ("min", "val") else low),
                (number if word in ("max", "val") else high),
            )
            if word == "soz":
                if len(parts) > 1 or number < -1 or number != int(number):
                    raise UsageError(f"{option}: in {content!r}, soz takes a count or -1, and stands alone")
                ones = int(number)
        for port in _select(key, ports, option):
            if ones is not None and (port.dims == () or port.element_type == dtypes.STRING.code):
                raise UsageError(f"{option}: soz needs rows of numbers, and input {port.name!r} has none")
            fills[port.name] = Fill(low, high, ones)
    return fills


def parse_bounds(text: str | None, option: str) -> dict[str, float]:
    bounds = {}
    for key, content in _entries(text, option, "float32:-0.5"):
        name = _TYPE_ALIASES.get(key, key)
        if name not in dtypes.BY_NAME:
            raise UsageError(f"{option}: {key!r} is not a type{suggestion(key, dtypes.BY_NAME)}")
        bounds[name] = _number(content, option)
    return bounds
