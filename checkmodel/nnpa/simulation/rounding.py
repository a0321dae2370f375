"""Writing a graph in which every placed step reads and makes DLFloat16 values, with standard operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.rewrite.new_nodes import Builder, make_node
from checkmodel.graph.writing import WeightFile
from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.simulation.steps import Context, Step
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor

_SINGLE, _DOUBLE, _HALF = dtypes.FLOAT32.code, dtypes.FLOAT64.code, dtypes.FLOAT16.code
_TIE_BREAKER = 2.0**-40  # added as a share: an optimiser takes a factor of 1 + 2^-40 for 1, and drops it
_SPLITTER = 2.0**43 + 1  # a Veltkamp split that keeps 10 of a float64's 53 bits


class Rounder:
    def __init__(
        self, graph: pb.GraphProto, build: Builder, context: Context, weights: WeightFile, saturate: bool
    ) -> None:
        self._graph, self._context, self._weights, self._saturate = graph, context, weights, saturate
        self._build = build
        self._rounded: dict[str, str] = {}

    def write(self, steps: Sequence[Step]) -> None:
        self._build.nodes = []
        for step in steps:
            if step.placed:
                self._placed(step)
                continue
            for name in self._context.derived.intersection(step.inputs):
                element_type = dtypes.of_code(self._context.types.element_type(name))
                self._store(name, element_type.encode(self._context.weights[name]()), element_type)
            self._build.nodes += step.nodes
        walk.replace_items(self._graph.node, self._build.nodes)

    def _store(self, name: str, values: dtypes.Array, dtype: dtypes.DType) -> str:
        self._graph.initializer.append(self._weights.add(name, Tensor(dtype, values.shape, values)))
        return name

    def _round(self, value: str, saturate: bool) -> str:
        emit, number = self._build.emit, self._build.constant
        if saturate and self._context.opset >= 11:
            value = emit("Clip", value, number(-dlfloat16.LARGEST), number(dlfloat16.LARGEST))
        elif saturate:
            value = emit("Clip", value, min=-dlfloat16.LARGEST, max=dlfloat16.LARGEST)
        size = emit("Abs", value)
        keep = emit("Cast", emit("Greater", size, number(dlfloat16.UNDERFLOW)), to=_SINGLE)
        if not saturate:
            # 0 / 0 makes the NaN that an overflow reads back as.
            fits = emit("Cast", emit("Less", size, number(dlfloat16.OVERFLOW)), to=_SINGLE)
            keep = emit("Div", emit("Mul", keep, fits), fits)
        wide = emit("Cast", emit("Mul", value, keep), to=_DOUBLE)
        wide = emit("Add", wide, emit("Mul", wide, number(_TIE_BREAKER, np.float64)))
        split = emit("Mul", wide, number(_SPLITTER, np.float64))
        return emit("Cast", emit("Sub", split, emit("Sub", split, wide)), to=_SINGLE)

    def _operand(self, name: str) -> str:
        context = self._context
        element_type = context.types.element_type(name)
        if element_type not in (_SINGLE, _HALF):
            return name
        if name not in self._rounded and name in context.weights:
            values = dlfloat16.round_constant(context.weights[name]())
            self._rounded[name] = self._store(context.fresh(name), values, dtypes.FLOAT32)
        elif name not in self._rounded:
            single = name if element_type == _SINGLE else self._build.emit("Cast", name, to=_SINGLE)
            self._rounded[name] = self._round(single, self._saturate or context.is_constant(name))
        return self._rounded[name]

    def _placed(self, step: Step) -> None:
        outputs = step.outputs
        if step.operator == "Gelu":
            x = next(name for name in step.inputs if not self._context.is_constant(name))
            renamed = {outputs[0]: self._tanh_gelu(self._operand(x))}
        else:
            renamed = {name: self._operand(name) for name in step.inputs}
            for node in step.nodes:
                renamed.update((name, self._context.fresh(name)) for name in node.output if name)
                node.input[:] = [renamed.get(name, name) for name in node.input]
                node.output[:] = [renamed.get(name, name) for name in node.output]
            self._build.nodes += step.nodes
        for name in outputs:
            # Saturation covers conversions, not an overflow inside an operation.
            self._rounded[name] = self._round(renamed[name], saturate=False)
            element_type = self._context.types.element_type(name) or _SINGLE
            self._build.nodes.append(make_node("Cast", [self._rounded[name]], name, to=element_type))

    def _tanh_gelu(self, x: str) -> str:
        """zDNN has only this form."""
        emit, number = self._build.emit, self._build.constant
        cubic = emit("Mul", emit("Mul", emit("Mul", x, x), x), number(0.044715))
        curve = emit("Tanh", emit("Mul", emit("Add", x, cubic), number(math.sqrt(2 / math.pi))))
        return emit("Mul", emit("Mul", x, number(0.5)), emit("Add", curve, number(1.0)))
