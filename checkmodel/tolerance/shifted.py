"""Outputs whose length rounding can change. One element more moves all after it, so places say nothing."""

from __future__ import annotations

import numpy as np

from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Value, element_count, tensors_in
from checkmodel.tolerance.allowances import Lengths


def _sorted(value: Value) -> Array:
    numeric = (tensor for tensor in tensors_in(value) if tensor.dtype.kind in ("float", "int", "bool"))
    return np.sort(np.concatenate([np.zeros(0), *(tensor.numbers().reshape(-1) for tensor in numeric)]))


def may_be_shifted(reference: Value, test: Value, lengths: Lengths) -> bool:
    """Whether both hold the same values, but for as many as rounding may add or take away."""
    if abs(element_count(reference) - element_count(test)) > lengths.slack:
        return False
    ours, theirs, reach = _sorted(reference), _sorted(test), 2 * lengths.slack
    # In order, each value lies between the reference's that are so many places before and after it.
    padded = np.concatenate([np.full(reach, -np.inf), ours, np.full(2 * reach, np.inf)])
    low, high = padded[: theirs.size], padded[2 * reach : 2 * reach + theirs.size]
    is_outside = (theirs < low - lengths.atol) | (theirs > high + lengths.atol)
    return bool(not is_outside.any() and np.isnan(theirs).sum() <= np.isnan(ours).sum())
