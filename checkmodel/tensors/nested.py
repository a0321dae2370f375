"""Nested Python values, laid out as a model's flat list of inputs or outputs."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from checkmodel.tensors import frameworks
from checkmodel.values.ports import Port


class Item(NamedTuple):
    name: str  # empty where only its position is known
    thing: Any
    position: int | None = None


def _holds_arrays(thing: Any) -> bool:
    return frameworks.is_nest(thing) and any(hasattr(leaf, "shape") for leaf in frameworks.leaves(thing))


def laid_out(data: Any, ports: Sequence[Port], has_own_keys: bool = False) -> list[Item]:
    """A nest is opened unless the model has a container in its place. A cache that it lacks is left out.

    A user's dict means the model's names. Where a key may be a framework's own instead, an unknown one pairs by order.
    """
    has_own_keys = has_own_keys or hasattr(data, "to_tuple") or dataclasses.is_dataclass(data)
    data = frameworks.members(data) if not frameworks.is_cache(data) else [data]
    by_name = {port.name: port for port in ports}
    if isinstance(data, Mapping):
        given = {str(key): thing for key, thing in data.items() if thing is not None or key in by_name}
        named = {key: thing for key, thing in given.items() if key in by_name and _fits(thing, by_name[key])}
        rest = {key: thing for key, thing in given.items() if key not in named}
        if not has_own_keys and not any(map(_holds_arrays, rest.values())):
            return [Item(key, thing) for key, thing in given.items()]
        things = list(rest.values())
    else:
        named, things = {}, list(data) if isinstance(data, (list, tuple)) else [data]
    free = [at for at, port in enumerate(ports) if port.name not in named]
    flat = list(_flattened(things, [ports[at] for at in free]))
    positions = [*free, *range(len(ports), len(ports) + len(flat))]
    return [
        *(Item(key, thing) for key, thing in named.items()),
        *(Item("", thing, position) for thing, position in zip(flat, positions, strict=False)),
    ]


def _fits(thing: Any, port: Port) -> bool:
    return bool(port.containers) or not _holds_arrays(thing)


def _flattened(things: Sequence[Any], ports: Sequence[Port]) -> Iterator[Any]:
    pending, used = list(reversed(things)), 0
    while pending:
        thing, port = pending.pop(), ports[used] if used < len(ports) else None
        if frameworks.is_cache(thing):
            pending += reversed(_cache_tensors(thing, ports[used:]))
        elif not (port and port.containers) and _holds_arrays(thing):
            inner = frameworks.members(thing)
            pending += reversed(list(inner.values() if isinstance(inner, Mapping) else inner))
        elif thing is not None or (port and port.containers):
            used += 1
            yield thing


def _cache_tensors(cache: Any, ports: Sequence[Port]) -> list[Any]:
    """Exporters list them layer by layer, or all the keys first. The ports' names tell which."""
    layers = frameworks.cache_layers(cache)
    if sum(map(len, layers)) > len(ports) and not any(re.search("present|past|cache", port.name) for port in ports):
        return []
    leading = [port.name.lower() for port in ports[: len(layers)]]
    keys_first = len(leading) > 1 and all("key" in name.replace("key_values", "") for name in leading)
    return [part for group in (zip(*layers, strict=True) if keys_first else layers) for part in group]
