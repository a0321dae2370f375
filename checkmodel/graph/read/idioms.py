"""What several nodes do together, where no single operator says it: masking, taking a variance, and looping."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors.protos import pb

HIDDEN = -5e3  # a score below it has been masked. The mildest usual mask is -1e4
_ENDLESS = 2**20  # rounds. Exporters give a `while` the largest integer as its count
_MOST_STEPS = 4


def fill_of(usage: Usage, name: str) -> float | None:
    """The one value of a constant, which may have been spread out."""
    node = usage.maker(usage.source(name))
    if node and node.op_type == "ConstantOfShape" and (fill := walk.attribute(node, "value")):
        return next(iter(usage.elements(fill)), None)
    return usage.number(node.input[0] if node and node.op_type == "Expand" else name)


def is_sentinel(usage: Usage, name: str) -> bool:
    """Whether it is the constant with which a mask hides, perhaps before its sign is turned."""
    return isinstance(number := fill_of(usage, name), float) and abs(number) >= -HIDDEN


def masking_values(usage: Usage) -> Iterator[str]:
    """The values that say which elements are hidden."""
    for node in usage.nodes:
        yield from (name for name, operand in walk.operands(node) if operand.role == "mask")
        if node.op_type in ("Where", "Mul") and any(is_sentinel(usage, name) for name in node.input):
            yield from node.input[: 1 if node.op_type == "Where" else 2]


def scaled_masks(usage: Usage) -> set[str]:
    """The values that are ones and zeros, since they are multiplied by a very low constant and added to scores."""

    def keeps_a_mask(node: pb.NodeProto) -> bool:
        is_turned = node.op_type == "Sub" and 1 in map(usage.number, node.input)
        return is_turned or walk.facts(node).action in ("moves", "casts")

    products = (node for node in usage.nodes if node.op_type == "Mul" and any(map(usage.number, node.input)))
    scaled = (node for node in products if any(is_sentinel(usage, name) for name in node.input))
    masking = (node for node in scaled if is_added_to_scores(usage, node.output[0]))
    return behind(usage, (name for node in masking for name in node.input), keeps_a_mask)


def is_added_to_scores(usage: Usage, name: str, steps: int = _MOST_STEPS) -> bool:
    """Whether it is added to computed values on their way to a Softmax, or is an attention's own mask."""
    for node, slot, *_ in usage.reached_by(name):
        if walk.facts(node).operand(slot).role == "mask":
            return True
        if node.op_type == "Add" and steps and usage.maker(usage.source(node.input[1 - slot])):
            is_read = any(walk.facts(use.node).follows_largest for use in usage.reached_by(node.output[0]))
            if usage.number(node.input[1 - slot]) is None and (
                is_read or is_added_to_scores(usage, node.output[0], steps - 1)
            ):
                return True
    return False


def masking_behind(usage: Usage, scores: str) -> tuple[pb.NodeProto, int] | None:
    """The node that has just masked these scores, and its operand that holds the very low values."""
    if (node := usage.maker(usage.source(scores))) is None or node.op_type not in ("Add", "Where"):
        return None

    def hides(name: str) -> bool:
        if node.op_type == "Where":
            return is_sentinel(usage, name)
        makers = filter(None, map(usage.maker, usage.upstream([name])))
        return all(walk.facts(maker).span != "products" for maker in makers)

    slots = [slot for slot in range(len(node.input))[-2:] if hides(node.input[slot])]
    return (node, slots[0]) if len(slots) == 1 else None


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
    bodies = [body for node in uncounted_loops(usage) for body in walk.bodies(node) if body.output]
    pending, found = [body.output[0].name for body in bodies], set[str]()
    # What a round hands on is what the next one reads.
    handed_on = {
        read.name: made.name for body in bodies for read, made in zip(body.input[1:], body.output, strict=False)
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
