"""Where the model's own nodes ran. ONNX Runtime says that of its optimised graph, which has other nodes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from checkmodel.graph import operators

_ONE_SUFFIX = re.compile(r"(_token_\d+|/[^/]*)$")  # that a pass adds to the name of a node that it replaces
_ADDED = ("Transpose", "Cast", "MemcpyFromHost", "MemcpyToHost")  # for a layout, a type or a device


class Node(NamedTuple):
    name: str
    reads: Sequence[str]
    makes: Sequence[str]
    is_live: bool  # its elements reach an output
    varies: bool  # with the elements of the inputs, so it cannot be folded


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
    """The names of those on the device, and of the rest, which has all that are dead or were folded."""
    is_live = {node.name: node.is_live for node in nodes}
    origins = [(_origin(own.name, is_live), own) for own in assigned]
    origins = [(origin, own) for origin, own in origins if origin is None or is_live[origin]]
    kept = {origin for origin, _ in origins}
    running = [node for node in nodes if node.is_live and (node.varies or node.name in kept)]
    known = _places(running, origins)
    on, off = ([node.name for node in nodes if known.get(node.name, False) == wanted] for wanted in (True, False))
    return on, off


def _only_reinterprets(operator: str) -> bool:
    facts = operators.named(operator)
    return (facts.action, facts.keeps) == ("moves", "order") or facts.action == "measures" or operator == "Dropout"


def _places(nodes: Sequence[Node], origins: Sequence[tuple[str | None, Assigned]]) -> dict[str, bool]:
    """Whether each is on the device. One that was fused away goes with a neighbour."""
    names = {node.name for node in nodes}
    working = [own for origin, own in origins if origin or own.operator not in _ADDED] or [own for _, own in origins]
    if {own.is_on_device for own in working if not _only_reinterprets(own.operator)} == {False}:
        return {}  # the CPU computes everything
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
    return known


def _spread(known: dict[str, bool], links: Iterable[tuple[str, Sequence[str], Sequence[str]]]) -> None:
    """A node without a place takes that of a node before it. Each link has the values before it and after it."""
    places: dict[str, bool] = {}
    for name, before, after in links:
        if name not in known and (value := next((value for value in before if value in places), None)):
            known[name] = places[value]
        if name in known:
            places |= dict.fromkeys(after, known[name])
