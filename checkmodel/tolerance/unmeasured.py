"""The allowances that take no noisy run: one that is surely rounding, and one for when nothing can be measured."""

from __future__ import annotations

import math

from checkmodel.tensors.magnitudes import typical_size
from checkmodel.tensors.tensor import Value, tensors_in
from checkmodel.tolerance.allowances import Allowance

_OWN_EPSILONS, _EPSILONS_PER_ROOT_NODE, _MOST_EPSILONS = 8, 8, 96
_LEAST_SHARE = 1e-4  # long sums in float32 get near it
_EPSILONS_OF_A_TYPE, _EPSILONS_OF_A_FORMAT = 8, 16  # a narrow format also rounds what the model takes for exact
_EPSILONS_OF_THE_LARGEST = 4
_LEAST_NORMAL = {"float16": 2.0**-24, "float64": 2.0**-1022, "complex128": 2.0**-1022}
# The rtol and atol of torch.testing.assert_close.
_WITHOUT_A_MODEL = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}


def epsilon_of(value: Value) -> float:
    return max((tensor.dtype.epsilon for tensor in tensors_in(value) if tensor.dtype.inexact), default=0.0)


def _type_name(value: Value) -> str:
    return next((tensor.dtype.name for tensor in tensors_in(value) if tensor.dtype.inexact), "")


def smallest_of(type_name: str) -> float:
    """Below it, some builds flush a value to zero. float16 is computed in float32, and keeps its last steps."""
    return _LEAST_NORMAL.get(type_name, 2.0**-126)


def surely_rounding(value: Value, rounding_nodes: int) -> Allowance:
    """It is a part of every measured allowance, so an output that stays within it needs no measuring."""
    epsilon = epsilon_of(value)
    if not (rounding_nodes and 0 < epsilon < 0.01):
        return Allowance()
    smallest = smallest_of(_type_name(value))
    if epsilon > 1e-5:
        return Allowance(smallest, epsilon, epsilon / 2)
    nearby = min(_EPSILONS_PER_ROOT_NODE * math.sqrt(rounding_nodes), _MOST_EPSILONS)
    return Allowance(smallest, _OWN_EPSILONS * epsilon, nearby * epsilon)


def in_a_decoder(allowance: Allowance, value: Value) -> Allowance:
    """Its logits and its new keys and values are sums over one hidden state, so the small err as the large do."""
    if not allowance.nearby or epsilon_of(value) > 1e-5:
        return allowance
    return allowance._replace(nearby=0.0).at_least(allowance.nearby * typical_size(value))


def usual_share(value: Value, narrow_epsilon: float) -> float:
    """Of a value's size, that rounding seldom exceeds."""
    return max(_LEAST_SHARE, _EPSILONS_OF_A_TYPE * epsilon_of(value), _EPSILONS_OF_A_FORMAT * narrow_epsilon)


def by_type(value: Value, narrow_epsilon: float | None) -> Allowance:
    """Without a model, which None stands for, nothing says that many steps lie behind the value."""
    if narrow_epsilon is None:
        rtol, atol = _WITHOUT_A_MODEL.get(_type_name(value), (0.0, 0.0))
        return Allowance(atol, rtol, source="default")
    if not 0 < (epsilon := epsilon_of(value)) < 0.01:
        return Allowance(source="unmeasured")
    # A function such as Sigmoid may be accurate only beside 1, and its result may then have been scaled.
    atol = max(
        _EPSILONS_OF_THE_LARGEST * max(epsilon, narrow_epsilon) * typical_size(value), 2 * min(epsilon, 2.0**-23)
    )
    share = usual_share(value, narrow_epsilon)
    return Allowance(atol, share, share, "unmeasured")
