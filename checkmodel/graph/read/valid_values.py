"""Which values are valid for each input, judged by the operators that read it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from checkmodel.graph import walk
from checkmodel.graph.read import idioms
from checkmodel.graph.read.demands import Demands
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors import dtypes
from checkmodel.values.ports import Port, Shape, ValidValues

_MOST_SETTINGS = 16  # in one input


def valid_values(usage: Usage, ports: Sequence[Port], shapes: Mapping[str, Shape]) -> dict[str, ValidValues]:
    found = {}
    scalars = {name for name, shape in shapes.items() if math.prod(shape) == 1}
    ending = idioms.ending_values(usage) if scalars else set()
    scaling = _size_factors(usage) if scalars else set()
    masks = idioms.scaled_masks(usage)
    for port in ports:
        if port.containers or port.name not in shapes:
            continue
        dtype, shape = dtypes.of_code(port.element_type), shapes[port.name]
        rules = Demands(usage, port, shape)
        is_short = 1 < math.prod(shape) == max(shape, default=0) <= _MOST_SETTINGS
        uses = usage.reached_by(port.name, tuple(range(max(shape))) if is_short else None)
        demands = [(valid, use.places) for use in uses if (valid := rules.of(use))]
        if port.name in masks and not demands:
            demands.append((ValidValues("mask", mask=True), None))
        if port.name in scalars and all(valid.low is None and not valid.values for valid, _ in demands):
            if port.name in ending and dtype.kind in ("int", "float"):  # such as a step, which has to get somewhere
                low, high = (0.1, 0.5) if dtype.inexact else (1, 8)
                demands.insert(0, (ValidValues("loop setting", low, high, by_style={"idle": 0}), None))
            elif port.name in scaling and dtype.kind == "float":
                demands.insert(0, (ValidValues("factor of a size", 0.5, 2.0), None))
        if demands:
            found[port.name] = _combined(demands, math.prod(shape))
    return found


def _size_factors(usage: Usage) -> set[str]:
    """The values from which sizes are worked out element by element."""
    sizes = (name for node in usage.nodes for name, operand in walk.operands(node) if operand.sets_size)
    return idioms.behind(usage, sizes, idioms.is_elementwise)


def _combined(demands: list[tuple[ValidValues, tuple[int, ...] | None]], length: int) -> ValidValues:
    """Element by element, where the parts of a short input go to operands that mean different things."""
    valids = [valid for valid, _ in demands]
    is_split = len({(valid.role, valid.low, valid.high) for valid in valids}) > 1 and len({at for _, at in demands}) > 1
    if not is_split or any(valid.values or valid.mask or valid.sizes for valid in valids):
        return _intersect(valids)
    each = ([valid for valid, places in demands if places is None or at in places] for at in range(length))
    return ValidValues("settings", parts=tuple(_intersect(own) if own else None for own in each))


def _intersect(demands: list[ValidValues]) -> ValidValues:
    if exact := next((valid for valid in demands if valid.values is not None), None):
        return exact
    low = max((valid.low for valid in demands if valid.low is not None), default=None)
    high = min((valid.high for valid in demands if valid.high is not None), default=None)
    if low is not None and high is not None:
        low = min(low, high)
    first = demands[0]
    return replace(
        first,
        low=low,
        high=high,
        nonzero=any(valid.nonzero for valid in demands),
        mask=all(valid.mask for valid in demands),
        wraps=all(valid.wraps for valid in demands),
        sizes=first.sizes if all(valid.sizes == first.sizes for valid in demands) else (),
        distinct_along=next((valid.distinct_along for valid in demands if valid.distinct_along is not None), None),
        by_style={style: value for style, value in first.by_style.items() if all(style in v.by_style for v in demands)},
    )
