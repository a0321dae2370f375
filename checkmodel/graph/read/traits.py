"""What a model's own thresholds, trees and vocabularies say about the values worth drawing for its inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, get_args

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.read import trees
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Leaf, Port, Traits

IntegerUse = Literal["any", "converted", "widened", "halved", "cautious"]

_MOST_THRESHOLDS = 4096
_READERS, _READERS_OF_EACH = 2**15, 32  # that are looked at, since many inputs may each reach the whole graph
_ENDLESS = 2**30  # exporters give a `while` the largest integer as its count
_INTEGER_CODES = [dtype.code for dtype in dtypes.ALL if dtype.kind == "int"]
_KEYS = ("keys_int64s", "keys_floats", "keys_strings", "cats_int64s", "cats_strings", "classes_strings")
_POOLS = ("pool_int64s", "pool_strings", "stopwords")


class _Reader(NamedTuple):
    """A node that reads the input's values, times `scale` and plus `shift`."""

    node: pb.NodeProto
    slot: int
    scale: float
    shift: float

    def as_input(self, value: float) -> float:
        return (value - self.shift) / self.scale


def traits_of(usage: Usage, ports: Sequence[Port]) -> dict[str, Traits]:
    sizes = [name for node in usage.nodes for name, operand in walk.operands(node) if operand.sets_size]
    # A loop that goes on until its values have settled is as long as they make it.
    loops = (node for node in usage.nodes if walk.operator(node) == "Loop")
    sizes += [body.output[0].name for node in loops for body in walk.bodies(node) if body.output]
    sizing = usage.upstream(sizes)
    reach = max(_READERS // max(1, len(ports)), _READERS_OF_EACH)
    return {port.name: _traits(usage, port, port.name in sizing, reach) for port in ports}


def endless_inputs(usage: Usage, ports: Sequence[Port]) -> set[str]:
    """Those whose values decide when a loop ends that has no count of rounds to end it."""
    conditions = [
        body.output[0].name
        for node in usage.nodes
        if walk.operator(node) == "Loop"
        if not walk.operand(node, 0) or max(usage.constant(node.input[0]) or [0]) >= _ENDLESS
        for body in walk.bodies(node)
        if body.output
    ]
    deciding = usage.upstream(conditions)
    return {port.name for port in ports if port.name in deciding}


def inner_thresholds(usage: Usage) -> list[float]:
    """The constants that any of the model's values are compared with or clipped to."""
    nodes = [node for node in walk.nested_nodes(usage.graph.node) if arithmetic.has_bounds(node)]
    return list(dict.fromkeys(value for node in nodes for value in _numbers(_constants_of(usage, node))))


def _traits(usage: Usage, port: Port, sets_sizes: bool, reach: int) -> Traits:
    readers = list(itertools.islice(_readers(usage, port.name), reach))
    thresholds, words, takes_nan = list[float](), list[str](), False
    for reader in readers:
        node, constants = reader.node, _constants_of(usage, reader.node)
        thresholds += map(reader.as_input, _numbers(constants))
        words += [
            item.decode(errors="replace") if isinstance(item, bytes) else item
            for item in constants
            if isinstance(item, (str, bytes))
        ]
        replaces_nan = node.op_type == "Imputer" and math.isnan(walk.attribute(node, "replaced_value_float", 0.0))
        takes_nan |= node.op_type == "IsNaN" or replaces_nan or trees.routes_missing_values(node)
    distinct = list(dict.fromkeys(thresholds))
    return Traits(
        thresholds=tuple(distinct[:: len(distinct) // _MOST_THRESHOLDS + 1]),
        words=tuple(words),
        leaves=tuple(_leaves(usage, port.name)),
        largest_integer=_largest_integer(usage, port)
        if port.element_type in _INTEGER_CODES and len(readers) < reach
        else 0,
        takes_nan=takes_nan,
        sets_sizes=sets_sizes,
    )


def _integer_use(usage: Usage, name: str) -> IntegerUse:
    """The most cautious that any reader of these integers calls for."""
    uses: set[IntegerUse] = {"any"}
    pending, seen = [(name, False)], set[tuple[str, bool]]()
    while pending and "cautious" not in uses:
        current, is_widened = pending.pop()
        for node, slot in usage.uses(current):
            op, facts, target = walk.operator(node), walk.facts(node), dtypes.BY_CODE.get(walk.attribute(node, "to", 0))
            by_constant = op in ("Div", "Mod") and not slot and min(usage.constant(node.input[1]) or [0]) > 0
            if op == "Cast" and target and target.inexact:
                uses.add("converted" if target.bits >= 32 else "halved")
            elif facts.operand(slot).is_passed and op not in ("Abs", "CastLike"):
                widens = is_widened or (target is not None and target.bits >= 32)
                carriers = {(output, widens) for output in node.output[:1]} - seen
                pending += carriers
                seen |= carriers
            elif not (facts.takes_any_integer or facts.operand(slot).is_outline or by_constant):
                uses.add("widened" if is_widened and op in ("Add", "Sub", "ReduceSum") else "cautious")
    return max(uses, key=get_args(IntegerUse).index)


def _largest_integer(usage: Usage, port: Port) -> int:
    bits = dtypes.of_code(port.element_type).bits
    limits: dict[IntegerUse, int] = {
        "any": 2**64,
        "converted": 2**31,  # to a float, whose square must stay finite
        "widened": 2**16 if bits <= 16 else 0,  # and then summed
        "halved": 2**8 if bits <= 8 else 0,  # converted to a 16-bit float
    }
    return limits.get(_integer_use(usage, port.name), 0)


def _readers(usage: Usage, name: str) -> Iterator[_Reader]:
    pending, seen = [(name, 1.0, 0.0)], {name}
    while pending:
        current, scale, shift = pending.pop()
        for node, slot in usage.uses(current):
            yield _Reader(node, slot, scale, shift)
            if node.output and node.output[0] not in seen and (step := _step(usage, node, slot)):
                seen.update(node.output)
                pending += [(output, scale * step[0], shift * step[0] + step[1]) for output in node.output if output]


def _step(usage: Usage, node: pb.NodeProto, slot: int) -> tuple[float, float] | None:
    """The factor and the term by which the node changes each value of an operand, if that is all that it does."""
    op = walk.operator(node)
    if walk.facts(node).operand(slot).is_passed:
        return 1.0, 0.0
    other = _numbers(usage.constant(walk.operand(node, 1 - slot)) or []) if len(node.input) == 2 else []
    if len(other) != 1 or not other[0]:
        return (-1.0, 0.0) if op == "Neg" else None
    [number] = other
    return {
        ("Add", slot): (1.0, number),
        ("Mul", slot): (number, 0.0),
        ("Sub", 0): (1.0, -number),
        ("Sub", 1): (-1.0, number),
        ("Div", 0): (1 / number, 0.0),
    }.get((op, slot))


def _numbers(constants: Sequence[Any]) -> list[float]:
    return [
        item for item in constants if isinstance(item, (int, float)) and not isinstance(item, bool) and abs(item) < 1e30
    ]


def _constants_of(usage: Usage, node: pb.NodeProto) -> list[Any]:
    """The numbers or strings at which the node's behaviour changes."""
    op, facts = walk.operator(node), walk.facts(node)
    if arithmetic.has_bounds(node) or op in ("Min", "Max"):
        bounds = [walk.attribute(node, name) for name in ("min", "max")]
        return bounds + [value for name in node.input for value in usage.constant(usage.source(name)) or ()]
    if facts.is_tree:
        return [split.value for split in trees.splits_of(node, usage.elements).values()]
    if op in ("ThresholdedRelu", "ai.onnx.ml.Binarizer"):
        return [walk.attribute(node, "alpha", 1.0) if op == node.op_type else walk.attribute(node, "threshold", 0.0)]
    if op == "Shrink":
        return [sign * walk.attribute(node, "lambd", 0.5) for sign in (-1, 1)]
    if op == "HardSigmoid" and (slope := walk.attribute(node, "alpha", 0.2)):
        return [(edge - walk.attribute(node, "beta", 0.5)) / slope for edge in (0, 1)]
    if keys := walk.attribute(node, "keys_tensor"):
        return usage.elements(keys)
    return [*facts.edges, *(key for name in _KEYS + _POOLS for key in walk.attribute(node, name, ()))]


def _leaves(usage: Usage, name: str) -> Iterator[Leaf]:
    """Of the trees that read the input's columns as they are, or through one Scaler."""
    carriers: list[tuple[str, pb.NodeProto | None]] = [(name, None)]
    seen = {name}
    for current, scaler in carriers:
        for node, _ in usage.uses(current):
            carries = node.op_type in ("Cast", "Identity", "Imputer") or (node.op_type == "Scaler" and not scaler)
            if walk.facts(node).is_tree:
                leaves = trees.leaves_of(trees.splits_of(node, usage.elements))
                yield from (_unscaled(leaf, scaler) if scaler else leaf for leaf in leaves)
            elif carries and node.output[0] not in seen:
                seen.add(node.output[0])
                carriers.append((node.output[0], node if node.op_type == "Scaler" else scaler))


def _unscaled(leaf: Leaf, scaler: pb.NodeProto) -> Leaf:
    offsets, scales = walk.attribute(scaler, "offset") or [0.0], walk.attribute(scaler, "scale") or [1.0]
    found = {}
    for column, bounds in leaf.items():
        low, high = sorted(
            edge / (scales[column % len(scales)] or 1) + offsets[column % len(offsets)] for edge in bounds
        )
        found[column] = low, high
    return found
