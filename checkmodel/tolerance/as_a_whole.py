"""The test of an output's errors together. Errors that are all nearly as large as they may be are no rounding."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tolerance.allowances import WholeLimits


@dataclass
class ErrorSums:
    """Of errors with their signs, each as a share of its element's local tolerance."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, errors: Array, local: Array, left_out: Array | None = None) -> None:
        counts = np.isfinite(errors) & (local > 0)
        if left_out is not None:
            counts &= ~left_out
        shares = errors[counts] / local[counts].astype(np.float64)
        self.count += shares.size
        self.total += float(shares.sum())
        self.squares += float(np.square(shares).sum())

    @property
    def rms(self) -> float:
        return math.sqrt(self.squares / max(self.count, 1))

    @property
    def bias(self) -> float:
        return abs(self.total) / max(self.count, 1)

    def share_of(self, limits: WholeLimits) -> float:
        pairs = ((self.bias, limits.bias), (self.rms, limits.rms))
        return max(error / limit if limit else math.inf if error else 0.0 for error, limit in pairs)

    def complaint(self, limits: WholeLimits) -> str | None:
        start = "no element is beyond its tolerance, but"
        if self.bias > limits.bias:
            side, times = "high" if self.total > 0 else "low", self.bias / limits.bias
            return f"{start} the test's are too {side} on average, by {times:.3g} times what rounding explains"
        if self.rms > limits.rms:
            return f"{start} the root mean square error is {self.rms / limits.rms:.3g} times what rounding explains"
        return None
