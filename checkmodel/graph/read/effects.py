"""Which nodes a runtime has to run: those that an output needs, and that cannot be folded."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.signature import signature_of
from checkmodel.tensors.protos import pb


class Effect(NamedTuple):
    node: pb.NodeProto
    is_live: bool  # its elements reach an output
    varies: bool  # with the elements of the inputs


def node_effects(model: pb.ModelProto) -> Iterator[Effect]:
    """Of all nodes. Those of a function go by its calls."""
    index = Index(model.graph, nested=True)
    live, varying = _live_values(index), index.downstream(port.name for port in signature_of(model.graph).inputs)
    effects = [Effect(node, bool(live & {*node.output}), bool(varying & {*node.output})) for node in index.nodes]
    yield from effects
    called = _called(model, [own.node for own in effects if own.is_live and own.varies])
    for at, function in enumerate(model.functions):
        yield from (Effect(node, at in called, at in called) for node in walk.nested_nodes(function.node))


def _live_values(index: Index) -> set[str]:
    live = index.upstream(index.outputs)
    for node in index.nodes:  # a node comes before those in its bodies
        if not live.isdisjoint(node.output):
            live |= index.upstream((info.name for body in walk.bodies(node) for info in body.output), stops=live)
    return live


def _called(model: pb.ModelProto, nodes: list[pb.NodeProto]) -> set[int]:
    """The positions of the functions that these nodes call, also through others."""
    found: set[int] = set()
    while nodes:
        kinds = {(node.domain, node.op_type) for node in nodes}
        new = {at for at, own in enumerate(model.functions) if (own.domain, own.name) in kinds} - found
        found |= new
        nodes = [node for at in new for node in walk.nested_nodes(model.functions[at].node)]
    return found
