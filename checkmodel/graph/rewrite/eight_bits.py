"""Nodes for what a device does to the products that it computes in 8 bits."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.names import named_copy, with_later_calls
from checkmodel.graph.rewrite.new_nodes import Builder, copy_to_rewrite
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

INTEGER_PRODUCTS = ("MatMulInteger", "QLinearMatMul")
_SINGLE = dtypes.FLOAT32.code
_LEAST_STEP = 1e-37


class EightBits(NamedTuple):
    """A device that multiplies bytes, and stores the result in its narrow float format."""

    asks_for: Callable[[pb.NodeProto], bool] | None = None  # the float products that the flags have it quantise
    is_symmetric: bool = False  # how it quantises their first operand. The weights always are

    def is_asked(self, node: pb.NodeProto) -> bool:
        return self.asks_for is not None and self.asks_for(node)


def extremes(build: Builder, value: str) -> tuple[str, str]:
    """The least and the largest element, with 0 between them."""
    emit, zero = build.emit, build.constant(0.0)
    least, largest = (emit(op, emit(f"Reduce{op}", value, keepdims=0), zero) for op in ("Min", "Max"))
    return least, largest


def step_of(build: Builder, value: str, is_symmetric: bool) -> str:
    """Of the 8-bit grid that covers a float32 value."""
    emit, constant, (least, largest) = build.emit, build.constant, extremes(build, value)
    if is_symmetric:
        step = emit("Div", emit("Max", largest, emit("Neg", least)), constant(127.0))
    else:
        step = emit("Div", emit("Sub", largest, least), constant(255.0))
    return emit("Max", step, constant(_LEAST_STEP))


def on_the_grid(build: Builder, value: str, step: str) -> str:
    return build.emit("Mul", nearest(build, build.emit("Div", value, step)), step)


def nearest(build: Builder, value: str) -> str:
    """Older opsets have no Round."""
    return build.emit("Floor", build.emit("Add", value, build.constant(0.5)))


def with_quantised_products(model: pb.ModelProto, names: Collection[str], is_symmetric: bool) -> pb.ModelProto:
    """A copy in which these products read their operands as 8 bits hold them."""
    copy = copy_to_rewrite(model)
    build = Builder(copy, "quantised")
    if model.functions:
        names = with_later_calls(names, named_copy(model), copy)
    for graph in reversed(list(walk.graphs(copy.graph))):  # bodies first, since a graph's nodes are copied
        build.nodes = []
        for node in graph.node:
            for slot, symmetry in enumerate((is_symmetric, True) if node.name in names else ()):
                node.input[slot] = on_the_grid(build, node.input[slot], step_of(build, node.input[slot], symmetry))
            build.nodes.append(node)
        walk.replace_items(graph.node, build.nodes)
    return copy


class IntegerProduct(NamedTuple):
    """In float32, and in the units of the node's result."""

    exact: str
    size: str  # of the numbers that the device forms each element from


def integer_product(build: Builder, node: pb.NodeProto, is_unsigned: Callable[[str], bool]) -> IntegerProduct:
    """The device multiplies signed bytes as they are. The zero points come in as further terms, which may cancel."""
    emit, is_scaled = build.emit, walk.operator(node) == "QLinearMatMul"

    def single(slot: int) -> str:
        return emit("Cast", name, to=_SINGLE) if (name := walk.operand(node, slot)) else build.constant(0.0)

    def signed(slot: int, like: int) -> str:
        return emit("Sub", single(slot), build.constant(128.0 * is_unsigned(node.input[like])))

    of_left, of_right = ((0, 2), (3, 5)) if is_scaled else ((0, 2), (1, 3))
    (left, left_zero), (right, right_zero) = ([signed(slot, own[0]) for slot in own] for own in (of_left, of_right))
    centred = emit("Sub", left, left_zero)
    exact = emit("MatMul", centred, emit("Sub", right, right_zero))
    terms = [
        exact,
        emit("Mul", left_zero, build.sum(right, [-2])),
        emit("Mul", right_zero, build.sum(left, [-1])),
        emit("Mul", right_zero, build.sum(emit("Sub", left, centred), [-1])),
    ]
    size = functools.reduce(functools.partial(emit, "Add"), (emit("Abs", term) for term in terms))
    if not is_scaled:
        return IntegerProduct(exact, size)
    factor = emit("Div", emit("Mul", single(1), single(4)), single(6))
    size = emit("Add", emit("Abs", emit("Mul", size, factor)), emit("Abs", signed(7, 7)))
    return IntegerProduct(emit("Add", emit("Mul", exact, factor), single(7)), size)
