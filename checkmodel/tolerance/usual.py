"""What rounding usually does to a value, as one figure for all of it. A diagnosis and a hunt sift by that."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from checkmodel.tensors.magnitudes import typical_size
from checkmodel.tensors.tensor import Value
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.unmeasured import epsilon_of, usual_share
from checkmodel.values.case import PerOutput
from checkmodel.values.ports import OpenOrder

_SURE_EPSILONS, _SURE_EPSILONS_OF_A_FORMAT = 64, 2


class Usual(NamedTuple):
    size: float
    epsilon: float
    share: float  # of the size, and so is the next
    sure_share: float

    @staticmethod
    def of(value: Value, narrow_epsilon: float = 0.0, size: float | None = None) -> Usual:
        """`narrow_epsilon` is that of a format that a side computes in, whatever the value's type says."""
        own, share = epsilon_of(value), usual_share(value, narrow_epsilon)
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


def usual_rules(usual: Mapping[str, Usual], orders: Sequence[OpenOrder]) -> Rules:
    """The user's tolerance is meant for outputs. Inside a graph it would blame the nodes that amplify an error."""
    rtol = PerOutput(None, {name: own.share for name, own in usual.items()})
    atol = PerOutput(None, {name: own.seldom_rounding for name, own in usual.items()})
    return Rules(rtol, atol, orders=tuple(orders))
