"""How long a model's tables let its dynamic dimensions be, and how long its operators need them to be."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim, DimKey, Extent

_SUM = re.compile(r"(Add\(|d[0-9]+|[0-9]+|[,)])+")
# The operand that holds a cosine for each position.
_ROTATIONS = {"RotaryEmbedding": 1, "com.microsoft.RotaryEmbedding": 2, "com.microsoft.GroupQueryAttention": 7}


class _Bound(NamedTuple):
    """An extent whose dimensions are not yet known: finding them takes the types of the whole graph."""

    extent: Extent
    length: Callable[[], Dim]


def extents_of(
    model: Model, dims: Mapping[str, tuple[int | DimKey, ...]], matters: Callable[[Extent], bool]
) -> list[Extent]:
    """`dims` has each input's sizes and open dimensions. Only the bounds that pass `matters` are worked out."""
    keys = list(dict.fromkeys(key for shape in dims.values() for key in shape if not isinstance(key, int)))
    symbols = {key: f"d{number}" for number, key in enumerate(keys)}
    named = {
        name: tuple(key if isinstance(key, int) else symbols[key] for key in shape) for name, shape in dims.items()
    }
    usage, found = Usage(model, named), []
    for extent, length in (bound for node in usage.graph.node for bound in _bounds(usage, node)):
        if not matters(extent) or isinstance(expression := length(), int):
            continue
        if expression and _SUM.fullmatch(expression):
            offset = sum(map(int, re.findall(r"(?<![d0-9])[0-9]+", expression)))
            summed = tuple(keys[int(number)] for number in re.findall(r"d([0-9]+)", expression))
            most = None if extent.most is None else extent.most - offset
            found.append(extent._replace(dims=summed, least=extent.least - offset, most=most))
        elif extent.most:
            found.append(extent._replace(is_certain=False))
    return list(dict.fromkeys(found))


def most_positions(usage: Usage, positions: str | None, wanted: int) -> int:
    """Of a decoder, which may take them as an input: as many as are wanted, unless its tables end sooner."""
    limits = [wanted, (table_rows(usage, positions) if positions else None) or wanted]
    for node in usage.nodes:
        if slot := _ROTATIONS.get(walk.operator(node)):
            limits += (dims if len(dims := usage.constant_dims(walk.operand(node, slot)) or ()) == 2 else ())[:1]
        for extent, length in _bounds(usage, node):
            if extent.is_certain and extent.most and extent.most < wanted and not isinstance(length(), int):
                limits.append(extent.most)
    return min(limits)


def table_rows(usage: Usage, indices: str) -> int | None:
    """Of the shortest table in which this input looks up rows."""
    lookups = (use.node for use in usage.reached_by(indices) if use.slot == 1 and use.node.op_type.startswith("Gather"))
    tables = (usage.constant_dims(node.input[0]) for node in lookups if not walk.attribute(node, "axis", 0))
    return min((dims[0] for dims in tables if dims), default=None)


def _bounds(usage: Usage, node: pb.NodeProto) -> Iterator[_Bound]:
    op, table = walk.operator(node), usage.constant_dims(walk.operand(node, 0))
    if op == "TopK" and (k := usage.constant(walk.operand(node, 1)) or [walk.attribute(node, "k", 0)]):
        axis = walk.attribute(node, "axis", -1)
        yield _Bound(Extent((), least=int(k[0])), lambda: usage.dim(node.input[0], axis))
    elif op == "Gather" and table and (counter := _counter(usage, node.input[1])):
        source, offset, is_certain = counter
        most = table[walk.attribute(node, "axis", 0) % len(table)] - offset
        if source.op_type == "Range":
            extent = Extent((), most=most, is_certain=is_certain)
            yield _Bound(extent, lambda: (usage.integers(source.input[1]) or [None])[0])
        else:  # a running count of the tokens, which starts at 1
            yield _Bound(Extent((), most=most - 1, is_certain=False), lambda: usage.dim(source.input[0], -1))
    elif op == "Slice" and table and len(node.input) > 2 and usage.constant_dims(node.input[2]) is None:
        # Slice itself stops at the table's end, and it is what follows that would fail.
        axis = int((usage.constant(walk.operand(node, 3)) or [0])[0])
        extent = Extent((), most=table[axis % len(table)], is_certain=False)
        yield _Bound(extent, lambda: (usage.integers(node.input[2]) or [None])[0])


def _counter(usage: Usage, name: str) -> tuple[pb.NodeProto, int, bool] | None:
    """The node that counts the positions in `name`, the constant added to them, and whether that is all."""
    offset, is_certain = 0, True
    for _ in range(16):
        if (node := usage.maker(name)) is None:
            return None
        op = walk.operator(node)
        if op == "CumSum" or (op == "Range" and usage.constant(node.input[2]) == [1]):
            return node, offset, is_certain
        if op == "Add" and (added := usage.constant(node.input[1])):
            offset += int(max(added))
        elif op in ("Add", "Mul"):
            is_certain = False
        elif not walk.facts(node).keeps:
            return None
        name = walk.operand(node, 0)
    return None
