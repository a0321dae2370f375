"""What a model's operators, thresholds, trees and vocabularies say about the values worth drawing for its inputs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.read import idioms, trees
from checkmodel.graph.read.integer_room import largest_integer
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Leaf, Port, Traits

_MOST_THRESHOLDS = 4096
_READERS, _READERS_OF_EACH = 2**15, 32  # that are looked at, since many inputs may each reach the whole graph
_BOOL = pb.TensorProto.BOOL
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
    operands = [pair for node in usage.nodes for pair in walk.operands(node)]
    sizing = usage.upstream(name for name, operand in operands if operand.sets_size)
    masking = usage.upstream(idioms.masking_values(usage))
    centred = idioms.behind(usage, idioms.centred_values(usage), _keeps_an_offset)
    ordered = usage.upstream(node.input[0] for node in usage.nodes if walk.facts(node).orders_ties)
    unordered = usage.upstream(name for name, operand in operands if operand.role == "scores")
    counted = usage.upstream(name for name, operand in operands if operand.role == "sequence length")
    fused = [node for node in usage.nodes if walk.facts(node).has_own_masking]
    fused_in = usage.upstream(name for node in fused for name in node.input)
    reach = max(_READERS // max(1, len(ports)), _READERS_OF_EACH)
    return {
        port.name: replace(
            _traits(usage, port, reach),
            sets_sizes=port.name in sizing,
            is_mask=port.name in masking,
            unknown_masking=fused[0].op_type if port.name in fused_in else "a length" * (port.name in counted),
            is_centred=port.name in centred,
            meets_ties=port.name in ordered,
            shuns_ties=port.name in unordered,
        )
        for port in ports
    }


def _keeps_an_offset(node: pb.NodeProto) -> bool:
    facts = walk.facts(node)
    is_linear = facts.is_basic or facts.span == "window" or node.op_type in ("Conv", "BatchNormalization")
    return is_linear or facts.action in ("moves", "picks", "casts")


def inner_thresholds(usage: Usage) -> list[float]:
    """The constants that any of the model's values are compared with or clipped to."""
    nodes = [node for node in walk.nested_nodes(usage.graph.node) if arithmetic.has_bounds(node)]
    return list(dict.fromkeys(value for node in nodes for value in _numbers(_constants_of(usage, node))))


def _traits(usage: Usage, port: Port, reach: int) -> Traits:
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
    distinct, dtype = list(dict.fromkeys(thresholds)), dtypes.BY_CODE.get(port.element_type)
    return Traits(
        thresholds=tuple(distinct[:: len(distinct) // _MOST_THRESHOLDS + 1]),
        words=tuple(words),
        leaves=tuple(_leaves(usage, port.name)),
        largest_integer=largest_integer(usage, port.name, dtype, reach) if dtype and dtype.kind == "int" else 0,
        takes_nan=takes_nan,
        settings=_settings(usage, port, readers),
        is_added_to_scores=idioms.is_added_to_scores(usage, port.name),
        padding=next(iter(_equalities(usage, readers)), None),
    )


def _equalities(usage: Usage, readers: Sequence[_Reader]) -> tuple[float, ...]:
    equalities = (reader for reader in readers if reader.node.op_type == "Equal")
    found = (own.as_input(value) for own in equalities for value in _numbers(_constants_of(usage, own.node)))
    return tuple(dict.fromkeys(found))


def _settings(usage: Usage, port: Port, readers: Sequence[_Reader]) -> tuple[float, ...]:
    if port.containers or port.dims is None or any(size != 1 for size in port.dims):
        return ()
    if port.element_type == _BOOL or any(walk.attribute(reader.node, "to") == _BOOL for reader in readers):
        roles = (walk.facts(reader.node).operand(reader.slot).role for reader in readers)
        return () if any(roles) else (1, 0)
    return _equalities(usage, readers)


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
