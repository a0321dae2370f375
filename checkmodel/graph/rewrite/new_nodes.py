"""Adding nodes to a model, under names that it does not use."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.names import name_nodes, named_copy
from checkmodel.graph.rewrite.inline import flattened
from checkmodel.tensors import pb_files
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor


def make_node(operator: str, inputs: Sequence[str], output: str, **attributes: Any) -> pb.NodeProto:
    node = pb.NodeProto(op_type=operator, input=inputs, output=[output], name=f"{output}:{operator}")
    for name, value in attributes.items():
        if isinstance(value, int):
            node.attribute.add(name=name, type=pb.AttributeProto.INT, i=value)
        elif isinstance(value, list):
            node.attribute.add(name=name, type=pb.AttributeProto.INTS, ints=value)
        else:
            node.attribute.add(name=name, type=pb.AttributeProto.FLOAT, f=value)
    return node


def copy_to_rewrite(model: pb.ModelProto) -> pb.ModelProto:
    """With every node named as reports name it, flat, and with each graph in order."""
    copy = flattened(named_copy(model))
    name_nodes(copy)  # a function that is called twice repeats its names
    for graph in walk.graphs(copy.graph):
        walk.sort_nodes(graph)
    return copy


class Builder:
    """New nodes collect in `nodes`. Constants go into the main graph, where every body sees them."""

    def __init__(self, model: pb.ModelProto, prefix: str) -> None:
        self._model = model
        self._names = (f"checkmodel/{prefix}/{number}" for number in itertools.count())
        self._constants: dict[str, str] = {}
        self.nodes: list[pb.NodeProto] = []
        if not walk.opset(model):
            model.opset_import.add(domain="", version=13)
        self.opset = walk.opset(model)
        model.ir_version = max(model.ir_version, 4)  # before that, every initialiser had to be an input

    def fresh(self) -> str:
        return next(self._names)

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        if (key := repr((value, dtype))) not in self._constants:
            self._constants[key] = name = self.fresh()
            self._model.graph.initializer.append(pb_files.to_proto(Tensor.from_numpy(np.array(value, dtype)), name))
        return self._constants[key]

    def twin(self, node: pb.NodeProto, operands: dict[int, str]) -> str:
        """The first result of a copy of the node, with other operands in these slots."""
        self.nodes.append(twin := pb.NodeProto())
        twin.CopyFrom(node)
        twin.name = ""
        walk.replace_items(twin.input, [operands.get(slot, name) for slot, name in enumerate(node.input)])
        walk.replace_items(twin.output, [name and self.fresh() for name in node.output])
        return str(twin.output[0])

    def mean(self, value: str, axes: list[int]) -> str:
        return self._reduce("ReduceMean", value, axes, axes_are_an_input=self.opset >= 18)

    def largest(self, value: str, axes: list[int]) -> str:
        return self._reduce("ReduceMax", value, axes, axes_are_an_input=self.opset >= 18)

    def moments(self, value: str, axes: list[int]) -> tuple[str, str]:
        """The mean and the variance, in float32."""
        mean = self.mean(single := self.emit("Cast", value, to=pb.TensorProto.FLOAT), axes)
        return mean, self.mean(self.emit("Mul", centred := self.emit("Sub", single, mean), centred), axes)

    def sum(self, value: str, axes: list[int]) -> str:
        return self._reduce("ReduceSum", value, axes, axes_are_an_input=self.opset >= 13)

    def _reduce(self, operator: str, value: str, axes: list[int], axes_are_an_input: bool) -> str:
        if axes_are_an_input:
            return self.emit(operator, value, self.constant(axes, np.int64))
        return self.emit(operator, value, axes=axes)

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(make_node(operator, inputs, output := self.fresh(), **attributes))
        return output
