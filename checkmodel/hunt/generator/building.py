"""From a sketch to a valid model with its inputs, and from several of those to one."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx

from checkmodel.graph import walk
from checkmodel.graph.names import name_nodes
from checkmodel.graph.rewrite import inline
from checkmodel.graph.rewrite.cut import enclose
from checkmodel.graph.signature import dims_of, tensor_type
from checkmodel.hunt.generator.drawing import Drawing
from checkmodel.hunt.generator.sketch import IR_VERSION, Sketch
from checkmodel.hunt.generator.validity import Invalid, require_valid
from checkmodel.inputs.styles import Style
from checkmodel.tensors import pb_files
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.ports import Shape, static_sizes

MOST_ELEMENTS = 2**20  # in one tensor
NORMAL = Style("realistic")
_CONDITION = "take_branch"


@dataclass(frozen=True)
class Built:
    proto: pb.ModelProto
    inputs: Values
    flat: pb.ModelProto  # the same computation with no If, fixed sizes, and a type for every value
    sources: dict[str, Tensor]

    @property
    def opsets(self) -> list[tuple[str, int]]:
        return [(entry.domain, entry.version) for entry in self.proto.opset_import]


def build(sketch: Sketch, seed: int, style: Style = NORMAL) -> Built:
    """Raises Invalid."""
    if not sketch.nodes or any(math.prod(source.shape) > MOST_ELEMENTS for source in sketch.sources.values()):
        raise Invalid("it is empty or too large")
    named = {(name, source.shape[axis]) for source in sketch.sources.values() for axis, name in source.symbols.items()}
    if len({pair for pair in named if pair[0]}) > len({name for name, _ in named if name}):
        raise Invalid("two open sizes of one name differ")
    values = Drawing(sketch).values(seed, style)
    try:
        flat = _inferred(_with_constants(sketch, values))
        proto = _as_declared(sketch, flat)
        onnx.checker.check_model(proto)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        raise Invalid(" ".join(str(error).split())) from None
    shapes = _shapes(flat)
    if any(math.prod(shape) > MOST_ELEMENTS for shape in shapes.values()):
        raise Invalid("it is too large")
    require_valid(flat, shapes, values)
    given: Values = {name: values[name] for name, source in sketch.sources.items() if source.role == "input"}
    return Built(proto, given | ({_CONDITION: Tensor.from_numpy(True)} if sketch.enclosed else {}), flat, values)


def _with_constants(sketch: Sketch, values: Mapping[str, Tensor]) -> pb.ModelProto:
    """Every source is an initialiser, so inference knows all sizes."""
    model = sketch.bare_model()
    model.graph.initializer.extend(pb_files.to_proto(values[name], name) for name in sketch.sources)
    for node in model.graph.node:
        node.name = node.output[0]
    return model


def _inferred(model: pb.ModelProto) -> pb.ModelProto:
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True, data_prop=True)


def types_in(model: pb.ModelProto) -> dict[str, pb.TypeProto]:
    """Of the values that nodes compute."""
    return {info.name: info.type for info in (*model.graph.value_info, *model.graph.output)}


def _shapes(flat: pb.ModelProto) -> dict[str, Shape]:
    sizes = {name: static_sizes(dims_of(kind)) for name, kind in types_in(flat).items()}
    return {name: tuple(shape) for name, shape in sizes.items() if shape is not None}


def _as_declared(sketch: Sketch, flat: pb.ModelProto) -> pb.ModelProto:
    """With each source in its role, and only the sizes that follow from the model itself."""
    model = pb.ModelProto(ir_version=IR_VERSION, opset_import=flat.opset_import)
    graph = model.graph
    graph.name = flat.graph.name
    for tensor in flat.graph.initializer:
        source = sketch.sources[tensor.name]
        if (role := source.role) in ("input", "input with a default"):
            graph.input.add(name=tensor.name, type=tensor_type(source.dtype.code, source.dims))
        if role == "Constant node":
            node = graph.node.add(op_type="Constant", name=tensor.name, output=[tensor.name])
            node.attribute.add(name="value", type=pb.AttributeProto.TENSOR, t=tensor)
        elif role != "input":
            graph.initializer.append(tensor)
    graph.node.extend(flat.graph.node)
    graph.output.extend(pb.ValueInfoProto(name=name) for name in sketch.outputs)
    exact, known = types_in(flat), types_in(_inferred(model))
    symbols = {symbol for source in sketch.sources.values() for symbol in source.symbols.values()}

    def type_of(name: str) -> pb.TypeProto:
        if name not in exact or (sizes := dims_of(exact[name])) is None:
            raise ValueError(f"the rank of {name} cannot be inferred")
        dims = dims_of(known.get(name, pb.TypeProto())) or [None] * len(sizes)
        kept = [size if isinstance(size, int) or size in symbols else None for size in dims]
        return tensor_type(exact[name].tensor_type.elem_type, kept)

    for info in graph.output:
        info.type.CopyFrom(type_of(info.name))
    for name in sketch.intermediates if sketch.is_annotated else ():
        graph.value_info.add(name=name, type=type_of(name))
    if sketch.enclosed:
        if (enclosed := enclose(model, sketch.enclosed, _CONDITION, type_of)) is None:
            raise ValueError("the nodes to enclose are gone")
        name_nodes(model := enclosed)
    return model


def prefix_of(position: int) -> str:
    return f"g{position}_"


def merged(parts: Sequence[Built]) -> tuple[pb.ModelProto, Values]:
    """One model of parts with the same opsets. The names of each start with the prefix of its position."""
    whole = pb.ModelProto(ir_version=IR_VERSION, opset_import=parts[0].proto.opset_import)
    inputs: Values = {}
    for position, part in enumerate(parts):
        graph, prefix = walk.copy_of(part.proto).graph, prefix_of(position)
        inline.rename_graph(graph, prefix.__add__)
        for node in walk.nested_nodes(graph.node):
            node.name = prefix + node.name
        _prefix_open_sizes(graph, prefix)
        whole.graph.MergeFrom(graph)
        inputs |= {prefix + name: value for name, value in part.inputs.items()}
    return whole, inputs


def _prefix_open_sizes(graph: pb.GraphProto, prefix: str) -> None:
    """Sizes of one name are equal, and those of two parts need not be."""
    for scope in walk.graphs(graph):
        for info in (*scope.input, *scope.output, *scope.value_info):
            for dim in info.type.tensor_type.shape.dim:
                if dim.dim_param:
                    dim.dim_param = prefix + dim.dim_param
