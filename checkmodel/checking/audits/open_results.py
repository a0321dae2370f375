"""Nodes whose result ONNX leaves open for the values at hand, so that two right implementations may differ at will."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.graph import walk
from checkmodel.graph.read.computed_types import computes
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Values, tensors_in

_SMALLEST_NORMAL = 2.0**-126


class _Run(NamedTuple):
    node: pb.NodeProto
    operands: list[Tensor]
    results: list[Tensor]


def is_open(node: pb.NodeProto, values: Values) -> bool:
    """A node inside a body has no values of its own here. It is open if any values could make it so."""
    if "." in walk.operator(node):  # other domains are specified by what one runtime does
        return True
    run = _Run(node, _tensors(node.input, values), _tensors(node.output, values))
    rule = _BY_OPERATOR.get(node.op_type)
    if not run.results or any(name not in values for name in node.input if name):
        return rule is not None
    if rule and rule(run):
        return True
    facts = walk.facts(node)
    if facts.action in ("moves", "fills", "measures", "tests"):
        return False
    is_empty = facts.needs_elements and any(not own.size for own in run.operands[:1])
    return is_empty or any(map(_has_special_values, run.operands + run.results)) or _is_open_on_integers(run)


def _tensors(names: Sequence[str], values: Values) -> list[Tensor]:
    return list(tensors_in([values.get(name) for name in names]))


def _sizes(tensor: Tensor) -> Array:
    return np.abs(tensor.numbers() * np.float64(1))


def _has_special_values(tensor: Tensor) -> bool:
    """NaN, an infinity, or a subnormal number, which may be flushed."""
    if not tensor.dtype.inexact:
        return False
    sizes = _sizes(tensor)
    return bool((~np.isfinite(sizes) | ((sizes > 0) & (sizes < _SMALLEST_NORMAL))).any())


def _is_open_on_integers(run: _Run) -> bool:
    """How a quotient, a mean or a root is rounded, and what an overflow gives."""
    facts, result = walk.facts(run.node), run.results[0]
    if result.dtype.kind != "int" or not computes(run.node) or facts.takes_any_integer:
        return False
    if any(operand.role == "divisor" for operand in facts.operands):
        return any((own.numbers() < 0).any() for own in run.operands) or not run.operands[-1].numbers().all()
    if not (facts.is_exact_on_wholes or run.node.op_type == "MatMul"):
        return True
    terms = run.operands[0].size if facts.span else 1
    bound = terms * math.prod(1 + float(_sizes(own).max(initial=0)) for own in run.operands)
    low, high = result.dtype.integer_range()
    return bound > high or (not low and run.node.op_type == "Sub")


def _cast(run: _Run) -> bool:
    source, target = run.operands[0], run.results[0].dtype
    if "string" in (source.dtype.kind, target.kind):
        return True
    if not (source.dtype.inexact and target.kind == "int"):
        return False
    low, high = target.integer_range()
    return target.bits < 8 or not ((source.numbers() >= low) & (source.numbers() < high)).all()


def _resize(run: _Run) -> bool:
    """A coordinate that lies on a border between elements falls to either side of it, unless it is exact."""
    mapping = walk.attribute(run.node, "coordinate_transformation_mode", "")
    if mapping == "tf_crop_and_resize":
        return True
    if walk.attribute(run.node, "mode", "nearest") != "nearest":
        return False
    ratios = [
        after / max(before, 1) for before, after in zip(run.operands[0].shape, run.results[0].shape, strict=False)
    ]
    ratios += [
        float(scale) for own in run.operands[1:] if own.dtype.inexact for scale in own.numbers().ravel() if scale
    ]
    return mapping == "align_corners" or any(math.frexp(ratio)[0] != 0.5 for ratio in ratios)


def _pads_by_less_than_nothing(run: _Run) -> bool:
    """The formula for SAME gives that where a stride is longer than the kernel."""
    kernel = walk.attribute(run.node, "kernel_shape") or [size for own in run.operands[1:2] for size in own.shape[2:]]
    is_sparse = any(
        stride > size for stride, size in zip(walk.attribute(run.node, "strides", ()), kernel, strict=False)
    )
    return is_sparse and walk.attribute(run.node, "auto_pad", "").startswith("SAME")


def _writes_a_place_twice(run: _Run) -> bool:
    """It may, if an index repeats or counts from the end."""
    if walk.attribute(run.node, "reduction", "none") != "none":
        return False
    places = run.operands[1].numbers()
    if run.node.op_type == "ScatterND":
        rows = places.reshape(-1, max(places.shape[-1], 1))
        return bool(len(np.unique(rows, axis=0)) < len(rows) or (places < 0).any())
    axis = walk.attribute(run.node, "axis", 0)
    return bool((np.diff(np.sort(places, axis), axis=axis) == 0).any() or (places < 0).any())


def _grid_sample(run: _Run) -> bool:
    """The nearest of two elements may be either, and the padding may apply to a coordinate or to each neighbour."""
    mode = walk.attribute(run.node, "mode", "linear")
    return bool(mode == "nearest" or ("cubic" in mode and walk.attribute(run.node, "padding_mode", "zeros") != "zeros"))


def _has_a_negative_class(run: _Run) -> bool:
    labels = run.operands[1].numbers()
    return bool(((labels < 0) & (labels != walk.attribute(run.node, "ignore_index", 0))).any())


def _has_ties(tensor: Tensor) -> bool:
    return len(np.unique(tensor.numbers())) < tensor.size


_RULES: dict[str, Callable[[_Run], bool]] = {
    "Cast CastLike": _cast,
    "Resize Upsample": _resize,
    "Conv ConvTranspose MaxPool AveragePool LpPool": _pads_by_less_than_nothing,
    "Scatter ScatterElements ScatterND": _writes_a_place_twice,
    "NonMaxSuppression MaxUnpool": lambda run: _has_ties(run.operands[1]),
    "GridSample": _grid_sample,
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss": _has_a_negative_class,
    "TopK": lambda run: not walk.attribute(run.node, "sorted", 1),
    "Dropout": lambda run: len(run.results) > 1,  # the mask, outside training
    "OneHot": lambda run: any((own.numbers() % 1).any() for own in run.operands[:2]),
}
_BY_OPERATOR = {name: rule for names, rule in _RULES.items() for name in names.split()}
