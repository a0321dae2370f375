"""Nodes that work out how much noise a node gets, where that depends on the values or the sizes of each run."""

from __future__ import annotations

import numpy as np

from checkmodel.graph import arithmetic, walk
from checkmodel.graph.arithmetic import UNKNOWN_TERMS, Terms
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.new_nodes import Builder
from checkmodel.tensors import dtypes
from checkmodel.tensors.dtypes import DType
from checkmodel.tensors.protos import pb

ONE_ROUNDING, PER_ROOT_TERM = 0.3, 0.1  # standard deviations, in epsilons
_OF_LOST_TERMS = 1 / 6  # one standard deviation, as a share of all that a sum can lose
_HARMLESS_GAIN = 100.0
_SINGLE = dtypes.FLOAT32.code


class Gains:
    """Each method returns the name of a value, or nothing where it does not apply to the node."""

    def __init__(self, build: Builder, types: Types) -> None:
        self._build, self._types = build, types

    def formed_beside(self, node: pb.NodeProto) -> str:
        """A LogSoftmax may add its largest score first, and a dequantisation may scale its zero point apart."""
        emit, facts = self._build.emit, walk.facts(node)
        is_dequantising = facts.is_quantised and facts.is_conversion and not facts.gives_integers
        if is_dequantising and walk.operand(node, 2) and self._types.dims(node.input[1]) == ():
            return emit("Mul", *(emit("Cast", name, to=_SINGLE) for name in node.input[1:3]))
        if walk.operator(node) in ("Resize", "Upsample") and arithmetic.rounds(node, None, None):
            return self._neighbours(node)
        return node.input[0] if walk.operator(node) == "LogSoftmax" else ""

    def _neighbours(self, node: pb.NodeProto) -> str:
        """A coordinate that is a little off lets in neighbours whose weight should be 0."""
        emit, axes = self._build.emit, len(self._types.dims(node.output[0]) or ()) - 2
        if not 1 <= axes <= 3:
            return ""
        sizes = emit("Abs", emit("Cast", node.input[0], to=_SINGLE))
        return self._build.twin(node, {0: emit("MaxPool", sizes, kernel_shape=[5] * axes, pads=[2] * 2 * axes)})

    def cancellation(self, node: pb.NodeProto) -> str:
        """By how much a variance that is a difference of two means magnifies their error."""
        if not (axes := arithmetic.variance_axes(node, self._types)):
            return ""
        build, emit = self._build, self._build.emit
        mean, variance = build.moments(node.input[0], axes)
        padded = emit("Add", variance, build.constant(max(walk.attribute(node, "epsilon", 1e-5), 1e-30)))
        gain = emit("Add", emit("Div", emit("Mul", mean, mean), emit("Add", padded, padded)), build.constant(1.0))
        if walk.facts(node).variance == "in one pass":
            return gain
        # Centring first loses only what the mean itself is off by. One pass will do while it loses little more.
        return emit("Min", gain, emit("Add", emit("Sqrt", gain), build.constant(_HARMLESS_GAIN)))

    def lost_terms(self, node: pb.NodeProto, dtype: DType | None, size: float | str) -> str:
        """By how much a Softmax errs more because its sum drops, all one way, the terms below half an epsilon."""
        build, emit, constant = self._build, self._build.emit, self._build.constant
        if walk.operator(node) != "Softmax" or not dtype:
            return ""
        axes = arithmetic.softmax_axes(node, self._types)
        shares = emit("Softmax", emit("Cast", node.input[0], to=_SINGLE), axis=axes[0])
        is_lost = emit("Cast", emit("Less", shares, constant(dtype.epsilon / 2)), to=_SINGLE)
        lost = emit("Mul", build.sum(emit("Mul", shares, is_lost), axes), constant(_OF_LOST_TERMS / dtype.epsilon))
        return emit("Add", emit("Div", lost, size if isinstance(size, str) else constant(size)), constant(1.0))

    def size_for(self, node: pb.NodeProto, terms: Terms) -> str:
        """The size of the noise, computed from the shapes of each run."""
        emit, constant = self._build.emit, self._build.constant
        operand = node.input[terms.slot]
        if terms.power:
            lengths = emit("Cast", emit("Shape", operand), to=_SINGLE)
            number = emit("ReduceMax", emit("Concat", lengths, constant([UNKNOWN_TERMS]), axis=0), keepdims=0)
            number = emit("Mul", number, emit("Mul", number, constant(4.0))) if terms.power > 1 else number
        elif terms.axes is not None:
            lengths = emit("Gather", emit("Shape", operand), constant(list(terms.axes), np.int64))
            number = emit("ReduceProd", emit("Cast", lengths, to=_SINGLE), keepdims=0)
        else:
            number = emit("Cast", emit("Size", operand), to=_SINGLE)
        if terms.per_result:
            results = emit("Cast", emit("Size", self._build.twin(node, {})), to=_SINGLE)
            number = emit("Div", number, emit("Max", results, constant(1.0)))
        return emit("Sqrt", emit("Add", emit("Mul", number, constant(PER_ROOT_TERM**2)), constant(ONE_ROUNDING**2)))
