"""Rewriting a model to compute in a wider float type."""

from __future__ import annotations

from collections.abc import Callable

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


def widen_halves(
    model: pb.ModelProto, read: Callable[[pb.TensorProto], Tensor], store: Callable[[str, Tensor], pb.TensorProto]
) -> None:
    """Turn float16 into float32 throughout. `read` and `store` reach the weights, wherever they lie."""
    half, single = dtypes.FLOAT16.code, dtypes.FLOAT32.code
    infos = (info for graph in walk.graphs(model.graph) for info in (*graph.input, *graph.output, *graph.value_info))
    for info in (info for info in infos if info.type.tensor_type.elem_type == half):
        info.type.tensor_type.elem_type = single
    for entry in (entry for node in walk.all_nodes(model) for entry in node.attribute):
        if entry.name in ("to", "dtype") and entry.i == half:
            entry.i = single
    for tensor in (tensor for tensor in walk.all_tensors(model) if tensor.data_type == half):
        narrow = read(tensor)
        tensor.CopyFrom(store(tensor.name, Tensor.from_numpy(narrow.numbers().astype(np.float32))))
