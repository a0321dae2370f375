"""Stable, unique node names."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb


def named_copy(model: pb.ModelProto) -> pb.ModelProto:
    copy = walk.copy_of(model)
    name_nodes(copy)
    return copy


def with_later_calls(names: Collection[str], model: pb.ModelProto, flat: pb.ModelProto) -> set[str]:
    """`flat` has the named `model`'s functions inlined, and so has a node of theirs once for each call."""
    inner = {node.name for function in model.functions for node in walk.nested_nodes(function.node)} & {*names}
    return {*names} | {node.name for node in walk.all_nodes(flat) if node.name.rpartition("#")[0] in inner}


def name_nodes(model: pb.ModelProto) -> None:
    """Name each unnamed node after its operator and position, as `Relu_3` or `If_2/Relu_0`.

    A name that is used twice gets `#2`, `#3`... from its second use on.
    """
    reserved = {node.name for node in walk.all_nodes(model)}
    uses: dict[str, int] = {}

    def visit(nodes: Iterable[pb.NodeProto], scope: str) -> None:
        for position, node in enumerate(nodes):
            name = stem = node.name or f"{scope}{node.op_type}_{position}"
            while name in uses or (name != node.name and name in reserved):
                uses[stem] = uses.get(stem, 1) + 1
                name = f"{stem}#{uses[stem]}"
            node.name = name
            uses.setdefault(name, 1)
            for body in walk.bodies(node):
                visit(body.node, f"{name}/")

    visit(model.graph.node, "")
    for function in model.functions:
        visit(function.node, f"{function.name}/")
