"""A copy of a model in which every float32 value is held to a narrower range, to show what that range does to it."""

from __future__ import annotations

import math
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.new_nodes import Builder, copy_to_rewrite
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

_LARGEST_FINITE = 3.4028234663852886e38
_SLACK = 1.0005  # a clamped mask, with a little added to it, has not overflowed


class Range(NamedTuple):
    smallest: float
    largest: float
    saturates: bool


def confined(model: pb.ModelProto, limits: Range, overflows: bool) -> pb.ModelProto:
    """Small values become zero, and large operands are clamped.

    If it `overflows`, a large result becomes NaN, and so does an operand that is infinite or does not saturate.
    Otherwise those are clamped, and so is NaN.
    """
    proto = copy_to_rewrite(model)
    types, build = Types(proto), Builder(proto, "range")
    emit, constant = build.emit, build.constant
    largest_result = _SLACK * limits.largest
    largest_operand = _LARGEST_FINITE if limits.saturates else largest_result

    def held(value: str, becomes_nan_above: float) -> str:
        size = emit("Abs", value)
        kept = emit("Where", emit("Less", size, constant(limits.smallest)), constant(0.0), value)
        for operator, edge in (("Greater", limits.largest), ("Less", -limits.largest)):
            kept = emit("Where", emit(operator, value, constant(edge)), constant(edge), kept)
        if overflows:
            return emit("Where", emit("Greater", size, constant(becomes_nan_above)), constant(math.nan), kept)
        return emit("Where", emit("IsNaN", value), constant(limits.largest), kept)

    def is_single(name: str) -> bool:
        return bool(name) and types.element_type(name) == dtypes.FLOAT32.code

    def rewrite(graph: pb.GraphProto) -> None:
        outer, build.nodes = build.nodes, []
        for node in graph.node:
            for body in walk.bodies(node):
                rewrite(body)
            node.input[:] = [held(name, largest_operand) if is_single(name) else name for name in node.input]
            build.nodes.append(node)
            for slot, name in enumerate(node.output):
                if is_single(name) and node.op_type != "Constant":
                    node.output[slot] = build.fresh()
                    held(node.output[slot], largest_result)
                    build.nodes[-1].output[0] = name
        walk.replace_items(graph.node, build.nodes)
        build.nodes = outer

    rewrite(proto.graph)
    return proto
