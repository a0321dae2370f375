"""Rewriting a model to compute in float64."""

from __future__ import annotations

import numpy as np

from checkmodel.graph import walk
from checkmodel.tensors import dtypes, pb_files
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

_DOUBLE = dtypes.FLOAT64.code


def widen(model: pb.ModelProto) -> None:
    """Turn float32 into float64 throughout a model whose weights are all loaded.

    A Cast to float16 or bfloat16 is something that the model asks for, so it stays.
    """
    for graph in walk.graphs(model.graph):
        del graph.value_info[:]
    for node in walk.all_nodes(model):
        for entry in node.attribute:
            if entry.name in ("to", "dtype") and entry.i == dtypes.FLOAT32.code:
                entry.i = _DOUBLE
            elif node.op_type == "Constant" and entry.name in ("value_float", "value_floats"):
                values = np.array(walk.attribute(node, entry.name), np.float32)
                tensor = pb_files.to_proto(Tensor.from_numpy(values))
                entry.CopyFrom(pb.AttributeProto(name="value", type=pb.AttributeProto.TENSOR, t=tensor))
        if node.op_type == "ConstantOfShape" and not node.attribute:
            zero = pb_files.to_proto(Tensor.from_numpy(np.zeros(1)))
            node.attribute.add(name="value", type=pb.AttributeProto.TENSOR, t=zero)
    for tensor in walk.all_tensors(model):
        if tensor.data_type == dtypes.FLOAT32.code:
            wide = pb_files.from_proto(tensor).numbers().astype(np.float64)
            tensor.CopyFrom(pb_files.to_proto(Tensor.from_numpy(wide), tensor.name))
