"""Which values are valid for each input, judged by the operators that read it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from checkmodel.graph import walk
from checkmodel.graph.operators import Role
from checkmodel.graph.read.usage import Usage, Use
from checkmodel.tensors import dtypes
from checkmodel.values.ports import Port, Shape, ValidValues, static_sizes

_SIZE = ValidValues("size", 1, 4)
_FIXED: dict[Role, ValidValues] = {
    "scale": ValidValues("scale", 0.01, 0.1),
    "variance": ValidValues("variance", 0.5, 1.5),
    "ratio": ValidValues("ratio", 0.0, 0.5),
    "training mode": ValidValues("training mode", 0, 0),
    "count": ValidValues("count", 1, 8),
    "condition": ValidValues("condition", 1, 1),
    "depth": ValidValues("depth", 2, 10),
    "first": ValidValues("start", 0, 2),
    "limit": ValidValues("limit", 6, 12),
    "start": ValidValues("start", 0, 0),
    "end": ValidValues("end", 2, 8),
    "step": ValidValues("step", 1, 2),
    "threshold": ValidValues("threshold", 0.3, 0.7),
    "shift": ValidValues("shift", 0, 7),
    "divisor": ValidValues("divisor", nonzero=True),
    "new shape": _SIZE,
    "window length": ValidValues("size", 4, 16),
}


def valid_values(usage: Usage, ports: Sequence[Port], shapes: Mapping[str, Shape]) -> dict[str, ValidValues]:
    found = {}
    for port in ports:
        if port.containers or port.name not in shapes:
            continue
        free_length = port.dims is not None and len(port.dims) == 1 and not isinstance(port.dims[0], int)
        shape = shapes[port.name]
        rules = _Rules(usage, dtypes.of_code(port.element_type), None if free_length else math.prod(shape), len(shape))
        demands = [valid for use in usage.reached_by(port.name) if (valid := rules.demand(use))]
        if demands:
            found[port.name] = _intersect(demands)
    return found


def _intersect(demands: list[ValidValues]) -> ValidValues:
    exact = next((valid for valid in demands if valid.values is not None), None)
    low = max((valid.low for valid in demands if valid.low is not None), default=None)
    high = min((valid.high for valid in demands if valid.high is not None), default=None)
    if low is not None and high is not None:
        low = min(low, high)
    nonzero, mask = any(valid.nonzero for valid in demands), all(valid.mask for valid in demands)
    wraps = all(valid.wraps for valid in demands)
    return exact or replace(demands[0], low=low, high=high, nonzero=nonzero, mask=mask, wraps=wraps)


class _Rules:
    """The demands on one input of `length` elements; None when its length is free."""

    def __init__(self, usage: Usage, dtype: dtypes.DType, length: int | None, rank: int) -> None:
        self._usage, self._dtype, self._length, self._rank = usage, dtype, length, rank

    def demand(self, use: Use) -> ValidValues | None:
        role = walk.facts(use.node).operand(use.slot).role
        if role is None:
            return None
        return _FIXED[role] if role in _FIXED else _RULES[role](self, use)

    def _data_dims(self, use: Use) -> list[int] | None:
        return static_sizes(self._usage.dims(use.node.input[0]))

    def _index_into(self, table: str, *axes: int) -> ValidValues:
        return ValidValues("index", 0, max(1, min(self._usage.size(table, axis) or 1 for axis in axes)) - 1)

    def index(self, use: Use) -> ValidValues:
        table = use.node.input[0]
        # Rows of tokens are never negative, and runtimes that fuse their lookup rely on that.
        is_embedding = len(self._usage.constant_dims(table) or ()) == 2 and self._rank > 1
        wraps = use.node.op_type.startswith("Gather") and not is_embedding and self._dtype.storage.kind == "i"
        return replace(self._index_into(table, walk.attribute(use.node, "axis", 0)), wraps=wraps)

    def coordinates(self, use: Use) -> ValidValues:
        first = walk.attribute(use.node, "batch_dims", 0)
        return self._index_into(
            use.node.input[0], *range(first, first + (self._usage.size(use.node.input[1], -1) or 1))
        )

    def embedding(self, use: Use) -> ValidValues:
        return self._index_into(walk.operand(use.node, {0: 2, 1: 4, 8: 3}[use.slot]), 0)

    def label(self, use: Use) -> ValidValues:
        return self._index_into(use.node.input[0], 1)

    def batch_index(self, use: Use) -> ValidValues:
        return self._index_into(use.node.input[0], 0)

    def one_hot(self, use: Use) -> ValidValues:
        depth = self._usage.constant(use.node.input[1])
        return ValidValues("index", 0, (depth[0] if depth else 2) - 1)

    def sequence_length(self, use: Use) -> ValidValues:
        axis = walk.attribute(use.node, "time_axis" if use.node.op_type == "ReverseSequence" else "layout", 0)
        return ValidValues("sequence length", 1, self._usage.size(use.node.input[0], axis) or 1)

    def k(self, use: Use) -> ValidValues:
        declared, axis = self._usage.declared_dims(use.node.output[0]), walk.attribute(use.node, "axis", -1)
        if declared and isinstance(fixed := declared[axis % len(declared)], int):
            return ValidValues("k", fixed, fixed)
        return ValidValues("k", 1, self._usage.size(use.node.input[0], axis) or 1)

    def exponent(self, use: Use) -> ValidValues | None:
        return ValidValues("exponent", 0, 3) if self._dtype.kind == "int" else None

    def inverted_mask(self, use: Use) -> ValidValues | None:
        is_inverted = self._usage.constant(use.node.input[0]) == [1] and self._dtype.kind == "int"
        return ValidValues("mask", mask=True) if is_inverted else None

    def _declared_shape(self, use: Use) -> ValidValues | None:
        sizes = tuple(static_sizes(self._usage.declared_dims(use.node.output[0])) or ())
        fits = use.whole and sizes and self._length in (None, len(sizes))
        return ValidValues("shape", values=sizes) if fits else None

    def reshape(self, use: Use) -> ValidValues:
        source = self._data_dims(use)
        if not use.whole:
            return ValidValues("size", 1, 1)
        declared = self._usage.declared_dims(use.node.output[0])
        rank = self._length or len(declared or source or [0])
        if declared and len(declared) == rank and any(isinstance(size, int) for size in declared):
            sizes = [size if isinstance(size, int) else 1 for size in declared]
            free = [axis for axis, size in enumerate(declared) if not isinstance(size, int)]
            return ValidValues(
                "shape", values=tuple(-1 if [axis] == free[-1:] else size for axis, size in enumerate(sizes))
            )
        leading = [*(source or [])[::-1], *[1] * rank][: rank - 1]
        last = math.prod(source) // math.prod(leading) if source and all(source) else -1
        return ValidValues("shape", values=(*leading, last))

    def expand(self, use: Use) -> ValidValues:
        source = self._data_dims(use)
        if source is None or not use.whole:
            return ValidValues("size", 1, 1)
        rank = self._length or max(len(source), 1)
        sizes = tuple(size if size > 1 else 2 for size in [*[1] * rank, *source][-rank:])
        return self._declared_shape(use) or ValidValues("shape", values=sizes)

    def _per_axis(
        self, use: Use, role: str, leading: float, rest: Callable[[int], float], times: int = 1
    ) -> ValidValues:
        """A value for each axis of the data: `leading` for batch and channel, `rest` of the size for others."""
        source = self._data_dims(use) or []
        values = [leading if axis < 2 < len(source) else rest(size) for axis, size in enumerate(source)] * times
        if values and use.whole and self._length in (None, len(values)):
            return ValidValues(role, values=tuple(values))
        return ValidValues(role, leading, leading)

    def repeats(self, use: Use) -> ValidValues:
        return self._per_axis(use, "repeats", 1, lambda _: 2)

    def scales(self, use: Use) -> ValidValues | None:
        is_region = use.node.op_type == "Resize" and use.slot == 1 and len(use.node.input) > 2
        return None if is_region else self._per_axis(use, "scales", 1, lambda _: 2)

    def pads(self, use: Use) -> ValidValues:
        return self._per_axis(use, "pads", 0, lambda size: min(1, size - 1), times=2)

    def sizes(self, use: Use) -> ValidValues:
        source = self._data_dims(use) or []
        doubled = tuple(size if axis < 2 else 2 * size for axis, size in enumerate(source))
        fits = doubled and use.whole and self._length in (None, len(doubled))
        return self._declared_shape(use) or (ValidValues("shape", values=doubled) if fits else _SIZE)

    def split(self, use: Use) -> ValidValues:
        total = self._usage.size(use.node.input[0], walk.attribute(use.node, "axis", 0)) or 0
        parts = len(use.node.output)
        return ValidValues("split", values=tuple((total + part) // parts for part in range(parts)))

    def axes(self, use: Use) -> ValidValues:
        dims, wanted = self._usage.dims(use.node.input[0]) or (1,), self._length or 1
        if use.node.op_type == "Unsqueeze":
            return ValidValues("axis", values=tuple(range(wanted)))
        usable = [axis for axis, size in enumerate(dims) if use.node.op_type != "Squeeze" or size == 1]
        return (
            ValidValues("axis", values=tuple(usable[-wanted:])) if len(usable) >= wanted else ValidValues("axis", 0, 0)
        )


_RULES: dict[Role, Callable[[_Rules, Use], ValidValues | None]] = {
    "index": _Rules.index,
    "coordinates": _Rules.coordinates,
    "row": _Rules.batch_index,
    "embedding": _Rules.embedding,
    "label": _Rules.label,
    "class": _Rules.one_hot,
    "sequence length": _Rules.sequence_length,
    "k": _Rules.k,
    "axes": _Rules.axes,
    "exponent": _Rules.exponent,
    "subtrahend": _Rules.inverted_mask,
    "shape": _Rules.reshape,
    "broadcast shape": _Rules.expand,
    "repeats": _Rules.repeats,
    "scales": _Rules.scales,
    "sizes": _Rules.sizes,
    "pads": _Rules.pads,
    "split": _Rules.split,
}
