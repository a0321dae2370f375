"""What each operator does to numbers: moves them, rounds them, sums many of them, or decides by them."""

from __future__ import annotations

import math
from typing import NamedTuple

from checkmodel.graph import walk
from checkmodel.graph.read.value_types import Types
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb

# Each element of the result is an element of an operand, but for its sign.
MOVES = frozenset((
    *("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Concat", "Split", "Slice", "Expand"),
    *("Tile", "Pad", "Gather", "GatherElements", "GatherND", "Trilu", "DepthToSpace", "SpaceToDepth", "Compress"),
    *("ReverseSequence", "CenterCropPad", "Scatter", "MaxUnpool", "Dropout", "OneHot", "EyeLike", "Where"),
    *("Abs", "Neg", "Relu", "Min", "Max", "Clip", "ReduceMin", "ReduceMax", "MaxPool", "GlobalMaxPool"),
    *("Constant", "ConstantOfShape", "Shape", "Size", "IsNaN", "IsInf", "If", "Loop", "Scan", "SequenceMap"),
    *("SequenceAt", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence", "ConcatFromSequence"),
    *("Optional", "OptionalGetElement", "ai.onnx.ml.ArrayFeatureExtractor", "ai.onnx.ml.Imputer"),
    *("ai.onnx.ml.ZipMap", "ai.onnx.ml.FeatureVectorizer"),
))  # fmt: skip
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
TREES = tuple(f"ai.onnx.ml.TreeEnsemble{kind}" for kind in ("", "Regressor", "Classifier"))
# The result jumps when an operand crosses a threshold, and nothing is computed on the way there.
_CHOICES = frozenset((
    *COMPARISONS, *TREES, *("ArgMax", "ArgMin", "Hardmax", "TopK", "NonZero", "Unique", "Floor", "Ceil", "Round"),
    *("Sign", "ThresholdedRelu", "ai.onnx.ml.Binarizer", "ai.onnx.ml.LabelEncoder", "ai.onnx.ml.OneHotEncoder"),
))  # fmt: skip
# These compute, and then decide by what they computed.
_COMPUTED_CHOICES = ("Mod", "Shrink", "NonMaxSuppression", "ai.onnx.ml.LinearClassifier", "ai.onnx.ml.SVMClassifier")
CORRECTLY_ROUNDED = ("Add", "Sub", "Mul", "Div")
# On small whole numbers, such as a mask's, these make no error at all.
EXACT_ON_WHOLES = ("Add", "Sub", "Mul", "Sum", "ReduceSum", "CumSum", "Cast", "CastLike", "Range", "ai.onnx.ml.Scaler")
# Their usual approximations are accurate beside 1, not beside the result.
_ABSOLUTE_ERROR = frozenset((
    *("Sigmoid", "Tanh", "Erf", "Sin", "Cos", "Softplus", "Elu", "Selu", "Celu", "Gelu", "Mish", "Swish", "LogSoftmax"),
    *("Sinh", "Asinh", "Atanh", "Asin", "Acos", "RNN", "GRU", "LSTM"),
))  # fmt: skip
# A device builds these from several calls, or puts a near relation in their place.
_SEVERAL_CALLS = ("RNN", "GRU", "LSTM", "Pow", "Sum", "Mean", "Einsum", "Reciprocal", "LeakyRelu", "Softplus")
_NEAR_RELATIONS = ("Softplus", "Gelu", "Erf")
_ALL_OPERANDS = ("Sum", "Mean", "Mod", "GridSample", "RoiAlign")
_SETTINGS_AFTER_FIRST = ("Resize", "Upsample", "Pow", "OneHot", "Dropout", "Clip", "Pad")
_ALONG_AXIS = ("Softmax", "LogSoftmax", "LayerNormalization", "RMSNormalization", "LpNormalization")
_INTERPOLATIONS = ("Resize", "Upsample", "GridSample", "RoiAlign", "DeformConv")
_LONG_SUMS = (
    *("CumSum", "Einsum", "InstanceNormalization", "GroupNormalization", "MeanVarianceNormalization", "DFT", "STFT"),
    *("Attention", "Det", "SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"),
)
_UNKNOWN_TERMS = 256


class Terms(NamedTuple):
    """How many terms a node sums for one result, where only the running model knows."""

    axis: int | None = None  # the size of this axis of the first operand; else its elements for each result


def _converts(node: pb.NodeProto) -> bool:
    return walk.operator(node) in ("Cast", "CastLike")


def quantises(node: pb.NodeProto) -> bool:
    name = node.op_type
    return "Quantize" in name or name.startswith(("QLinear", "QGemm", "QAttention"))


def keeps_float_type(node: pb.NodeProto) -> bool:
    """Whether the result has the type of its float operands, as it has for nearly every operator."""
    gives_integers = node.op_type.startswith(("QLinear", "QGemm")) or node.op_type.endswith("QuantizeLinear")
    return not (gives_integers or _converts(node) or node.op_type in ("Shape", "Size", "IsNaN", "IsInf"))


def only_chooses(node: pb.NodeProto, result: dtypes.DType | None) -> bool:
    if _converts(node):
        return result is not None and (not result.inexact or result.bits <= 8)
    return walk.operator(node) in _CHOICES or (node.op_type == "MaxPool" and len(node.output) > 1)


def computes_a_choice(node: pb.NodeProto) -> bool:
    samples_nearest = node.op_type == "GridSample" and walk.attribute(node, "mode") == "nearest"
    return quantises(node) or samples_nearest or walk.operator(node) in _COMPUTED_CHOICES


def rounds(node: pb.NodeProto, operand: dtypes.DType | None, result: dtypes.DType | None) -> bool:
    """Whether two right implementations may give slightly different results."""
    op = walk.operator(node)
    if _converts(node):  # a compiler may leave out a conversion to a narrow type that is converted back
        narrows = operand and result and operand != result and (result.bits == 16 or result.bits < operand.bits)
        return bool(narrows and result and result.inexact)
    if op in ("Resize", "Upsample"):
        return bool(walk.attribute(node, "mode", "nearest") != "nearest")
    if op in ("ScatterElements", "ScatterND"):
        return walk.attribute(node, "reduction") in ("add", "mul")
    return op in TREES or (op not in MOVES and op not in _CHOICES)


def has_absolute_error(node: pb.NodeProto) -> bool:
    return walk.operator(node) in _ABSOLUTE_ERROR or bool(walk.attribute(node, "softcap"))  # which is a Tanh


def takes_several_calls(node: pb.NodeProto) -> bool:
    return walk.operator(node) in _SEVERAL_CALLS


def is_approximated_on_devices(node: pb.NodeProto) -> bool:
    return walk.operator(node) in _NEAR_RELATIONS and walk.attribute(node, "approximate") != "tanh"


def data_slots(node: pb.NodeProto) -> range:
    """The operands through which an error enters the node's arithmetic."""
    op = walk.operator(node)
    if op in (*TREES, *CORRECTLY_ROUNDED, "Range") or _converts(node):
        return range(0)
    if op == "BatchNormalization":  # folded into weights, it is off alike at every pixel, which no mean evens out
        return range(4)
    takes_all = op in _ALL_OPERANDS or (quantises(node) and node.op_type.startswith("Q") and op != "QuantizeLinear")
    return range(len(node.input) if takes_all else min(1, len(node.input)))


def settings_of(node: pb.NodeProto) -> list[str]:
    """Operands that say what the node is to do, such as scales or an exponent."""
    op = walk.operator(node)
    return list(node.input) if op == "Range" else node.input[1:] if op in _SETTINGS_AFTER_FIRST else []


def variance_axes(node: pb.NodeProto, types: Types) -> list[int]:
    """The axes over which the node takes a variance, which ONNX's own formula does as E[x * x] - E[x] * E[x]."""
    op, rank = walk.operator(node), len(types.dims(walk.operand(node, 0)) or ())
    if op == "LayerNormalization" and rank:
        return list(range(walk.attribute(node, "axis", -1) % rank, rank))
    if op == "MeanVarianceNormalization":
        return list(walk.attribute(node, "axes", [0, 2, 3]))
    return list(range(2, rank)) if op in ("InstanceNormalization", "GroupNormalization") else []


def terms_of(node: pb.NodeProto, types: Types) -> int | Terms:
    """The length of the longest sum behind one result."""
    op, first = walk.operator(node), types.dims(walk.operand(node, 0))
    weights = [size if isinstance(size, int) else 8 for size in types.dims(walk.operand(node, 1)) or ()]

    def along(axis: int) -> int | Terms:
        if not first or not -len(first) <= axis < len(first):
            return _UNKNOWN_TERMS
        return size if isinstance(size := first[axis], int) else Terms(axis % len(first))

    if op == "MatMul":
        return along(-1) if first or not weights else weights[max(len(weights) - 2, 0)]
    if op == "Gemm":
        return along(0 if walk.attribute(node, "transA", 0) else 1)
    if op in ("Conv", "ConvTranspose") and weights:
        return weights[op == "Conv"] * math.prod(weights[2:])
    if op in ("RNN", "GRU", "LSTM") and weights:
        return weights[-1] + int(walk.attribute(node, "hidden_size", 0))
    if op in ("AveragePool", "LpPool"):
        return int(math.prod(walk.attribute(node, "kernel_shape", ())))
    if op.startswith(("Reduce", "Global")):
        return Terms()
    if op in _ALONG_AXIS:
        return along(walk.attribute(node, "axis", -1))
    if op in _INTERPOLATIONS:  # the error of a coordinate grows with its size, as that of a sum does with the root
        return 4 * max((size if isinstance(size, int) else 256 for size in (first or [None] * 3)[2:]), default=16) ** 2
    if op == "Range":  # the step may be added again and again, which is off the same way each time
        return _UNKNOWN_TERMS**2
    if op in _LONG_SUMS:
        return max([_UNKNOWN_TERMS, *(size for size in first or () if isinstance(size, int))])
    return _UNKNOWN_TERMS if op != node.op_type and node.op_type != "Scaler" else 0
