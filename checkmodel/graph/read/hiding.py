"""Whether a value in a mask hides its slot. It is followed through the graph, as far as the scores of an attention."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator

from checkmodel.graph import walk
from checkmodel.graph.read.idioms import HIDDEN, fill_of
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors.protos import pb

_MOST_VALUES = 4096
_WITH_A_CONSTANT: dict[str, Callable[[float, float], float]] = {
    **{"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Max": max, "Min": min},
    **{"Equal": operator.eq, "Less": operator.lt, "Greater": operator.gt},
    **{"LessOrEqual": operator.le, "GreaterOrEqual": operator.ge},
}
_JOINS = {"Add", "Sub", "Min", "And", "Or"}  # with scores, or with another mask that is taken to hide nothing


def hides(usage: Usage, name: str, value: float) -> bool:
    """For a mask of bools, `value` is one too."""
    pending, seen = [(name, value)], set[tuple[str, float]]()
    while pending and len(seen) < _MOST_VALUES:
        seen.add(current := pending.pop())
        name, value = current
        for node, slot in usage.uses(name):
            if (facts := walk.facts(node)).follows_largest or facts.operand(slot).role == "mask":
                if value is False or value < HIDDEN:
                    return True
            else:
                pending += [own for own in _results(usage, node, slot, value) if own not in seen]
    return False


def _results(usage: Usage, node: pb.NodeProto, slot: int, value: float) -> Iterator[tuple[str, float]]:
    if (result := _result(usage, node, slot, value)) is not None:
        yield from ((name, result) for name in node.output)
    else:
        yield from ((name, value) for name in usage.carriers(node, slot))


def _result(usage: Usage, node: pb.NodeProto, slot: int, value: float) -> float | None:
    op = walk.operator(node)
    if op == "Cast":
        return bool(value) if walk.attribute(node, "to") == pb.TensorProto.BOOL else float(value)
    if op in ("Not", "Neg"):
        return not value if op == "Not" else -value
    if op == "Where" and slot == 0:
        return fill_of(usage, node.input[1 if value else 2]) or 0.0
    if op == "Clip" and slot == 0:
        low = fill_of(usage, walk.operand(node, 1))
        return value if low is None else max(value, low)
    other = fill_of(usage, node.input[1 - slot]) if op in _WITH_A_CONSTANT and len(node.input) == 2 else None
    if other is not None:
        return _WITH_A_CONSTANT[op](*((other, value) if slot else (value, other)))
    if op in _JOINS or op == "Where" or walk.facts(node).operand(slot).is_passed:
        return -value if (op, slot) == ("Sub", 1) else value
    return None
