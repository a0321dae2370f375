"""Operators that onnx.reference is known to compute wrongly. There it is no witness."""

from __future__ import annotations

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb

_SEQUENCE_LENGTHS = 4


def misreads(model: pb.ModelProto) -> bool:
    return any(_is_misread(node, walk.opset(model)) for node in walk.all_nodes(model))


def _is_misread(node: pb.NodeProto, opset: int) -> bool:
    if walk.operator(node) in ("Softmax", "LogSoftmax", "Hardmax"):
        # Before opset 13 these flatten the tensor at the axis, and it gives them the later meaning.
        return opset < 13 and bool(walk.attribute(node, "axis", 1) != -1)
    ignored = [walk.operand(node, _SEQUENCE_LENGTHS), walk.attribute(node, "activations"), walk.attribute(node, "clip")]
    return walk.operator(node) in ("RNN", "GRU", "LSTM") and any(ignored)
