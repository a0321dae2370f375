"""The types that a model computes in. A type that it only stores, moves or converts is not among them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.names import named_copy
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.inline import flattened
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb


def mentioned_types(model: pb.ModelProto) -> set[int]:
    """The codes of all that occur in it. This is quick, since it needs no inference."""
    codes = {tensor.data_type for tensor in walk.all_tensors(model)}
    codes.update(info.type.tensor_type.elem_type for info in model.graph.input)
    return codes | {walk.attribute(node, "to") for node in walk.all_nodes(model) if node.op_type == "Cast"}


def computes(node: pb.NodeProto) -> bool:
    return bool(node.output) and arithmetic.rounds(node, None, None)


def nodes_computing_in(model: pb.ModelProto, names: Collection[str]) -> dict[str, list[pb.NodeProto]]:
    """For each of these types that has any, its nodes. Those without a name are given one."""
    if mentioned_types(model).isdisjoint(dtypes.BY_NAME[name].code for name in names):
        return {}
    flat = flattened(named_copy(model))
    types, found = Types(flat), defaultdict(list)
    for node in filter(computes, walk.all_nodes(flat)):
        # Inference does not know the results of other domains' operators.
        dtype = dtypes.BY_CODE.get(types.element_type(node.output[0]) or types.element_type(walk.operand(node, 0)))
        if dtype and dtype.name in names:
            found[dtype.name].append(node)
    return dict(found)
