"""A model in the form that mutators change: its nodes, and its inputs and constants as shapes to fill."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import onnx.parser

from checkmodel.graph import walk
from checkmodel.graph.index import needed_nodes
from checkmodel.graph.rewrite.inline import without_functions
from checkmodel.graph.signature import port_of
from checkmodel.inputs.styles import Style
from checkmodel.tensors import dtypes, pb_files
from checkmodel.tensors.dtypes import Array, DType
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim, Shape

IR_VERSION = min(10, onnx.IR_VERSION)
USUAL_SIZE = 4  # equal sizes keep a model valid when a mutator picks another axis
_USUAL_HEADER = '<opset_import: ["" : 17]>\n'

Role = Literal["input", "initialiser", "Constant node", "input with a default"]


class Source(NamedTuple):
    """A value that no operator computes."""

    dtype: DType
    shape: Shape
    role: Role
    values: Array | None = None  # None: they are drawn
    symbols: Mapping[int, str] = {}  # the axes whose sizes the model leaves open

    @property
    def dims(self) -> list[Dim]:
        return [self.symbols.get(axis, size) for axis, size in enumerate(self.shape)]


@dataclass
class Sketch:
    sources: dict[str, Source]
    nodes: list[pb.NodeProto]
    outputs: list[str]
    opsets: dict[str, int]
    enclosed: tuple[str, ...] = ()  # the values that are computed inside an If
    is_annotated: bool = False  # with the types of its intermediate values
    input_style: Style | None = None  # if its inputs are not drawn as its weights are

    def copy(self) -> Sketch:
        nodes = list(pb.GraphProto(node=self.nodes).node)
        return replace(self, sources=dict(self.sources), nodes=nodes, outputs=list(self.outputs))

    def bare_model(self) -> pb.ModelProto:
        """Without its sources."""
        model = pb.ModelProto(ir_version=IR_VERSION)
        for domain, version in self.opsets.items():
            model.opset_import.add(domain=domain, version=version)
        model.graph.name = "main"
        model.graph.node.extend(self.nodes)
        for name in self.outputs:
            model.graph.output.add(name=name)
        return model

    def maker_of(self, name: str) -> pb.NodeProto:
        """Raises KeyError, as `sources` does, if an earlier change took it away."""
        return {node.output[0]: node for node in self.nodes}[name]

    @property
    def intermediates(self) -> list[str]:
        return [name for node in self.nodes for name in node.output if name and name not in self.outputs]

    @property
    def constants(self) -> list[str]:
        return [name for name, source in self.sources.items() if source.role in ("initialiser", "Constant node")]

    def fresh_name(self, stem: str) -> str:
        taken = {*self.sources, *(name for node in self.nodes for name in node.output)}
        while stem in taken:
            stem += "_"
        return stem

    def prune(self) -> None:
        """Drop what no output needs."""
        self.nodes = needed_nodes(self.nodes, self.outputs)
        needed = {*self.outputs, *(name for node in self.nodes for name in walk.reads(node))}
        self.sources = {name: source for name, source in self.sources.items() if name in needed}


@functools.cache
def schema_of(operator: str, opset: int, domain: str) -> Any:
    """None for an operator that ONNX does not have."""
    try:
        return onnx.defs.get_schema(operator, opset, domain)
    except onnx.defs.SchemaError:
        return None


def sketch_of(text: str) -> Sketch:
    """Raises ValueError for text that is no model."""
    return _parsed(text).copy()


@functools.lru_cache(maxsize=2048)
def _parsed(text: str) -> Sketch:
    try:
        model = without_functions(onnx.parser.parse_model(text if text.startswith("<") else _USUAL_HEADER + text))
    except (onnx.parser.ParseError, IndexError, RuntimeError) as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise ValueError(re.sub(r"\[ParseError at position.*?\]", "", " ".join(cause.split())).strip()) from None
    graph, constants = model.graph, walk.constant_tensors(model.graph)
    made = {name for node in graph.node for name in node.output}
    sources = {info.name: drawn(info, "initialiser") for info in graph.value_info if info.name not in made}
    sources |= {info.name: drawn(info, "input") for info in graph.input}
    for name, tensor in constants.items():
        value = pb_files.from_proto(tensor)
        role: Role = "Constant node" if name in made else "initialiser"
        sources[name] = Source(value.dtype, value.shape, role, value.numbers())
    nodes = [node for node in graph.node if node.output and node.output[0] not in constants]
    opsets = {entry.domain: entry.version for entry in model.opset_import}
    for node in walk.nested_nodes(nodes):
        if not schema_of(node.op_type, opset := opsets.get(node.domain, 0), node.domain):
            raise ValueError(f"ONNX has no operator {walk.operator(node)} in opset {opset}")
    sketch = Sketch(sources, nodes, [info.name for info in graph.output], opsets)
    sketch.prune()
    return sketch


def drawn(info: pb.ValueInfoProto, role: Role) -> Source:
    port = port_of(info)
    if port.containers or port.dims is None or not port.element_type:
        raise ValueError(f"{port.name} must be a tensor with a type and a rank")
    symbols = {axis: size or "" for axis, size in enumerate(port.dims) if not isinstance(size, int)}
    return Source(dtypes.of_code(port.element_type), tuple(map(_size_of, port.dims)), role, None, symbols)


def symbol_for(source: str, axis: int, size: int) -> str:
    """It ends in the size, as in an idiom, so that a printed case is one."""
    return f"{source}_{axis}_of_{size}"


def _size_of(dim: Dim) -> int:
    if isinstance(dim, int):
        return dim
    digits = re.search(r"[0-9]{1,4}$", dim or "")
    return int(digits.group()) if digits else USUAL_SIZE
