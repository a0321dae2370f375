"""Giving a model the other's names for the values that correspond, and for no others."""

from __future__ import annotations

from collections.abc import Mapping

from checkmodel.graph import walk
from checkmodel.graph.align.flow import Flow
from checkmodel.graph.rewrite import inline, quantised
from checkmodel.tensors.protos import pb


def _all_names(graph: pb.GraphProto) -> set[str]:
    nodes = walk.nested_nodes(graph.node)
    read = {name for node in nodes for name in node.input if name}
    return read.union(*(walk.defined_names(scope) for scope in walk.graphs(graph)))


def _dequantised(flow: Flow, integers: str) -> str | None:
    readers = flow.graph.reading_nodes(integers)
    return next((node.output[0] for node in readers if node.op_type == quantised.DEQUANTISE), None)


def new_names(ours: Flow, theirs: Flow, partner: Mapping[str, str]) -> dict[str, str]:
    """For the values of theirs that need one. The others keep theirs, which the user knows."""
    our_names, their_names = _all_names(ours.graph.graph), _all_names(theirs.graph.graph)
    ports = theirs.graph.outputs & ours.graph.outputs
    ports |= {info.name for info in theirs.graph.graph.input} & {info.name for info in ours.graph.graph.input}
    names = {name: name for name in ports}
    for name, other in partner.items():
        floats = _dequantised(theirs, name) if theirs.steps_of(name) else name
        if floats and ports.isdisjoint((floats, other)) and not ours.steps_of(other):
            names[floats] = other
    stored = {*theirs.graph.tensors} & ours.graph.constants  # no cut is made at those, so they may share a name
    clashing = (their_names & ((our_names - stored) | {*names.values()})) - names.keys()
    return names | _set_apart(clashing, our_names | their_names)


def _set_apart(names: set[str], used: set[str]) -> dict[str, str]:
    suffix = "/test"
    while any(name + suffix in used for name in names):
        suffix += "_"
    return {name: name + suffix for name in names}


def rename_inputs(graph: pb.GraphProto, names: Mapping[str, str]) -> None:
    """Another of its values may have such a name already."""
    used = _all_names(graph)
    new = _set_apart((used & {*names.values()}) - names.keys(), used) | dict(names)
    inline.rename_graph(graph, lambda name: new.get(name, name))


def aligned(ours: Flow, theirs: Flow, partner: Mapping[str, str], is_quantised: bool) -> pb.ModelProto:
    """A copy of their model. `is_quantised` says that ours is not."""
    names, copy = new_names(ours, theirs, partner), walk.copy_of(theirs.graph.model)
    inline.rename_graph(copy.graph, lambda name: names.get(name, name))
    if is_quantised:
        integers = {other: names.get(name, name) for name, other in partner.items() if theirs.steps_of(name)}
        quantised.align(ours.graph.graph, copy.graph, integers)
    return copy
