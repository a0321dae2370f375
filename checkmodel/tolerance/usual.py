"""What rounding usually does to a value, where that has not been measured. A check, a diagnosis and a hunt all ask."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from checkmodel.tensors.magnitudes import typical_size
from checkmodel.tensors.tensor import Value, tensors_in
from checkmodel.tolerance.rules import Rules
from checkmodel.values.case import PerOutput
from checkmodel.values.ports import OpenOrder

_LEAST_SHARE = 1e-4  # long sums in float32 get near it
_EPSILONS_OF_A_TYPE, _EPSILONS_OF_A_FORMAT = 8, 16  # a narrow format also rounds what the model takes for exact
_SURE_EPSILONS, _SURE_EPSILONS_OF_A_FORMAT = 64, 2


class Usual(NamedTuple):
    size: float
    epsilon: float
    share: float  # of the size, and so is the next
    sure_share: float

    @staticmethod
    def of(value: Value, narrow_epsilon: float = 0.0, size: float | None = None) -> Usual:
        """`narrow_epsilon` is that of a format that a side computes in, whatever the value's type says."""
        own = epsilon_of(value)
        share = max(_LEAST_SHARE, _EPSILONS_OF_A_TYPE * own, _EPSILONS_OF_A_FORMAT * narrow_epsilon)
        sure_share = max(min(_SURE_EPSILONS * own, share), _SURE_EPSILONS_OF_A_FORMAT * narrow_epsilon)
        return Usual(typical_size(value) if size is None else size, max(own, narrow_epsilon), share, sure_share)

    @property
    def surely_rounding(self) -> float:
        """An error up to this is not worth measuring."""
        return self.sure_share * self.size

    @property
    def seldom_rounding(self) -> float:
        """An error beyond this is worth following up."""
        return self.share * self.size

    @property
    def surely_a_fault(self) -> float:
        """Beyond this, half of the digits are wrong."""
        return max(math.sqrt(self.epsilon) * self.size, self.surely_rounding)


def epsilon_of(value: Value) -> float:
    return max((tensor.dtype.epsilon for tensor in tensors_in(value) if tensor.dtype.inexact), default=0.0)


def usual_rules(usual: Mapping[str, Usual], orders: Sequence[OpenOrder]) -> Rules:
    """The user's tolerance is meant for outputs. Inside a graph it would blame the nodes that amplify an error."""
    rtol = PerOutput(None, {name: own.share for name, own in usual.items()})
    atol = PerOutput(None, {name: own.seldom_rounding for name, own in usual.items()})
    return Rules(rtol, atol, orders=tuple(orders))
