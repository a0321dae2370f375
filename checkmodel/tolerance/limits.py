"""The limit of each element's error: what the user gave, and what rounding adds to that."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import NearbySizes
from checkmodel.tensors.tensor import Tensor
from checkmodel.tolerance.allowances import Allowance
from checkmodel.values.terms import Rule

Broken = Literal["NaN", "not finite"]
_NO_ROUNDING = Allowance()
_BY_OPENNESS = np.array([0, np.finfo(np.float64).max, np.inf])  # settled, any finite value, and anything


class Tolerance(NamedTuple):
    """Of one output on one input set. A half that the user did not give is 0."""

    rtol: float
    atol: float
    int_atol: int = 0
    rule: Rule = "given"
    allowance: Allowance = _NO_ROUNDING
    cap: tuple[float, float] | None = None  # an rtol and an atol, beyond which rounding adds nothing
    excused_if: Broken | None = None  # where the reference is so, any value will do


class ChunkLimits(NamedTuple):
    allowed: Array
    sure: Array  # the part of that which a test of the error as a whole does not judge
    local: Array | None  # the rest


class Limits:
    """A tolerance, laid over one tensor of the reference. `offset` is where that starts in its output."""

    def __init__(self, tolerance: Tolerance, reference: Tensor, offset: int = 0) -> None:
        self.tolerance, self._offset = tolerance, offset
        self._nearby = NearbySizes(reference) if tolerance.allowance.nearby and reference.dtype.inexact else None

    def _part(self, values: Array | None, start: int, size: int) -> Array | None:
        return None if values is None else values[self._offset + start : self._offset + start + size]

    def of(self, start: int, magnitude: Array, out: Array | None = None) -> ChunkLimits:
        """For the floats from `start` on, which have these finite magnitudes."""
        rtol, atol, _, rule, allowance, cap, _ = self.tolerance
        if allowance.local is None and not (self._nearby or cap or rule == "given-or-rounding"):
            sure = np.multiply(magnitude, rtol + allowance.relative, out=out)
            return ChunkLimits(np.add(sure, atol + allowance.atol, out=sure), sure, None)
        given, shares = rtol * magnitude + atol, allowance.relative * magnitude
        if self._nearby:
            shares += allowance.nearby * self._nearby.of(magnitude)
        local = self._part(allowance.local, start, len(magnitude))
        rounding = shares + (allowance.atol if local is None else local)
        if cap:
            rounding = np.minimum(rounding, cap[0] * magnitude + cap[1])
        allowed = np.maximum(given, rounding) if rule == "given-or-rounding" else given + rounding
        return ChunkLimits(allowed, given + shares, local)

    def loose(self, start: int, size: int, magnitude: Array | None = None) -> Array | None:
        """How far a tipped decision, or a result that is left open, may move each. Floats give their magnitudes."""
        rtol, atol, _, _, allowance, cap, _ = self.tolerance
        loose = self._part(allowance.loose, start, size)
        if (unsettled := self._part(allowance.unsettled, start, size)) is not None:
            loose = np.maximum(_BY_OPENNESS[unsettled], 0 if loose is None else loose)
        if loose is None or magnitude is None or cap is None:
            return loose
        return np.asarray(np.minimum(loose, (rtol + cap[0]) * magnitude + atol + cap[1]))

    def may_break(self, start: int, size: int) -> Array | None:
        return None if self.tolerance.cap else self._part(self.tolerance.allowance.may_break, start, size)

    def most_rounding(self, largest: float) -> float:
        """The most that rounding is allowed, where no element is larger than this."""
        allowance, cap = self.tolerance.allowance, self.tolerance.cap
        nearby = allowance.nearby * min(self._nearby.usual, largest) if self._nearby else 0.0
        most = allowance.atol + allowance.relative * largest + nearby
        return min(most, cap[0] * largest + cap[1] if cap else math.inf)
