"""A case with stored data in another form: with open shapes, or with its inputs built in."""

from __future__ import annotations

from pathlib import Path

from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.writing import WeightFile, write_copy
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values

_FIRST_IR_WITH_CONSTANT_INITIALISERS = 4


def with_open_shapes(model: Model, folder: Path) -> Model:
    """Ranks stay. Every size that the graph declares for a value goes, since it would give the others away."""
    proto = walk.copy_of(model.proto)
    fixed = {tensor.name for graph in walk.graphs(proto.graph) for tensor in graph.initializer}
    for node in walk.all_nodes(proto):
        fixed.update(name for name, operand in walk.operands(node) if operand.is_short)
    for graph in walk.graphs(proto.graph):
        for info in (*graph.input, *graph.output, *graph.value_info):
            if info.name not in fixed:
                _open(info.type)
    return write_copy(proto, model, folder / "model.onnx")


def with_constant_inputs(model: Model, values: Values, folder: Path) -> Model:
    """Only a tensor can be a constant, so a sequence or an optional stays an input."""
    proto, weights = walk.copy_of(model.proto), WeightFile.apart_from(model, folder)
    graph = proto.graph
    constants = {
        info.name: value
        for info in graph.input
        if info.type.HasField("tensor_type") and isinstance(value := values.get(info.name), Tensor)
    }
    kept = [tensor for tensor in graph.initializer if tensor.name not in constants]
    walk.replace_items(graph.initializer, [*kept, *(weights.add(name, value) for name, value in constants.items())])
    # Before IR 4 an initialiser had to be an input too, and was a constant all the same.
    if proto.ir_version >= _FIRST_IR_WITH_CONSTANT_INITIALISERS:
        walk.replace_items(graph.input, (info for info in graph.input if info.name not in constants))
    return write_copy(proto, model, folder / "model.onnx")


def _open(kind: pb.TypeProto) -> None:
    if (which := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
        _open(getattr(kind, str(which)).elem_type)
    elif which == "tensor_type":
        for dim in kind.tensor_type.shape.dim:
            dim.Clear()
