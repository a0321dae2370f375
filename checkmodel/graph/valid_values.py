"""Which values are valid for each input, judged by the operators that read it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from checkmodel.graph import walk
from checkmodel.graph.usage import Usage, Use
from checkmodel.tensors import dtypes
from checkmodel.values.ports import Domain, Port, Shape, static_sizes

_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")
_SCALE = Domain("scale", 0.01, 0.1)
_SIZE = Domain("size", 1, 4)
_COUNT = Domain("count", 1, 8)
_FIXED_DOMAINS: dict[tuple[str, int], Domain] = {
    ("QuantizeLinear", 1): _SCALE,
    ("DequantizeLinear", 1): _SCALE,
    **{(op, slot): _SCALE for op in ("QLinearConv", "QLinearMatMul") for slot in (1, 4, 6)},
    ("BatchNormalization", 4): Domain("variance", 0.5, 1.5),
    ("Dropout", 1): Domain("ratio", 0.0, 0.5),
    ("Dropout", 2): Domain("training mode", 0, 0),
    ("Loop", 0): _COUNT,
    ("Loop", 1): Domain("condition", 1, 1),
    ("OneHot", 1): Domain("depth", 2, 10),
    ("Range", 0): Domain("start", 0, 2),
    ("Range", 1): Domain("limit", 6, 12),
    ("Range", 2): Domain("step", 1, 2),
    ("Slice", 1): Domain("start", 0, 0),
    ("Slice", 2): Domain("end", 2, 8),
    ("Slice", 4): Domain("step", 1, 2),
    ("NonMaxSuppression", 2): _COUNT,
    ("NonMaxSuppression", 3): Domain("threshold", 0.3, 0.7),
    ("BitShift", 1): Domain("shift", 0, 7),
    ("ConstantOfShape", 0): _SIZE,
    **{(op, 0): Domain("size", 4, 16) for op in ("HannWindow", "HammingWindow", "BlackmanWindow")},
}


def domains(usage: Usage, ports: Sequence[Port], shapes: Mapping[str, Shape]) -> dict[str, Domain]:
    found = {}
    for port in ports:
        if port.containers or port.name not in shapes:
            continue
        free_length = port.dims is not None and len(port.dims) == 1 and not isinstance(port.dims[0], int)
        rules = _Rules(usage, dtypes.of_code(port.element_type), None if free_length else math.prod(shapes[port.name]))
        demands = [domain for use in usage.uses(port.name) if (domain := rules.demand(use))]
        if demands:
            found[port.name] = _intersect(demands)
    return found


def _intersect(demands: list[Domain]) -> Domain:
    exact = next((domain for domain in demands if domain.values is not None), None)
    low = max((domain.low for domain in demands if domain.low is not None), default=None)
    high = min((domain.high for domain in demands if domain.high is not None), default=None)
    if low is not None and high is not None:
        low = min(low, high)
    nonzero, mask = any(domain.nonzero for domain in demands), all(domain.mask for domain in demands)
    return exact or replace(demands[0], low=low, high=high, nonzero=nonzero, mask=mask)


class _Rules:
    """The demands on one input of `length` elements; None when its length is free."""

    def __init__(self, usage: Usage, dtype: dtypes.DType, length: int | None) -> None:
        self._usage, self._dtype, self._length = usage, dtype, length

    def demand(self, use: Use) -> Domain | None:
        key = (walk.operator(use.node), use.slot)
        rule = _RULES.get(key)
        return rule(self, use) if rule else _FIXED_DOMAINS.get(key)

    def _data_dims(self, use: Use) -> list[int] | None:
        return static_sizes(self._usage.dims(use.node.input[0]))

    def _index_into(self, table: str, *axes: int) -> Domain:
        return Domain("index", 0, max(1, min(self._usage.size(table, axis) or 1 for axis in axes)) - 1)

    def index(self, use: Use) -> Domain:
        return self._index_into(use.node.input[0], walk.attribute(use.node, "axis", 0))

    def coordinates(self, use: Use) -> Domain:
        first = walk.attribute(use.node, "batch_dims", 0)
        return self._index_into(
            use.node.input[0], *range(first, first + (self._usage.size(use.node.input[1], -1) or 1))
        )

    def embedding(self, use: Use) -> Domain:
        return self._index_into(walk.operand(use.node, {0: 2, 1: 4}[use.slot]), 0)

    def label(self, use: Use) -> Domain:
        return self._index_into(use.node.input[0], 1)

    def batch_index(self, use: Use) -> Domain:
        return self._index_into(use.node.input[0], 0)

    def one_hot(self, use: Use) -> Domain:
        depth = self._usage.constant(use.node.input[1])
        return Domain("index", 0, (depth[0] if depth else 2) - 1)

    def sequence_length(self, use: Use) -> Domain:
        axis = walk.attribute(use.node, "time_axis" if use.node.op_type == "ReverseSequence" else "layout", 0)
        return Domain("sequence length", 1, self._usage.size(use.node.input[0], axis) or 1)

    def k(self, use: Use) -> Domain:
        declared, axis = self._usage.declared_dims(use.node.output[0]), walk.attribute(use.node, "axis", -1)
        if declared and isinstance(fixed := declared[axis % len(declared)], int):
            return Domain("k", fixed, fixed)
        return Domain("k", 1, self._usage.size(use.node.input[0], axis) or 1)

    def divisor(self, use: Use) -> Domain:
        return Domain("divisor", nonzero=True)

    def exponent(self, use: Use) -> Domain | None:
        return Domain("exponent", 0, 3) if self._dtype.kind == "int" else None

    def inverted_mask(self, use: Use) -> Domain | None:
        is_inverted = self._usage.constant(use.node.input[0]) == [1] and self._dtype.kind == "int"
        return Domain("mask", mask=True) if is_inverted else None

    def _declared_shape(self, use: Use) -> Domain | None:
        sizes = tuple(static_sizes(self._usage.declared_dims(use.node.output[0])) or ())
        fits = use.whole and sizes and self._length in (None, len(sizes))
        return Domain("shape", values=sizes) if fits else None

    def reshape(self, use: Use) -> Domain:
        source = self._data_dims(use)
        if not use.whole:
            return Domain("size", 1, 1)
        declared = self._usage.declared_dims(use.node.output[0])
        rank = self._length or len(declared or source or [0])
        if declared and len(declared) == rank and any(isinstance(size, int) for size in declared):
            sizes = [size if isinstance(size, int) else 1 for size in declared]
            free = [axis for axis, size in enumerate(declared) if not isinstance(size, int)]
            return Domain("shape", values=tuple(-1 if [axis] == free[-1:] else size for axis, size in enumerate(sizes)))
        leading = [*(source or [])[::-1], *[1] * rank][: rank - 1]
        last = math.prod(source) // math.prod(leading) if source and all(source) else -1
        return Domain("shape", values=(*leading, last))

    def expand(self, use: Use) -> Domain:
        source = self._data_dims(use)
        if source is None or not use.whole:
            return Domain("size", 1, 1)
        rank = self._length or max(len(source), 1)
        sizes = tuple(size if size > 1 else 2 for size in [*[1] * rank, *source][-rank:])
        return self._declared_shape(use) or Domain("shape", values=sizes)

    def _per_axis(self, use: Use, role: str, leading: float, rest: Callable[[int], float], times: int = 1) -> Domain:
        """A value for each axis of the data: `leading` for batch and channel, `rest` of the size for others."""
        source = self._data_dims(use) or []
        values = [leading if axis < 2 < len(source) else rest(size) for axis, size in enumerate(source)] * times
        if values and use.whole and self._length in (None, len(values)):
            return Domain(role, values=tuple(values))
        return Domain(role, leading, leading)

    def repeats(self, use: Use) -> Domain:
        return self._per_axis(use, "repeats", 1, lambda _: 2)

    def scales(self, use: Use) -> Domain | None:
        is_region = use.node.op_type == "Resize" and use.slot == 1 and len(use.node.input) > 2
        return None if is_region else self._per_axis(use, "scales", 1, lambda _: 2)

    def pads(self, use: Use) -> Domain:
        return self._per_axis(use, "pads", 0, lambda size: min(1, size - 1), times=2)

    def sizes(self, use: Use) -> Domain:
        source = self._data_dims(use) or []
        doubled = tuple(size if axis < 2 else 2 * size for axis, size in enumerate(source))
        fits = doubled and use.whole and self._length in (None, len(doubled))
        return self._declared_shape(use) or (Domain("shape", values=doubled) if fits else _SIZE)

    def split(self, use: Use) -> Domain:
        total = self._usage.size(use.node.input[0], walk.attribute(use.node, "axis", 0)) or 0
        parts = len(use.node.output)
        return Domain("split", values=tuple((total + part) // parts for part in range(parts)))

    def axes(self, use: Use) -> Domain:
        dims, wanted = self._usage.dims(use.node.input[0]) or (1,), self._length or 1
        if use.node.op_type == "Unsqueeze":
            return Domain("axis", values=tuple(range(wanted)))
        usable = [axis for axis, size in enumerate(dims) if use.node.op_type != "Squeeze" or size == 1]
        return Domain("axis", values=tuple(usable[-wanted:])) if len(usable) >= wanted else Domain("axis", 0, 0)


_RULES: dict[tuple[str, int], Callable[[_Rules, Use], Domain | None]] = {
    **{(op, 1): _Rules.index for op in ("Gather", "GatherElements", "Scatter", "ScatterElements")},
    **{(op, 1): _Rules.coordinates for op in ("GatherND", "ScatterND")},
    **{(op, 1): _Rules.label for op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss")},
    **{(op, 4): _Rules.sequence_length for op in ("RNN", "GRU", "LSTM")},
    **{(op, 1): _Rules.axes for op in ("Squeeze", "Unsqueeze", "CumSum", *(f"Reduce{r}" for r in _REDUCTIONS))},
    **{("com.microsoft.EmbedLayerNormalization", slot): _Rules.embedding for slot in (0, 1)},
    ("com.microsoft.GatherBlockQuantized", 1): _Rules.batch_index,
    ("ReverseSequence", 1): _Rules.sequence_length,
    ("RoiAlign", 2): _Rules.batch_index,
    ("OneHot", 0): _Rules.one_hot,
    ("TopK", 1): _Rules.k,
    ("Div", 1): _Rules.divisor,
    ("Mod", 1): _Rules.divisor,
    ("Reciprocal", 0): _Rules.divisor,
    ("Pow", 1): _Rules.exponent,
    ("Sub", 1): _Rules.inverted_mask,
    ("Reshape", 1): _Rules.reshape,
    ("Expand", 1): _Rules.expand,
    ("Tile", 1): _Rules.repeats,
    ("Upsample", 1): _Rules.scales,
    ("Resize", 1): _Rules.scales,
    ("Resize", 2): _Rules.scales,
    ("Resize", 3): _Rules.sizes,
    ("Pad", 1): _Rules.pads,
    ("Pad", 3): _Rules.axes,
    ("Slice", 3): _Rules.axes,
    ("Split", 1): _Rules.split,
}
