"""What is done to outputs before their elements are compared: open orders, and softmax."""

from __future__ import annotations

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Values
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import OpenOrder


def align(reference: Values, test: Values, order: OpenOrder) -> Values:
    """The test outputs of one group, permuted together into the reference's order."""
    pairs = {}
    for name in order.names:
        left, right = reference.get(name), test.get(name)
        if not isinstance(left, Tensor) or not isinstance(right, Tensor) or repr(left) != repr(right):
            return {}  # the comparison reports that
        pairs[name] = (left, right)
    shapes = {left.shape for left, _ in pairs.values()}
    if len(shapes) > 1:
        raise UsageError(f"--unordered {','.join(order.names)}: outputs that move together need one shape")
    if not -len(shape := shapes.pop()) <= order.axis < len(shape) or 0 in shape:
        return {}
    # Exact keys lead: a rounding error cannot change their order.
    names = sorted(pairs, key=lambda name: pairs[name][0].dtype.inexact)
    ranks = [np.lexsort([_key(pairs[name][side]) for name in reversed(names)], axis=order.axis) for side in (0, 1)]
    aligned: Values = {}
    for name, (_, right) in pairs.items():
        moved = np.empty_like(stored := right.stored())
        np.put_along_axis(moved, ranks[0], np.take_along_axis(stored, ranks[1], order.axis), order.axis)
        aligned[name] = Tensor(right.dtype, right.shape, moved)
    return aligned


def _key(tensor: Tensor) -> Array:
    return tensor.numbers().astype(str) if tensor.dtype.kind == "string" else tensor.numbers()


def has_axis(tensor: Tensor, axis: int) -> bool:
    return tensor.dtype.kind == "float" and -len(tensor.shape) <= axis < len(tensor.shape)


def softmax(tensor: Tensor, axis: int) -> Tensor:
    scores = tensor.numbers().astype(np.float64)
    with np.errstate(all="ignore"):
        top = scores.max(axis, keepdims=True, initial=-np.inf)
        powers = np.exp(scores - top)
        # One NaN or infinity would turn its whole row into NaN and hide the rest, so such a row stays as it is.
        return Tensor.from_numpy(np.where(np.isfinite(top), powers / powers.sum(axis, keepdims=True), scores))
