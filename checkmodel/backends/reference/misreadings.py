"""Operators that onnx.reference is known to compute wrongly. There it is no witness."""

from __future__ import annotations

from collections.abc import Callable

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb

_SEQUENCE_LENGTHS = 4

Rule = Callable[[pb.NodeProto, int], object]  # of a node and its opset


def _flattens(node: pb.NodeProto, opset: int) -> object:
    """Before opset 13 these flatten the tensor at the axis, and it gives them the later meaning."""
    return opset < 13 and walk.softmax_axis(node, opset) != -1


def _recurrence(node: pb.NodeProto, opset: int) -> object:
    ignored = (walk.attribute(node, name) for name in ("activations", "clip", "input_forget"))
    return walk.operand(node, _SEQUENCE_LENGTHS) or any(ignored)


def _summing_pool(node: pb.NodeProto, opset: int) -> object:
    """It spreads the overhang of the last window over both ends."""
    return walk.attribute(node, "ceil_mode")


def _max_pool(node: pb.NodeProto, opset: int) -> object:
    """Its indices count within one channel, and with strides it pads SAME_LOWER at the wrong end."""
    has_steps = any(step != 1 for name in ("strides", "dilations") for step in walk.attribute(node, name, ()))
    return any(node.output[1:]) or (has_steps and walk.attribute(node, "auto_pad") == "SAME_LOWER")


def _loop(node: pb.NodeProto, opset: int) -> object:
    """Without a condition it makes no round, and it stacks the rounds' results rightly only if they are vectors."""
    return not walk.operand(node, 1) or len(node.output) > len(node.input) - 2


_RULES: dict[str, Rule] = {
    "Softmax LogSoftmax Hardmax": _flattens,
    "RNN GRU LSTM": _recurrence,
    "AveragePool LpPool": _summing_pool,
    "MaxPool": _max_pool,
    # It mixes in the batch's own statistics, as in training.
    "BatchNormalization": lambda node, opset: opset < 14,
    # It does not work out the padding from the shape that is asked for, and gives each group the first one's bias.
    "ConvTranspose": lambda node, opset: walk.attribute(node, "output_shape") or walk.attribute(node, "group", 1) > 1,
    # It takes opset 16's default for the coordinates, and runtimes take the maximum before they interpolate.
    "RoiAlign": lambda node, opset: opset < 16 or walk.attribute(node, "mode") == "max",
    "Loop": _loop,
    "Scan": lambda node, opset: opset < 9,
    # It caps the products before it hands them out.
    "Attention": lambda node, opset: walk.attribute(node, "softcap") and any(node.output[3:]),
    # It adds an epsilon that the operator does not have.
    "MeanVarianceNormalization": lambda node, opset: True,
    # A position at the end wraps round to the front.
    "SequenceInsert": lambda node, opset: walk.operand(node, 2),
    # It drops empty strings and accents, and looks for stop words inside a string.
    "StringNormalizer": lambda node, opset: True,
}
_BY_OPERATOR = {name: rule for names, rule in _RULES.items() for name in names.split()}


def misread_nodes(model: pb.ModelProto) -> list[pb.NodeProto]:
    opset = walk.opset(model)
    return [
        node for node in walk.all_nodes(model) if (rule := _BY_OPERATOR.get(walk.operator(node))) and rule(node, opset)
    ]
