"""A copy of a model whose only output counts how often each branch was taken, and each side of a threshold met."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.index import Index
from checkmodel.graph.rewrite.new_nodes import Builder, copy_to_rewrite
from checkmodel.graph.signature import signature_of, tensor_type
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import static_sizes

_SINGLE = dtypes.FLOAT32.code


class Goal(NamedTuple):
    text: str
    is_branch: bool = False


class Probe(NamedTuple):
    proto: pb.ModelProto
    goals: list[Goal]  # one for each element of its output


def probe_of(model: pb.ModelProto) -> Probe | None:
    """None if there is nothing to reach."""
    if not any(map(_has_sides, walk.all_nodes(model))):
        return None
    proto = copy_to_rewrite(model)
    watcher = _Watcher(proto)
    goals, counts = watcher.watch(proto.graph, [], [])
    if not goals:
        return None
    del proto.graph.output[:]
    proto.graph.output.add(name=counts, type=tensor_type(_SINGLE, [len(goals)]))
    return Probe(proto, goals)


def _has_sides(node: pb.NodeProto) -> bool:
    return walk.operator(node) == "If" or arithmetic.has_bounds(node) or walk.facts(node).may_find_nothing


class _Watcher:
    def __init__(self, proto: pb.ModelProto) -> None:
        self._build = Builder(proto, "reach")
        inputs, index = signature_of(proto.graph).inputs, Index(proto.graph, nested=True)
        self._varying = index.downstream(port.name for port in inputs)
        dynamic = (port.name for port in inputs if static_sizes(port.dims) is None)
        self._sized = index.downstream(dynamic, through_shapes=True)

    def watch(self, graph: pb.GraphProto, goals: list[Goal], counts: list[str]) -> tuple[list[Goal], str]:
        """The graph's goals after those given, and the value that it now computes for them."""
        build = self._build
        outer, build.nodes = build.nodes, []
        for node in graph.node:
            op = walk.operator(node)
            if op == "If":
                found = self._branches(node)
            elif op in ("Loop", "Scan"):
                found = self._rounds(node)
            elif walk.facts(node).may_find_nothing and not self._varying.isdisjoint(node.input):
                found = self._findings(node)
            else:
                found = self._thresholds(node) if arithmetic.has_bounds(node) and self._can_change(node) else []
            goals += [goal for part, _ in found for goal in part]
            counts += [name for _, name in found]
        total = build.emit("Concat", *counts, axis=0) if counts else ""
        graph.node.extend(build.nodes)
        build.nodes = outer
        return goals, total

    def _can_change(self, node: pb.NodeProto) -> bool:
        """Exporters test shapes with Equal and Clip as a matter of course, which is nothing to reach."""
        by_size = node.op_type not in ("Equal", "Clip") and not self._sized.isdisjoint(node.input)
        return by_size or not self._varying.isdisjoint(node.input)

    def _zeros(self, length: int) -> str:
        return self._build.constant([0.0] * length)

    def _append(self, body: pb.GraphProto, operator: str, *inputs: str, **attributes: Any) -> pb.ValueInfoProto:
        """One more node at the end of a body, and its result as an output for that body."""
        name = self._build.emit(operator, *inputs, **attributes)
        body.node.append(self._build.nodes.pop())
        return pb.ValueInfoProto(name=name, type=tensor_type(_SINGLE, [None]))

    def _branches(self, node: pb.NodeProto) -> list[tuple[list[Goal], str]]:
        sides = [(entry.name.removesuffix("_branch"), entry.g) for entry in node.attribute if entry.HasField("g")]
        parts = [
            self.watch(body, [Goal(f"the {side} branch of {node.name}", True)], [self._build.constant([1.0])])
            for side, body in sides
        ]
        for (_, body), own in zip(sides, parts, strict=True):
            counts = [part[1] if part is own else self._zeros(len(part[0])) for part in parts]
            body.output.append(self._append(body, "Concat", *counts, axis=0))
        node.output.append(self._build.fresh())
        return [([goal for goals, _ in parts for goal in goals], node.output[-1])]

    def _rounds(self, node: pb.NodeProto) -> list[tuple[list[Goal], str]]:
        """The counts become the first value that the loop carries."""
        body = walk.attribute(node, "body")
        goals, counts = self.watch(body, [], [])
        if not goals:
            return []
        inputs_before, outputs_before = (2, 1) if node.op_type == "Loop" else (0, 0)
        so_far, total = self._build.fresh(), self._build.fresh()
        node.input.insert(inputs_before, self._zeros(len(goals)))
        body.input.insert(inputs_before, pb.ValueInfoProto(name=so_far, type=tensor_type(_SINGLE, [len(goals)])))
        body.output.insert(outputs_before, self._append(body, "Add", so_far, counts))
        node.output.insert(0, total)
        return [(goals, total)]

    def _thresholds(self, node: pb.NodeProto) -> list[tuple[list[Goal], str]]:
        emit, result = self._build.emit, node.output[0]
        if node.op_type == "Clip":
            before, after = (emit("Cast", name, to=_SINGLE) for name in (node.input[0], result))
            sides = [
                (f"a value {side} the range of {node.name}", emit(op, before, after))
                for side, op, bound, slot in (("below", "Less", "min", 1), ("above", "Greater", "max", 2))
                if walk.operand(node, slot) or abs(walk.attribute(node, bound, 1e38)) < 1e30
            ]
        else:
            sides = [(f"{node.name} being true", result), (f"{node.name} being false", emit("Not", result))]
        return self._counted(sides)

    def _findings(self, node: pb.NodeProto) -> list[tuple[list[Goal], str]]:
        emit = self._build.emit
        some = emit("Greater", emit("Cast", emit("Size", node.output[0]), to=_SINGLE), self._build.constant(0.0))
        sides = {"something": some, "nothing": emit("Not", some)}
        return self._counted([(f"{node.name} finding {what}", name) for what, name in sides.items()])

    def _counted(self, sides: list[tuple[str, str]]) -> list[tuple[list[Goal], str]]:
        emit, flat = self._build.emit, self._build.constant([-1], np.int64)
        return [
            ([Goal(text)], emit("ReduceSum", emit("Reshape", emit("Cast", name, to=_SINGLE), flat)))
            for text, name in sides
        ]
