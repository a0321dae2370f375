"""A count of the work in one run of a model. It is rough, and the same on every machine."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from checkmodel.graph import native, operators, walk
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.signature import dims_of
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Shape, static_sizes

# In multiply-adds. An element of an input or an output is also drawn, copied between processes, and compared.
_PER_ELEMENT, _PER_PORT_ELEMENT, _PER_TREE = 2, 64, 32
_ROUNDS, _HEADS = 16, 4  # of a loop, and of an attention whose sizes are not known
_float_twin = functools.lru_cache(1024)(operators.float_twin)

Slowness = Callable[[pb.NodeProto], int]  # how many times a node's work counts


def work_of(usage: Usage, shapes: Mapping[str, Shape], slowness: Slowness = lambda node: 1) -> int:
    """Multiply-adds, and their like. Where inference finds no size, one is guessed from the operands."""
    pinned = usage.with_inputs(shapes)
    del pinned.graph.value_info[:]
    with contextlib.suppress(Exception):  # its errors share no base class
        pinned = native.infer_shapes(pinned)
    counter = _Counter(usage, shapes, slowness)
    work = counter.of_graph(pinned.graph)
    ports = (*shapes, *(info.name for info in pinned.graph.output))
    return work + _PER_PORT_ELEMENT * sum(counter.elements.get(name, 1) for name in ports)


class Load(NamedTuple):
    """Of a run on inputs far larger than the usual ones, where a guess that is too low would exhaust the memory."""

    work: int  # without that of handling inputs and outputs
    port_elements: int
    elements: Mapping[str, int]  # of each value
    shapes: Mapping[str, Shape]  # of those for which it is known
    hidden_elements: int  # of the largest value that may be inside a node, or behind a size that is not known

    @property
    def total_work(self) -> int:
        return self.work + _PER_PORT_ELEMENT * self.port_elements

    @property
    def largest(self) -> int:
        return max(self.hidden_elements, *self.elements.values())


def load_of(usage: Usage, shapes: Mapping[str, Shape]) -> Load:
    """`usage` is for these shapes. Whatever may hold each position against each other is taken to."""
    names = (name for node in usage.nodes for name in node.output)
    known = {name: tuple(sizes) for name in names if (sizes := static_sizes(usage.dims(name))) is not None}
    counter = _Counter(usage, known | dict(shapes), lambda node: 1)
    work, longest = counter.of_graph(usage.graph), max((size for own in shapes.values() for size in own), default=1)

    def may_pair_all(node: pb.NodeProto) -> bool:
        facts, computed = walk.facts(node), [name for name in node.input if name and name not in usage.tensors]
        if "Attention" in node.op_type:
            return True
        is_pairing = facts.is_basic or facts.action == "compares" or facts.span in ("products", "long")
        return is_pairing and len(set(computed)) > 1 and node.output[0] not in known

    pairing = sum(map(may_pair_all, usage.nodes))
    ports = sum(counter.elements.get(name, 1) for name in (*shapes, *usage.outputs))
    hidden = _HEADS * longest**2 if pairing else 0
    return Load(work + _PER_ELEMENT * hidden * pairing, ports, counter.elements, known | dict(shapes), hidden)


class _Counter:
    def __init__(self, usage: Usage, shapes: Mapping[str, Shape], slowness: Slowness) -> None:
        self._usage, self._shapes, self._slowness = usage, dict(shapes), slowness
        self.elements = {name: math.prod(shape) for name, shape in shapes.items()}  # of the values that are computed

    def of_graph(self, graph: pb.GraphProto) -> int:
        for info in (*graph.value_info, *graph.output):
            if (shape := static_sizes(dims_of(info.type))) is not None:
                self._shapes.setdefault(info.name, tuple(shape))
        nodes = (node for node in graph.node if node.output and node.op_type != "Constant")
        return sum(self._slowness(node) * self._of_node(node) for node in nodes)

    def _of_node(self, node: pb.NodeProto) -> int:
        facts, result = walk.facts(node), node.output[0]
        read = max((self.elements.get(name, 1) for name in node.input), default=1)
        made = math.prod(self._shapes[result]) if result in self._shapes else self._guess(node, read)
        self.elements.update(dict.fromkeys(node.output, made))
        if facts.action == "encloses":
            return sum(map(self.of_graph, walk.bodies(node))) * (1 if node.op_type == "If" else _ROUNDS)
        if facts.is_tree:
            trees = walk.attribute(node, "tree_roots") or set(walk.attribute(node, "nodes_treeids", ()))
            return _PER_TREE * len(trees) * math.prod(self._shapes.get(node.input[0], (read, 1))[:-1])
        return max(made * self._terms(node), _PER_ELEMENT * max(read, made))

    def _weights(self, node: pb.NodeProto) -> Shape:
        """Of the largest constant operand."""
        return max((self._usage.constant_dims(name) or () for name in node.input), key=math.prod, default=())

    def _terms(self, node: pb.NodeProto) -> int:
        """The products behind each element of the result."""
        op = _float_twin(node.op_type)
        if "Conv" in op:
            return math.prod((self._weights(node) or self._shapes.get(walk.operand(node, 1), ()))[1:])
        if walk.facts(node).span == "recurrence":
            return math.prod(self._weights(node)) // max(1, walk.attribute(node, "hidden_size", 1))
        if op in ("MatMul", "Gemm", "Einsum", "Attention"):
            return math.prod(self._shapes.get(walk.operand(node, 0), ())[-1:] or self._weights(node)[-2:-1])
        return 1

    def _guess(self, node: pb.NodeProto, read: int) -> int:
        op = _float_twin(node.op_type)
        if op in ("MatMul", "Gemm") and len(weights := self._weights(node)) == 2:
            return max(1, read // max(1, weights[0])) * weights[1]
        if op == "Gather" and (table := self._usage.constant_dims(node.input[0])):
            return read * math.prod(table[1:])
        return read
