"""The tolerance that a device's number format explains, for a model or a part of one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from checkmodel.backends.device import NumberFormat
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.graph import walk
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.magnitudes import typical_size
from checkmodel.tensors.tensor import Value, tensors_in
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.unmeasured import epsilon_of
from checkmodel.tolerance.usual import Usual

_MARGIN = 2.0  # over what a check would allow: a wrong blame costs more than a missed one


def surely_explained(candidate: Candidate, narrow: NumberFormat) -> Rules:
    """An error that is no more than a rounding or two needs no measuring."""
    return _rules(candidate, {name: Allowance(_least(value, narrow)) for name, value in candidate.expected.items()})


def explained(candidate: Candidate, narrow: NumberFormat, measured: Mapping[str, Allowance]) -> Rules:
    """An output that could not be measured gets the format's worst share, once for each node."""
    outline = candidate.suspect.model().outline
    nodes = math.inf if outline is None else sum(node.op_type != "Constant" for node in walk.all_nodes(outline))
    allowances = {}
    for name, value in candidate.expected.items():
        if found := measured.get(name):
            found = found.times(_MARGIN)
        else:
            found = Allowance(min(narrow.worst_share * nodes, 1e9) * typical_size(value))
        found = found.at_least(_least(value, narrow))
        allowances[name] = found.excusing(too_large(value, narrow))
    return _rules(candidate, allowances)


def too_large(value: Value, narrow: NumberFormat) -> Array:
    """Marks, through all the value's tensors, the elements that the format cannot hold."""
    marks = [
        ~(np.abs(tensor.numbers().astype(np.float64)) <= narrow.largest).reshape(-1)
        if tensor.dtype.kind == "float"
        else np.zeros(tensor.size, bool)
        for tensor in tensors_in(value)
    ]
    return np.concatenate([np.zeros(0, bool), *marks])


def _least(value: Value, narrow: NumberFormat) -> float:
    return max(Usual.of(value, narrow.epsilon).surely_rounding, narrow.smallest) if epsilon_of(value) else 0.0


def _rules(candidate: Candidate, allowances: Mapping[str, Allowance]) -> Rules:
    return replace(candidate.tight.by_rounding_alone(), rounding=allowances)
