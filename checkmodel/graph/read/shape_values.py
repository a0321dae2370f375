"""Symbolic evaluation of the small integer vectors that models compute shapes with."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Sequence

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim

Vector = list[Dim]
Dims = tuple[Dim, ...] | None

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": lambda a, b: int(a / b) if b else 0,
    "Equal": lambda a, b: int(a == b),
}
_LONGEST_SYMBOL = 200


def evaluate(node: pb.NodeProto, first_shape: Dims, values: Sequence[Vector | None]) -> Vector | None:
    """The node's output, if it follows from its inputs. A scalar is a vector of one."""
    op = walk.operator(node)
    if op == "Shape" and first_shape is not None:
        return list(first_shape[walk.attribute(node, "start", 0) : walk.attribute(node, "end")])
    if walk.facts(node).keeps == "order":
        return values[0]
    known = [value for value in values if value is not None]
    if len(known) < len(values):
        return None
    data, numbers = known[0], [[item for item in value if isinstance(item, int)] for value in known]
    rest_is_concrete = numbers[1:] == known[1:]
    if op == "Concat":
        return [item for value in known for item in value]
    if op == "Gather" and rest_is_concrete and all(-len(data) <= index < len(data) for index in numbers[1]):
        return [data[index] for index in numbers[1]]
    if op == "Slice" and rest_is_concrete and len(known) > 2 and all(numbers[1:]):
        return data[numbers[1][0] : numbers[2][0] : numbers[4][0] or 1 if len(known) > 4 else 1]
    if op == "ConstantOfShape" and len(numbers[0]) == 1 and numbers[0][0] < 64:
        fill = walk.attribute(node, "value")
        if fill is not None and fill.data_type == pb.TensorProto.INT64:
            number = fill.int64_data[0] if fill.int64_data else int.from_bytes(fill.raw_data, "little", signed=True)
            return [number] * numbers[0][0]
    length = max(map(len, known))
    columns = list(zip(*(value * length if len(value) == 1 else value for value in known), strict=False))
    if op in _ARITHMETIC:
        return [_combine(op, *column) for column in columns]
    if op == "Where":
        return [None if choice is None else yes if choice else no for choice, yes, no in columns]
    return None


def _combine(op: str, left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int):
        return _ARITHMETIC[op](left, right)
    if op == "Equal":
        return 0 if -1 in (left, right) else None
    if left is None or right is None or len(f"{left}{right}") > _LONGEST_SYMBOL:
        return None
    return left if (op, right) in (("Mul", 1), ("Div", 1), ("Add", 0), ("Sub", 0)) else f"{op}({left},{right})"


def computed_dims(node: pb.NodeProto, shapes: Sequence[Dims], values: Sequence[Vector | None]) -> Vector | None:
    """The output shape of a node that takes that shape as an input."""
    op = walk.operator(node)
    if op == "Range" and len(values) == 3 and values[0] == [0] and values[2] == [1]:
        return values[1]
    if op == "Slice" and len(values) > 3 and (source := shapes[0]) and (axes := values[3]):
        bounds = [size for value in values[1:3] for size in value or [None]]
        if not all(isinstance(size, int) for size in bounds):  # ONNX would then forget the other axes too
            return [None if {axis, axis - len(source)} & set(axes) else size for axis, size in enumerate(source)]
    position = {"Reshape": 1, "Expand": 1, "ConstantOfShape": 0}.get(op)
    if position is None or position >= len(values):
        return None
    target, length = values[position], shapes[position]
    if target is None and length and isinstance(length[0], int):
        target = [None] * min(length[0], 32)
    if target is None or op == "ConstantOfShape":
        return target
    if op == "Reshape":
        return _reshaped(shapes[0], target, bool(walk.attribute(node, "allowzero", 0)))
    if shapes[0] is None:
        return None
    pairs = itertools.zip_longest(reversed(shapes[0]), reversed(target), fillvalue=1)
    return [own if wanted == 1 or (isinstance(own, int) and own != 1) else wanted for own, wanted in pairs][::-1]


def _reshaped(source: Dims, target: Vector, allow_zero: bool) -> Vector:
    dims = [
        (source[axis] if source and axis < len(source) else None) if size == 0 and not allow_zero else size
        for axis, size in enumerate(target)
    ]
    if -1 not in dims:
        return dims
    others = [size for size in dims if size != -1]
    rest: Dim = None
    if source is not None and None not in others:
        have, used = (Counter(size for size in sizes if isinstance(size, str)) for sizes in (source, others))
        total, divisor = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (source, others))
        if divisor and total % divisor == 0 and not used - have:
            factors = sorted((have - used).elements())
            factors += [str(total // divisor)] if total != divisor else []
            rest = "*".join(factors) if have - used else total // divisor
    return [rest if size == -1 else size for size in dims]
