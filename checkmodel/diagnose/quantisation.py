"""The error that a pass may add to a quantised model by design, as when it quantises a weight or merges two scales."""

from __future__ import annotations

import math

from checkmodel.diagnose.candidates import Candidate
from checkmodel.diagnose.observations import Observation
from checkmodel.graph import walk
from checkmodel.tensors.tensor import typical_size

_MOST_STEPS, _STEPS_IN_RANGE = 4, 255


def is_quantisation_loss(candidate: Candidate, observation: Observation) -> bool:
    """Whether the candidate is quantised, and no value is off by more than a few steps of eight bits."""
    model = candidate.suspect.model()
    nodes = [node for node in walk.all_nodes(model.proto) if node.op_type != "Constant"]
    if len(nodes) < 2 or not any(node.op_type in ("QuantizeLinear", "DequantizeLinear") for node in nodes):
        return False
    constants = walk.constant_tensors(model.proto.graph)
    scales = [constants.get(node.input[1]) for node in nodes if node.op_type == "QuantizeLinear"]
    steps = [float(model.read(scale).numbers().max(initial=0)) for scale in scales if scale is not None]
    # With two nodes, one of them a QuantizeLinear, there is no second rounding to move.
    if scales and len(nodes) < 3:
        return False

    def allowed(name: str, is_whole: bool) -> float:
        size = typical_size(candidate.expected[name])
        if is_whole:
            return _MOST_STEPS if scales else 0
        return max(1.01 * min(steps, default=0), _MOST_STEPS * size / _STEPS_IN_RANGE)

    failing = [result for result in observation.tight if not result.passed]
    return all(
        result.reason == "values" and (result.max_abs or math.inf) <= allowed(result.name, result.exact)
        for result in failing
    )
