"""How far rounding may move the elements of one output, on one input set."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.values.terms import ToleranceSource

ANY_FINITE, ANYTHING = 1, 2


class WholeLimits(NamedTuple):
    """Of the errors together, each taken as a share of its element's `local` tolerance."""

    rms: float
    bias: float


class Lengths(NamedTuple):
    """Of an output whose length rounding can change."""

    slack: int  # in elements
    atol: float  # of the values that both sides have
    is_restless: bool  # it changes so readily that one element may have come and another gone


class Allowance(NamedTuple):
    """An element may be off by `atol`, and the two shares on top. The arrays run through the output's tensors."""

    atol: float = 0.0
    relative: float = 0.0  # a share of the element's own size
    nearby: float = 0.0  # a share of the size that is usual among its like
    source: ToleranceSource = "measured"
    local: Array | None = None  # in the place of `atol`
    loose: Array | None = None  # how far a tipped decision may move each, instead
    may_break: Array | None = None  # marks those that may be finite on one side only
    whole: WholeLimits | None = None
    strays: int = 0  # of very many decisions, so many may tip that no run showed
    lengths: Lengths | None = None
    unsettled: Array | None = None  # where ONNX leaves the result open: ANY_FINITE or ANYTHING, and elsewhere 0

    def times(self, factor: float) -> Allowance:
        local, loose = (None if own is None else factor * own for own in (self.local, self.loose))
        return self._replace(atol=factor * self.atol, local=local, loose=loose)

    def at_least(self, atol: float) -> Allowance:
        return self._replace(
            atol=max(self.atol, atol), local=None if self.local is None else np.maximum(self.local, atol)
        )

    def excusing(self, elements: Array) -> Allowance:
        """The marked elements may then be anything."""
        if not elements.any():
            return self
        return self._replace(loose=np.where(elements, np.inf, 0.0 if self.loose is None else self.loose))
