"""Types and symbolic shapes of every value.

ONNX's own inference does each node. This adds what it loses in older opsets: the shapes that exporters
compute with Shape, Gather and Concat, and a distinct symbol for each unknown size.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from checkmodel.graph import native, walk
from checkmodel.graph.read import shape_values
from checkmodel.graph.signature import dims_of, tensor_type
from checkmodel.tensors import dtypes, external, pb_files
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim

_LONGEST_VALUE = 64


class Types:
    """What is known about the values of a model, its bodies included."""

    def __init__(self, model: pb.ModelProto) -> None:
        self._shell = pb.ModelProto(
            ir_version=max(model.ir_version, 4), opset_import=model.opset_import, functions=model.functions
        )
        self.opset = walk.opset(model)
        self._fresh = (f"?{number}" for number in itertools.count())
        self._small: dict[str, pb.TensorProto] = {}
        self.types: dict[str, pb.TypeProto] = {}
        self.integers: dict[str, list[Dim]] = {}
        self._visit(model.graph)

    def dims(self, name: str) -> tuple[Dim, ...] | None:
        return dims_of(self.types[name]) if name in self.types else None

    def element_type(self, name: str) -> int:
        return self.types[name].tensor_type.elem_type if name in self.types else 0

    def is_container(self, name: str) -> bool:
        """Whether it is known to be a sequence, a map or an optional."""
        return name in self.types and self.types[name].WhichOneof("value") not in (None, "tensor_type")

    def declare(self, name: str, element_type: int, dims: Sequence[Dim] | None) -> None:
        sizes = None if dims is None else [next(self._fresh) if size is None else size for size in dims]
        self.types[name] = tensor_type(element_type, sizes)

    def _record(self, name: str, kind: pb.TypeProto, symbols: set[Dim] | None = None) -> None:
        if not kind.HasField("tensor_type"):
            self.types[name] = kind
            return
        dims = dims_of(kind)
        if dims is not None and symbols is not None:
            # Each call of ONNX's inference invents the same names again.
            dims = tuple(size if isinstance(size, int) or size in symbols else None for size in dims)
        self.declare(name, kind.tensor_type.elem_type, dims)

    def _visit(self, graph: pb.GraphProto) -> None:
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output) if info.HasField("type")}
        for info in graph.input:
            self._record(info.name, info.type)
        constants = walk.constant_tensors(graph)
        for name, tensor in constants.items():
            self.declare(name, tensor.data_type, list(tensor.dims))
            if math.prod(tensor.dims) <= _LONGEST_VALUE and not external.is_external(tensor):
                self._small[name] = tensor
                if len(tensor.dims) <= 1 and dtypes.of_code(tensor.data_type).kind == "int":
                    self.integers[name] = pb_files.from_proto(tensor).stored().reshape(-1).tolist()
        for node in graph.node:
            if node.op_type == "Constant" and node.output[0] in constants:
                continue
            for body in self._infer(node):
                self._visit(body)
            self._follow_shapes(node)
            for name in node.output:
                if name in declared and self.dims(name) is None:
                    self._record(name, declared[name])

    def _infer(self, node: pb.NodeProto) -> list[pb.GraphProto]:
        """Infer the node's outputs, and return its bodies with their inputs' types filled in."""
        probe = walk.copy_of(self._shell)
        probe.graph.node.append(node)
        symbols: set[Dim] = set()
        for name in walk.reads(node):
            if name in self._small:
                probe.graph.initializer.append(self._small[name])
                probe.graph.initializer[-1].name = name
            elif name in self.types:
                probe.graph.input.add(name=name, type=self.types[name])
                symbols.update(self.dims(name) or ())
        try:
            probe = native.infer_shapes(probe)
        except Exception:  # its errors share no base class; a node that it rejects stays unknown
            return list(walk.bodies(node))
        for info in probe.graph.value_info:
            self._record(info.name, info.type, symbols)
        return list(walk.bodies(probe.graph.node[0]))

    def _follow_shapes(self, node: pb.NodeProto) -> None:
        if not node.input or not node.output or node.output[0] not in self.types:
            return
        output = node.output[0]
        shapes = [self.dims(name) for name in node.input]
        values = [self.integers.get(name) for name in node.input]
        dims = shape_values.computed_dims(node, shapes, values)
        if dims is not None:
            self.declare(output, self.element_type(output), dims)
        own = self.dims(output)
        if own is None or len(own) > 1 or self.element_type(output) not in (6, 7, 9):
            return
        value = shape_values.evaluate(node, shapes[0], values)
        if value is None or len(value) > _LONGEST_VALUE:
            return
        self.integers[output] = value
        self.declare(output, self.element_type(output), [len(value)] if own else [])
        known = [item for item in value if isinstance(item, int) and abs(item) < 2**63]
        if len(known) == len(value) and self.element_type(output) == pb.TensorProto.INT64:
            self._small[output] = pb.TensorProto(data_type=7, dims=[len(known)] if own else [], int64_data=known)
