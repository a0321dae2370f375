"""A model's declared inputs and outputs, and the output orders that ONNX leaves open."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value, tensors_in
from checkmodel.values.ports import Dim, OpenOrder, Port, Signature


def dims_of(kind: pb.TypeProto) -> tuple[Dim, ...] | None:
    if not kind.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in kind.tensor_type.shape.dim
    )


def tensor_type(element_type: int, dims: Sequence[Dim] | None) -> pb.TypeProto:
    kind = pb.TypeProto()
    kind.tensor_type.elem_type = element_type
    if dims is not None:
        kind.tensor_type.shape.SetInParent()
        for size in dims:
            dim = kind.tensor_type.shape.dim.add()
            if isinstance(size, int):
                dim.dim_value = size
            elif size:
                dim.dim_param = size
    return kind


def type_of(value: Value) -> pb.TypeProto:
    """The type of a tensor, or of a sequence of tensors."""
    if isinstance(value, Tensor):
        return tensor_type(value.dtype.code, value.shape)
    kind = pb.TypeProto()
    first = next(tensors_in(value), None)
    kind.sequence_type.elem_type.CopyFrom(tensor_type(first.dtype.code if first else pb.TensorProto.FLOAT, None))
    return kind


def port_of(info: pb.ValueInfoProto) -> Port:
    kind, containers, key_type = info.type, [], 0
    while (which := kind.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        containers.append(str(which).removesuffix("_type"))
        if which == "map_type":
            key_type, kind = kind.map_type.key_type, kind.map_type.value_type
        else:
            kind = getattr(kind, str(which)).elem_type
    return Port(info.name, kind.tensor_type.elem_type, dims_of(kind), tuple(containers), key_type)


def signature_of(graph: pb.GraphProto) -> Signature:
    filled = {tensor.name for tensor in graph.initializer}
    filled.update(sparse.values.name for sparse in graph.sparse_initializer)
    ports = [port_of(info) for info in graph.input]
    return Signature(
        inputs=tuple(port for port in ports if port.name not in filled),
        outputs=tuple(port_of(info) for info in graph.output),
        defaulted=tuple(port for port in ports if port.name in filled),
    )


def pin_inputs(graph: pb.GraphProto, shapes: Mapping[str, Sequence[Dim]]) -> None:
    for info in graph.input:
        if info.name in shapes and info.type.HasField("tensor_type"):
            info.type.CopyFrom(tensor_type(info.type.tensor_type.elem_type, shapes[info.name]))


def open_orders(graph: pb.GraphProto) -> list[OpenOrder]:
    """For each TopK with sorted=0, the graph outputs that carry its order."""
    outputs = {info.name for info in graph.output}
    orders = []
    for position, node in enumerate(graph.node):
        if walk.operator(node) == "TopK" and walk.attribute(node, "sorted", 1) == 0:
            carriers = list(node.output)
            for later in graph.node[position + 1 :]:
                if walk.facts(later).is_unary and walk.operand(later, 0) in carriers:
                    carriers.append(later.output[0])
            if names := tuple(name for name in carriers if name in outputs):
                orders.append(OpenOrder(names, walk.attribute(node, "axis", -1)))
    return orders
