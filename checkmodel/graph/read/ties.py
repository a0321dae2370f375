"""Where a tie in a model's inputs is still a tie, however the nodes on the way round."""

from __future__ import annotations

import math

from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.read.value_types import Types
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import static_sizes

_FIRST_OPSET = 13  # in which a Softmax has one axis


def tied_values(index: Index, types: Types) -> dict[str, str]:
    """For results on the way to an operator that orders ties: the operand whose equal elements stay equal in them."""
    found: dict[str, str] = {}
    pending = [(node.input[0], _axis(node, types)) for node in index.nodes if walk.facts(node).orders_ties]
    seen = set(pending)
    while pending and types.opset > 8:
        name, axis = pending.pop()
        if (node := index.maker(name)) is None or not node.input:
            continue
        facts, varying = walk.facts(node), [own for own in node.input if own and not _is_one_number(own, types)]
        # Each row has a sum of its own, so only the elements of one row stay tied.
        has_one_axis = facts.span == "axis" and types.opset >= _FIRST_OPSET
        is_along = has_one_axis and axis is not None and _axis(node, types) == axis
        sources: set[tuple[str, int | None]]
        if facts.action == "moves":
            sources = {(own, None) for own, operand in walk.operands(node) if operand.is_passed}
        elif len(set(varying)) == 1 and (facts.is_unary or facts.is_basic or is_along):
            is_same_shape = len(types.dims(name) or ()) == len(types.dims(varying[0]) or ())
            found |= {name: varying[0]} if is_same_shape else {}
            sources = {(varying[0], axis)}
        else:
            continue
        pending += sources - seen
        seen |= sources
    return found


def _is_one_number(name: str, types: Types) -> bool:
    sizes = static_sizes(types.dims(name))
    return sizes is not None and math.prod(sizes) == 1


def _axis(node: pb.NodeProto, types: Types) -> int | None:
    rank = len(types.dims(node.input[0]) or ())
    return int(walk.attribute(node, "axis", 0 if node.op_type.startswith("Arg") else -1)) % rank if rank else None
