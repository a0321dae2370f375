"""What one operand demands of the input that reaches it. There is a rule for each role in the table of operators."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from checkmodel.graph import walk
from checkmodel.graph.operators import Role
from checkmodel.graph.read.usage import Usage, Use
from checkmodel.tensors import dtypes
from checkmodel.values.ports import Port, Shape, ValidValues, static_sizes

_SIZE = ValidValues("size", 1, 4, by_style={"idle": 0})
_OVERLAP, _SCORE = 0.5, 0.25  # the thresholds that an input gets in the sets that lie on them
_FIRST_OPSET_THAT_WRAPS = 11
_TOKENS = re.compile(r"token|word|(^|_)ids?$", re.IGNORECASE)
_FIXED: dict[Role, ValidValues] = {
    "scale": ValidValues("scale", 0.01, 0.1),
    "variance": ValidValues("variance", 0.5, 1.5),
    "ratio": ValidValues("ratio", 0.0, 0.5),
    "training mode": ValidValues("training mode", 0, 0),
    "count": ValidValues("count", 1, 8, by_style={"idle": 0, "overlaps": 8, "least scores": 8}),
    "condition": ValidValues("condition", 1, 1, by_style={"idle": 0}),
    "depth": ValidValues("depth", 2, 10),
    "first": ValidValues("start", 0, 2),
    "limit": ValidValues("limit", 6, 12, by_style={"idle": 0}),
    "start": ValidValues("start", 0, 0, by_style={"wrapped": -3}),
    "end": ValidValues("end", 2, 8, by_style={"idle": 0, "wrapped": -1}),
    "diagonal": ValidValues("diagonal", by_style={"wrapped": -1}),
    "position": ValidValues("position", 0, 0, by_style={"wrapped": -1}),
    "step": ValidValues("step", 1, 2),
    "threshold": ValidValues("threshold", 0.3, 0.7, by_style={"overlaps": _OVERLAP}),
    "least score": ValidValues("threshold", 0.0, 0.05, by_style={"overlaps": _SCORE, "least scores": _SCORE}),
    "frame step": ValidValues("step", 2, 8),
    "shift": ValidValues("shift", 0, 7),
    "divisor": ValidValues("divisor", nonzero=True),
    "new shape": _SIZE,
    "window length": ValidValues("size", 4, 16),
}


class Demands:
    """The demands on one input."""

    def __init__(self, usage: Usage, port: Port, shape: Shape) -> None:
        self._usage, self._name, self._shape = usage, port.name, shape
        self._dtype = dtypes.of_code(port.element_type)
        is_free = port.dims is not None and len(port.dims) == 1 and not isinstance(port.dims[0], int)
        self._length = None if is_free else math.prod(shape)
        self._is_signed = self._dtype.inexact or self._dtype.storage.kind == "i"

    def of(self, use: Use) -> ValidValues | None:
        role = walk.facts(use.node).operand(use.slot).role
        if role is None:
            return None
        return _FIXED[role] if role in _FIXED else _RULES[role](self, use)

    def _is_operand(self, use: Use) -> bool:
        """Whether the operand has the input's own shape."""
        return self._usage.source(use.node.input[use.slot]) == self._name

    def _data_dims(self, use: Use) -> list[int] | None:
        return static_sizes(self._usage.dims(use.node.input[0]))

    def _index_into(self, table: str, *axes: int) -> ValidValues:
        return ValidValues("index", 0, max(1, min(self._usage.size(table, axis) or 1 for axis in axes)) - 1)

    def _places(self, use: Use, axes: Sequence[int], along: int) -> ValidValues:
        """A node that writes to them without combining may not be given one twice."""
        node, table = use.node, use.node.input[0]
        sizes = tuple(self._usage.size(table, axis) or 0 for axis in axes)
        writes = node.op_type.startswith("Scatter") and walk.attribute(node, "reduction", "none") == "none"
        is_laid_out = self._is_operand(use) and bool(self._shape)
        return replace(
            self._index_into(table, *axes),
            wraps=self._is_signed and node.op_type != "Scatter",
            sizes=sizes if all(sizes) and (is_laid_out or len(sizes) == 1) else (),
            distinct_along=along if writes and is_laid_out else None,
        )

    def index(self, use: Use) -> ValidValues:
        axis = walk.attribute(use.node, "axis", 0)
        valid = self._places(use, [axis], axis)
        is_lookup = len(self._usage.constant_dims(use.node.input[0]) or ()) == 2 and len(self._shape) > 1
        reads_text = _TOKENS.search(self._name) or any(
            walk.facts(node).span in ("normalised", "axis", "recurrence") for node in self._usage.nodes
        )
        # Rows of tokens are never negative, and runtimes that fuse their lookup rely on that.
        is_text = is_lookup and use.node.op_type == "Gather" and bool(reads_text)
        return replace(valid, wraps=valid.wraps and not is_text, is_text=is_text)

    def coordinates(self, use: Use) -> ValidValues:
        first = walk.attribute(use.node, "batch_dims", 0)
        axes = range(first, first + (self._usage.size(use.node.input[1], -1) or 1))
        return replace(self._places(use, axes, 0), are_coordinates=True)

    def rotation(self, use: Use) -> ValidValues:
        return self._index_into(use.node.input[1], 0)

    def total_length(self, use: Use) -> ValidValues:
        """The cached keys and the new ones."""
        total = sum(self._usage.size(walk.operand(use.node, slot), axis) or 0 for slot, axis in ((0, 1), (3, 2)))
        return ValidValues("length", total, total)

    def last_position(self, use: Use) -> ValidValues:
        last = (self.total_length(use).high or 1) - 1
        return ValidValues("position", last, last)

    def bound(self, use: Use) -> ValidValues | None:
        """Drawn alike, the lower would be above the upper half of the time, and the result a constant."""
        other = walk.operand(use.node, 3 - use.slot)
        if not other or self._usage.number(other) is not None:
            return None
        low, high = (0.01, 0.08) if self._dtype.inexact else (3, 8)
        lower = (-high, -low) if self._is_signed else (0, 2)
        return ValidValues("bound", *(lower if use.slot == 1 else (low, high)))

    def _edge(self, use: Use, slot: int, drawn: float) -> float | None:
        """A threshold that is an input gets the value `drawn`."""
        if not (name := walk.operand(use.node, slot)):
            return None
        return drawn if (number := self._usage.number(name)) is None else number

    def boxes(self, use: Use) -> ValidValues | None:
        if not (use.whole and self._shape[-1:] == (4,)):
            return None
        edge = self._edge(use, 3, _OVERLAP) or 0.0
        if walk.attribute(use.node, "center_point_box", 0):  # a width is never negative
            return ValidValues("centred boxes", 0.5, 2.0, edge=edge)
        return ValidValues("boxes", edge=edge)

    def scores(self, use: Use) -> ValidValues | None:
        return ValidValues("scores", edge=self._edge(use, 4, _SCORE)) if use.whole else None

    def embedding(self, use: Use) -> ValidValues:
        return replace(self._index_into(walk.operand(use.node, {0: 2, 1: 4, 8: 3}[use.slot]), 0), is_text=True)

    def label(self, use: Use) -> ValidValues:
        return self._index_into(use.node.input[0], 1)

    def batch_index(self, use: Use) -> ValidValues:
        return self._index_into(use.node.input[0], 0)

    def one_hot(self, use: Use) -> ValidValues:
        depth = self._usage.constant(use.node.input[1])
        wraps = bool(depth) and self._is_signed and self._usage.opset >= _FIRST_OPSET_THAT_WRAPS
        return ValidValues("index", 0, (depth[0] if depth else 2) - 1, wraps=wraps)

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
        # A few values that the model joins with others are those for its last axes.
        is_for_the_last = bool(values) and not use.whole and (self._length or 0) in (1, 2) and len(source) > 2
        value = min(map(rest, source[2:])) if is_for_the_last else leading
        return ValidValues(role, value, value)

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
            return ValidValues("axis", values=tuple(range(wanted)), wraps=True, sizes=(len(dims) + wanted,))
        usable = [axis for axis, size in enumerate(dims) if use.node.op_type != "Squeeze" or size == 1]
        if len(usable) < wanted:
            return ValidValues("axis", 0, 0)
        return ValidValues("axis", values=tuple(usable[-wanted:]), wraps=True, sizes=(len(dims),))


_RULES: dict[Role, Callable[[Demands, Use], ValidValues | None]] = {
    "index": Demands.index,
    "coordinates": Demands.coordinates,
    "row": Demands.batch_index,
    "embedding": Demands.embedding,
    "label": Demands.label,
    "class": Demands.one_hot,
    "sequence length": Demands.sequence_length,
    "k": Demands.k,
    "axes": Demands.axes,
    "exponent": Demands.exponent,
    "subtrahend": Demands.inverted_mask,
    "shape": Demands.reshape,
    "broadcast shape": Demands.expand,
    "repeats": Demands.repeats,
    "scales": Demands.scales,
    "sizes": Demands.sizes,
    "pads": Demands.pads,
    "split": Demands.split,
    "rotation": Demands.rotation,
    "total length": Demands.total_length,
    "last position": Demands.last_position,
    "lower bound": Demands.bound,
    "upper bound": Demands.bound,
    "boxes": Demands.boxes,
    "scores": Demands.scores,
    "mask": lambda rules, use: ValidValues("mask", mask=True),
}
