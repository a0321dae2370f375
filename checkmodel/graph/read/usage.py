"""Where a model's inputs end up, and what shapes the values around them have."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.inline import without_functions
from checkmodel.graph.signature import dims_of, pin_inputs
from checkmodel.tensors.protos import pb
from checkmodel.values.ports import Dim, Shape

_KEEPS_SHAPE = ("Identity", "Cast", "DequantizeLinear", "QuantizeLinear")
_KEEPS_ALL_VALUES = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_KEEPS_SOME_VALUES = ("Transpose", "Slice", "Expand", "Tile", "Gather", "Split", "Concat", "Pad")


class Use(NamedTuple):
    node: pb.NodeProto
    slot: int
    whole: bool  # the operand is the input itself, not a part of it or something that it is part of


class Usage:
    def __init__(self, model: Model, shapes: Mapping[str, tuple[Dim, ...]]) -> None:
        self._model, self._shapes = model, shapes
        self._proto = without_functions(model.proto) if model.proto.functions else model.proto
        self.graph, self.nodes = self._proto.graph, self._proto.graph.node
        self._readers: dict[str, list[tuple[pb.NodeProto, int]]] = defaultdict(list)
        self._producers: dict[str, pb.NodeProto] = {}
        self._constants: dict[str, pb.TensorProto] = {}
        self._declared: dict[str, pb.TypeProto] = {}
        for graph in walk.graphs(self._proto.graph):
            self._constants.update(walk.constant_tensors(graph))
            self._declared.update((info.name, info.type) for info in (*graph.value_info, *graph.output))
            for node in graph.node:
                self._producers.update(dict.fromkeys(node.output, node))
                for slot, name in enumerate(node.input):
                    self._readers[name].append((node, slot))

    def uses(self, name: str) -> Iterator[Use]:
        """The operands that the input's values reach unchanged."""
        pending, seen = [(name, True)], {name}
        while pending:
            current, whole = pending.pop()
            for node, slot in self._readers.get(current, ()):
                yield Use(node, slot, whole)
                for carrier in self._carriers(node, slot):
                    if carrier not in seen:
                        seen.add(carrier)
                        pending.append((carrier, whole and node.op_type in _KEEPS_ALL_VALUES))

    @staticmethod
    def _carriers(node: pb.NodeProto, slot: int) -> list[str]:
        op = walk.operator(node)
        if op in _KEEPS_ALL_VALUES + _KEEPS_SOME_VALUES and (slot == 0 or op == "Concat"):
            return list(node.output)
        if op == "Scan" or (op == "Loop" and slot >= 2):
            return [body.input[slot].name for body in walk.bodies(node) if slot < len(body.input)]
        return []

    def producer(self, name: str) -> pb.NodeProto | None:
        return self._producers.get(name)

    def readers(self, name: str) -> list[tuple[pb.NodeProto, int]]:
        return self._readers.get(name, [])

    def source(self, name: str) -> str:
        """The value that `name` is a plain conversion of."""
        for _ in range(8):
            if name in self._producers and self._producers[name].op_type in _KEEPS_SHAPE:
                name = self._producers[name].input[0]
        return name

    def constant_dims(self, name: str) -> Shape | None:
        tensor = self._constants.get(self.source(name))
        return None if tensor is None else tuple(tensor.dims)

    def constant(self, name: str) -> list[float] | None:
        """The values of a small constant."""
        tensor = self._constants.get(name)
        return self.elements(tensor) if tensor is not None and math.prod(tensor.dims) <= 64 else None

    def elements(self, tensor: pb.TensorProto) -> list[Any]:
        return list(self._model.read(tensor).numbers().reshape(-1).tolist())

    def integers(self, name: str) -> list[Dim] | None:
        """The values of a short vector that follows from constants and shapes. They may be expressions."""
        return self._types.integers.get(name)

    def declared_dims(self, name: str) -> tuple[Dim, ...] | None:
        return dims_of(self._declared[name]) if name in self._declared else None

    def dims(self, name: str) -> tuple[Dim, ...] | None:
        source = self.source(name)
        known = self._shapes[source] if source in self._shapes else self.constant_dims(name)
        return self._types.dims(name) if known is None else known

    def dim(self, name: str, axis: int) -> Dim:
        dims = self.dims(name) or ()
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    def size(self, name: str, axis: int) -> int | None:
        size = self.dim(name, axis)
        return size if isinstance(size, int) else None

    @functools.cached_property
    def _types(self) -> Types:
        pinned = walk.copy_of(self._proto)
        pin_inputs(pinned.graph, self._shapes)
        return Types(pinned)
