"""Where the model's own nodes ran. ONNX Runtime says that of its optimised graph, which has other nodes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_ONE_SUFFIX = re.compile(r"(_token_\d+|/[^/]*)$")  # that a pass adds to the name of a node that it replaces
_ADDED = ("Transpose", "Cast", "MemcpyFromHost", "MemcpyToHost")  # for a layout, a type or a device


class Node(NamedTuple):
    name: str
    reads: Sequence[str]
    makes: Sequence[str]


class Assigned(NamedTuple):
    """A node of the optimised graph."""

    name: str
    operator: str
    is_on_device: bool


def _origin(name: str, names: Collection[str]) -> str | None:
    while name not in names:
        name, replaced = _ONE_SUFFIX.subn("", name)
        if not replaced:
            return None
    return name


def of_own_nodes(nodes: Sequence[Node], assigned: Sequence[Assigned]) -> tuple[list[str], list[str]]:
    """The names of those on the device, and of the rest. One that was fused or folded away goes with a neighbour."""
    names = {node.name for node in nodes}
    origins = [(_origin(own.name, names), own) for own in assigned]
    working = [own for origin, own in origins if origin or own.operator not in _ADDED] or assigned
    places = {own.is_on_device for own in working}
    if len(places) < 2:
        known = dict.fromkeys(names, True in places)
    else:
        known = {origin: own.is_on_device for origin, own in origins if origin}
        unnamed = {own.is_on_device for origin, own in origins if not origin and own.operator not in _ADDED}
        if lost := unnamed - set(known.values()):  # all that one side runs are fusions with new names
            known = dict.fromkeys(names, True in lost) | known
        _spread(known, ((node.name, node.reads, node.makes) for node in nodes))
        _spread(known, ((node.name, node.makes, node.reads) for node in reversed(nodes)))
    on, off = ([node.name for node in nodes if known.get(node.name, False) == wanted] for wanted in (True, False))
    return on, off


def _spread(known: dict[str, bool], links: Iterable[tuple[str, Sequence[str], Sequence[str]]]) -> None:
    """A node without a place takes that of a node before it. Each link has the values before it and after it."""
    places: dict[str, bool] = {}
    for name, before, after in links:
        if name not in known and (value := next((value for value in before if value in places), None)):
            known[name] = places[value]
        if name in known:
            places |= dict.fromkeys(after, known[name])
