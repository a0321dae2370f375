"""Where NumPy has no call for an operator, onnx.reference loops in Python."""

from __future__ import annotations

import math

from checkmodel.graph import walk
from checkmodel.tensors.protos import pb

_OF_NUMPY, _OF_PYTHON = 4, 1000
_NEIGHBOURS = 32  # that an interpolation visits
_IN_PYTHON = (
    *("Col2Im", "ConvInteger", "ConvTranspose", "DFT", "GatherND", "LRN", "MaxUnpool", "NegativeLogLikelihoodLoss"),
    *("NonMaxSuppression", "QLinearConv", "STFT", "Scatter", "ScatterElements", "ScatterND"),
    *("SoftmaxCrossEntropyLoss", "TfIdfVectorizer"),
)


def slowness_of(node: pb.NodeProto) -> int:
    """Roughly the nanoseconds for each unit of the node's work."""
    span = walk.facts(node).span
    if span == "interpolation":
        return _OF_PYTHON * _NEIGHBOURS
    if span == "window":
        return _OF_PYTHON * max(1, math.prod(walk.attribute(node, "kernel_shape", ())) // 4)
    if walk.facts(node).has_near_relation:  # it takes the error function of one number at a time
        return _OF_PYTHON // 10
    return _OF_PYTHON if span == "unknown" or node.op_type in _IN_PYTHON else _OF_NUMPY
