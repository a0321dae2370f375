"""What several nodes do together, where no single operator says it: masking, taking a variance, and looping."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors.protos import pb

HIDDEN = -5e3  # a score below it has been masked. The mildest usual mask is -1e4
_ENDLESS = 2**30  # exporters give a `while` the largest integer as its count
_MOST_STEPS = 4


def is_sentinel(usage: Usage, name: str) -> bool:
    """Whether it is the constant with which a mask hides, perhaps before its sign is turned or it is spread out."""
    node = usage.maker(usage.source(name))
    if node and node.op_type == "ConstantOfShape" and (fill := walk.attribute(node, "value")):
        numbers = usage.elements(fill)
    else:
        numbers = [usage.number(node.input[0] if node and node.op_type == "Expand" else name)]
    return any(isinstance(number, float) and abs(number) >= -HIDDEN for number in numbers)


def masking_values(usage: Usage) -> Iterator[str]:
    """The values that say which elements are hidden."""
    for node in usage.nodes:
        yield from (name for name, operand in walk.operands(node) if operand.role == "mask")
        if node.op_type in ("Where", "Mul") and any(is_sentinel(usage, name) for name in node.input):
            yield from node.input[: 1 if node.op_type == "Where" else 2]


def _mean_behind(index: Index, name: str, steps: int = _MOST_STEPS) -> pb.NodeProto | None:
    """The mean or sum that the value is, apart from its layout, a factor or a power."""
    if (node := index.maker(name)) is None or (facts := walk.facts(node)).is_mean:
        return node
    is_step = facts.action in ("moves", "casts") or node.op_type in ("Mul", "Div", "Pow")
    return _mean_behind(index, node.input[0], steps - 1) if is_step and steps else None


def is_variance_in_one_pass(index: Index, node: pb.NodeProto) -> bool:
    """E[x * x] - E[x] * E[x], or any other difference of two means."""
    return node.op_type == "Sub" and all(_mean_behind(index, name) for name in node.input)


def centred_values(usage: Usage) -> Iterator[str]:
    """Those of which a variance is taken after their mean has been subtracted."""
    for node in usage.nodes:
        is_centring = node.op_type == "Sub" and _mean_behind(usage, node.input[1]) is not None
        if walk.facts(node).variance == "centred" or (is_centring and not is_variance_in_one_pass(usage, node)):
            yield node.input[0]


def uncounted_loops(usage: Usage) -> list[pb.NodeProto]:
    """Those that only their condition ends."""
    loops = (node for node in usage.nodes if walk.operator(node) == "Loop")
    return [node for node in loops if not walk.operand(node, 0) or (usage.number(node.input[0]) or 0) >= _ENDLESS]


def ending_values(usage: Usage) -> set[str]:
    """All that decide when an uncounted loop ends."""
    bodies = (body for node in uncounted_loops(usage) for body in walk.bodies(node) if body.output)
    pending, found = [body.output[0].name for body in bodies], set[str]()
    # What a round hands on is what the next one reads.
    handed_on = {
        read.name: made.name
        for node in uncounted_loops(usage)
        for body in walk.bodies(node)
        for read, made in zip(body.input[1:], body.output, strict=False)
    }
    while pending:
        found |= (new := usage.upstream(pending, stops=found))
        pending = [handed_on[name] for name in new if name in handed_on]
    return found


def behind(index: Index, names: Iterable[str], passes: Callable[[pb.NodeProto], bool]) -> set[str]:
    """These values, and those that they are made from by nodes that pass."""
    pending, found = list(names), set[str]()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            if (node := index.maker(name)) and passes(node):
                pending += (own for own, operand in walk.operands(node) if not operand.is_outline)
            elif name in index.handed_in:
                pending.append(index.handed_in[name])
    return found


def is_elementwise(node: pb.NodeProto) -> bool:
    facts = walk.facts(node)
    return facts.is_basic or facts.is_unary or facts.action in ("moves", "picks")
