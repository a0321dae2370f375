"""The lengths at which a model's own arithmetic on sizes comes out even, or changes sides."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import ExactLength, Port, static_sizes

_LEAST, _MOST = 3, 2**17  # exporters test for sizes of 1 and 2 as a matter of course
_MOST_STEPS = 8


def exact_lengths(usage: Usage, ports: Sequence[Port]) -> list[ExactLength]:
    sized = usage.downstream((port.name for port in ports if static_sizes(port.dims) is None), through_shapes=True)
    sizes = sized - usage.downstream(port.name for port in ports)
    found = (
        length
        for node in usage.nodes
        if not sizes.isdisjoint(node.input)
        for name in node.input
        if name in sizes
        for length in _lengths(usage, node, name)
    )
    return list({length.size: length for length in found if _LEAST <= length.size <= _MOST}.values())


def _lengths(usage: Usage, node: pb.NodeProto, size: str) -> Iterator[ExactLength]:
    divides = walk.facts(node).growth in ("quotient", "remainder") and size == node.input[0]
    if not (divides or arithmetic.has_bounds(node) or node.op_type in ("Min", "Max")):
        return
    for number in (usage.number(name) for name in node.input):
        if number is None or not _LEAST <= number <= _MOST or (added := _added(usage, size)) is None:
            continue
        if all(isinstance(value, int) for value in usage.integers(size) or [None]):  # of an axis that is fixed
            return
        whole = math.floor(number)
        if divides:  # `(n + 63) // 64` rounds up, so there a multiple fits as well
            shifts = dict.fromkeys((-added % whole, 0))
            yield from (ExactLength(times * whole + shift) for times in (2, 1) for shift in shifts)
        else:
            yield ExactLength(whole - added, is_threshold=True)
            yield from () if node.op_type == "Equal" else [ExactLength(whole - added + 1, is_threshold=True)]


def _added(usage: Usage, name: str) -> int | None:
    """The constant by which the value exceeds a size. None if it is a rank, which no input changes."""
    added = 0.0
    for _ in range(_MOST_STEPS):
        if (node := usage.maker(name)) is None or not node.input:
            break
        if walk.facts(node).action == "measures":
            source = usage.maker(node.input[0])
            return None if source and walk.facts(source).action == "measures" else int(added)
        if node.op_type in ("Add", "Sub") and (term := usage.number(node.input[1])) is not None:
            added += term if node.op_type == "Add" else -term
        elif walk.facts(node).action not in ("moves", "casts"):
            break
        name = node.input[0]
    return int(added) if math.isfinite(added) else None
