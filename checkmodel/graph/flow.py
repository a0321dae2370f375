"""Which values depend on the inputs' elements, and not just on constants and shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb

_READS_ONLY_SHAPES = ("Shape", "Size")


def downstream(graph: pb.GraphProto, names: Iterable[str], through_shapes: bool = False) -> set[str]:
    """These values, and all whose elements are computed from theirs, or if asked from their shapes."""
    reached = set(names)

    def visit(nodes: Iterable[pb.NodeProto]) -> None:
        for node in nodes:
            if (node.op_type in _READS_ONLY_SHAPES and not through_shapes) or reached.isdisjoint(walk.reads(node)):
                continue
            reached.update(filter(None, node.output))
            for body in walk.bodies(node):
                reached.update(info.name for info in body.input)
                visit(body.node)

    visit(graph.node)
    return reached


def upstream(
    graph: pb.GraphProto, names: Iterable[str], follow: Callable[[str], bool] = bool, through_shapes: bool = False
) -> set[str]:
    """These values, and all whose elements they are computed from, as far as `follow` allows."""
    producers = {name: node for node in walk.nested_nodes(graph.node) for name in node.output}
    pending, reached = list(names), set()
    while pending:
        if (name := pending.pop()) not in reached and follow(name):
            reached.add(name)
            if (node := producers.get(name)) and (through_shapes or node.op_type not in _READS_ONLY_SHAPES):
                pending += walk.reads(node)
    return reached
