"""With two models: whether the suspect's nodes have the trusted ones' weights, only scaled or reordered."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from checkmodel.diagnose.reduce.changed_nodes import Part
from checkmodel.graph import walk
from checkmodel.tensors.dtypes import Array

_CLOSE = 1e-4
_LEAST_SIZE = 3  # of an axis, along which factors could not agree by chance


class Move(NamedTuple):
    factor: float | None  # None if the channels are reordered, or each has a factor of its own

    def may_undo(self, other: Move) -> bool:
        if self.factor is None or other.factor is None:
            return self.factor == other.factor
        return math.isclose(self.factor * other.factor, 1, rel_tol=_CLOSE)


def move_between(ours: Part, theirs: Part) -> Move | None:
    """Of the nodes in which they differ. A product with a constant that one of them lacks is a move too."""
    before, after = _weights(ours), _weights(theirs)
    if not (ours[1] and theirs[1]):
        nodes, weights = [*ours[1], *theirs[1]], after if before is None else before
        if weights is None or len(nodes) != 1 or nodes[0].op_type not in ("Mul", "Div"):
            return None
        before, after = (np.ones_like(weights) if own is None else own for own in (before, after))
    if before is None or after is None or before.shape != after.shape or np.array_equal(before, after):
        return None
    with np.errstate(all="ignore"):
        factors = after / before  # NaN where both are zero
    known = factors[~np.isnan(factors)]
    if known.size and np.isfinite(known).all() and np.allclose(known, known[0], rtol=_CLOSE, atol=0):
        return Move(float(known[0]))
    is_reordered = np.array_equal(np.sort(before, axis=None), np.sort(after, axis=None))
    is_transposed = np.array_equal(before.T, after)  # a usual fault, which no later node undoes
    return Move(None) if (is_reordered and not is_transposed) or _is_by_channel(factors) else None


def _weights(part: Part) -> Array | None:
    """The largest constant of floats that the nodes read, or for a divisor its reciprocal."""
    model, nodes = part
    constants, found = walk.constant_tensors(model.proto.graph), []
    for node in nodes:
        for slot, name in enumerate(node.input):
            if name in constants and (tensor := model.read(constants[name])).dtype.kind == "float":
                with np.errstate(all="ignore"):
                    found.append(tensor.numbers() ** (-1 if (node.op_type, slot) == ("Div", 1) else 1))
    return max(found, key=np.size, default=None)


def _is_by_channel(factors: Array) -> bool:
    """Whether each is a factor for its row times one for its column. Any two vectors are, so those do not count."""
    if factors.ndim < 2 or min(factors.shape[:2]) < _LEAST_SIZE:
        return False
    table = factors.reshape(*factors.shape[:2], -1)
    row, column, depth = np.unravel_index(np.argmax(np.isfinite(table)), table.shape)
    with np.errstate(all="ignore"):
        misfit = table * table[row, column, depth] / np.outer(table[:, column, depth], table[row, :, depth])[..., None]
    known = misfit[~np.isnan(misfit)]
    return known.size > sum(table.shape) and bool(np.allclose(known, 1, rtol=_CLOSE))
