"""How large an input's integers may be before some operator overflows, which ONNX leaves open."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType
from checkmodel.tensors.protos import pb

_CANDIDATES = tuple(2**bits for bits in (64, 60, 54, 44, 34, 30, 26, 22, 14))
_SMALL = 2**12  # what follows from sizes, indices and other cautiously drawn integers seldom passes it
_LARGEST_FOR_A_FLOAT, _LARGEST_FOR_A_HALF = 2**34, 2**8  # whose squares must stay finite
_LONGEST, _MOST_TERMS, _MOST_READ = 2**17, 2**24, 2**16


class _Integers(NamedTuple):
    size: int  # none is larger
    dtype: DType


class _Overflow(Exception):
    """Smaller integers may fit."""


class _Unknown(Exception):
    """An operator that may need small integers of any type."""


def largest_integer(usage: Usage, name: str, dtype: DType, most_steps: int) -> int:
    """0 if it is not known that any large one is safe."""
    whole_range = max(map(abs, dtype.integer_range()))
    for size in dict.fromkeys(min(size, whole_range) for size in _CANDIDATES):
        try:
            _follow(usage, name, _Integers(size, dtype), most_steps)
        except _Overflow:
            continue
        except _Unknown:
            break
        return size
    return 0


def _follow(usage: Usage, name: str, drawn: _Integers, most_steps: int) -> None:
    pending, sizes = [(name, drawn)], {name: drawn.size}
    while pending:
        current, integers = pending.pop()
        for node, slot in usage.uses(current):
            if (most_steps := most_steps - 1) < 0:
                raise _Unknown
            if (result := _result(usage, node, slot, integers)) is None:
                continue
            for output in node.output if walk.facts(node).action == "moves" else node.output[:1]:
                if usage.leaves_a_body(output):
                    raise _Unknown
                if sizes.get(output, 0) < result.size:
                    sizes[output] = result.size
                    pending.append((output, result))


def _result(usage: Usage, node: pb.NodeProto, slot: int, integers: _Integers) -> _Integers | None:
    """None where the result is no larger for larger integers."""
    facts, (size, dtype) = walk.facts(node), integers
    operand, (least, most) = facts.operand(slot), dtype.integer_range()
    if operand.is_outline:
        return None
    if facts.action == "casts":
        return _converted(node, integers)
    if operand.role not in (None, "subtrahend", "divisor"):
        raise _Unknown
    if facts.growth is None and operand.is_passed and node.op_type != "Abs":
        return integers
    if facts.growth is None and not operand.is_passed:
        if facts.takes_any_integer:
            return None
        raise _Unknown
    if not least and node.op_type in ("Sub", "Neg"):
        raise _Unknown
    other = _other_operand(usage, node, slot, size) if facts.growth not in (None, "none") else 0
    if facts.growth == "remainder" and not slot and other <= _SMALL:
        return None
    grown = _terms(usage, node) * (size + other if facts.growth == "sum" else size)
    grown = {"product": grown * other, "quotient": max(size, other), "remainder": max(size, other)}.get(
        facts.growth or "", grown
    )
    is_by_constant = facts.growth == "quotient" and not slot and (usage.number(node.input[1]) or 0) > 0
    if grown > most and not (facts.takes_any_integer or is_by_constant):
        raise _Overflow
    return _Integers(min(grown, max(-least, most)), dtype)


def _converted(node: pb.NodeProto, integers: _Integers) -> _Integers | None:
    if (target := dtypes.BY_CODE.get(walk.attribute(node, "to", 0))) is None:
        raise _Unknown
    if target.kind == "int":
        least, most = target.integer_range()
        wraps = not least and integers.dtype.integer_range()[0] < 0
        return _Integers(most if wraps else min(integers.size, max(-least, most)), target)
    if target.inexact and integers.size > (_LARGEST_FOR_A_FLOAT if target.bits >= 32 else _LARGEST_FOR_A_HALF):
        raise _Overflow
    return None


def _other_operand(usage: Usage, node: pb.NodeProto, slot: int, size: int) -> int:
    """One that is computed counts as no smaller than this one. If it is larger, its own input is held to that."""
    tensor = usage.tensors.get(walk.operand(node, 1 - slot))
    if tensor is None or math.prod(tensor.dims) > _MOST_READ:
        return max(size, _SMALL)
    return max((abs(int(value)) for value in usage.elements(tensor)), default=0)


def _terms(usage: Usage, node: pb.NodeProto) -> int:
    """At most so many add up in one result."""
    span = walk.facts(node).span
    if span is None or (span == "scattered" and walk.attribute(node, "reduction", "none") in ("none", "min", "max")):
        return 1
    if walk.attribute(node, "reduction") == "mul":
        raise _Unknown
    if (dims := usage.dims(node.input[2 if span == "scattered" else 0])) is None:
        return _MOST_TERMS
    summed = Counter(dims[-1:] if span == "products" else dims)
    if span == "reduction":
        summed -= Counter(usage.dims(node.output[0]) or ())
    terms = math.prod(size if isinstance(size, int) else _LONGEST for size in summed.elements())
    return min(terms + (span == "scattered"), _MOST_TERMS)
