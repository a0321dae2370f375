"""A few nodes among those next to them, small enough to keep in a result and to draw."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.names import named_copy
from checkmodel.tensors.protos import pb
from checkmodel.values.results import Neighbour, Neighbourhood
from checkmodel.values.terms import Role
from checkmodel.values.text import shortened

_MOST_GUILTY, _MOST_NEIGHBOURS, _MOST_EACH_WAY = 12, 10, 3


class _Scope(NamedTuple):
    """A graph, a body or a function."""

    nodes: Sequence[pb.NodeProto]
    outputs: Sequence[str]
    constants: Collection[str]


def _scopes(model: pb.ModelProto) -> Iterator[_Scope]:
    graphs = list(walk.all_graphs(model))
    constants = {tensor.name for graph in graphs for tensor in graph.initializer}
    yield from (_Scope(graph.node, [info.name for info in graph.output], constants) for graph in graphs)
    yield from (_Scope(function.node, function.output, constants) for function in model.functions)


class Surroundings:
    """Of one model's nodes, by the names that a diagnosis gives them."""

    def __init__(self, model: pb.ModelProto, side: Role | None) -> None:
        self._side, self._scopes = side, list(_scopes(named_copy(model)))
        self._places = {
            node.name: (number, at) for number, scope in enumerate(self._scopes) for at, node in enumerate(scope.nodes)
        }

    def _place(self, name: str) -> tuple[int, int] | None:
        """A function's node gets a number after its name in each later call."""
        return self._places.get(name) or self._places.get(name.rpartition("#")[0] or name)

    def has(self, name: str, operator: str) -> bool:
        return (place := self._place(name)) is not None and self._scopes[place[0]].nodes[place[1]].op_type == operator

    def of(self, site: Sequence[str], blamed: Collection[str]) -> Neighbourhood | None:
        """Within the graph that holds most of the site. `blamed` are all guilty nodes, which may be its neighbours."""
        if not (places := list(filter(None, map(self._place, site)))):
            return None
        numbers = [number for number, _ in places]
        number = max(dict.fromkeys(numbers), key=numbers.count)
        parts = _parts(
            self._scopes[number], {at for own, at in filter(None, map(self._place, blamed)) if own == number}
        )
        names = {self._scopes[number].nodes[at].name for own, at in places if own == number}
        guilty = [at for at, part in enumerate(parts) if part.role == "guilty" and part.name in names]
        shown, around = guilty[:_MOST_GUILTY], _neighbours(parts, guilty[:_MOST_GUILTY])
        shown = _in_order(parts, {*shown, *_fairly_chosen(around)})
        nodes = [
            Neighbour(
                shortened(parts[at].name),
                shortened(parts[at].operator),
                parts[at].role,
                [shown.index(source) for source in parts[at].reads if source in shown],
            )
            for at in shown
        ]
        hidden = {at for group in around for at in group} - {*shown, *guilty}
        return Neighbourhood(nodes, self._side, len(set(places)) - len({*guilty} & {*shown}), len(hidden))


def _parts(scope: _Scope, guilty: Collection[int]) -> list[Neighbour]:
    """Its nodes in order, each after the inputs that it is first to read, and then its outputs.

    What only prepares a constant, such as a weight's DequantizeLinear, would crowd out the nodes that tell a place.
    """
    parts: list[Neighbour] = []
    maker: dict[str, int] = {}
    constants = set(scope.constants)
    for position, node in enumerate(scope.nodes):
        if constants.issuperset(walk.reads(node)) and not (position in guilty or walk.facts(node).is_random):
            constants.update(node.output)
            continue
        for name in (name for name in walk.reads(node) if name not in maker and name not in constants):
            maker[name] = len(parts)
            parts.append(Neighbour(name, "", "input", []))
        reads = list(dict.fromkeys(maker[name] for name in walk.reads(node) if name in maker))
        maker |= dict.fromkeys(filter(None, node.output), len(parts))
        parts.append(Neighbour(node.name, node.op_type, "guilty" if position in guilty else "node", reads))
    return parts + [Neighbour(name, "", "output", [maker[name]]) for name in scope.outputs if name in maker]


def _neighbours(parts: Sequence[Neighbour], guilty: Sequence[int]) -> list[list[int]]:
    """For each guilty part, the others that it reads, and then the others that read it."""
    groups = []
    for at in guilty:
        readers = [other for other, part in enumerate(parts) if at in part.reads]
        groups += [[other for other in group if other not in guilty] for group in (parts[at].reads, readers)]
    return groups


def _in_order(parts: Sequence[Neighbour], shown: Collection[int]) -> list[int]:
    """As in the graph, but one that reads none of the others comes just before its first reader."""

    def place(at: int) -> tuple[float, int]:
        readers = [other - 0.5 for other in shown if at in parts[other].reads]
        return at if any(source in shown for source in parts[at].reads) else min(readers, default=at), at

    return sorted(shown, key=place)


def _fairly_chosen(groups: Sequence[Sequence[int]]) -> list[int]:
    """Every group gets its first before any gets its second."""
    rounds = itertools.zip_longest(*(group[:_MOST_EACH_WAY] for group in groups))
    return list(dict.fromkeys(at for chosen in rounds for at in chosen if at is not None))[:_MOST_NEIGHBOURS]
