"""The error that a pass may add to a quantised model by design, as when it also quantises a float operand."""

from __future__ import annotations

import math

import numpy as np

from checkmodel.backends.choice import QUICK_EVALUATOR
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Observation
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.graph import walk
from checkmodel.graph.index import Index
from checkmodel.graph.rewrite.quantised import DEQUANTISE, QUANTISE, is_quantising
from checkmodel.tensors.magnitudes import largest_size, typical_size
from checkmodel.tensors.tensor import Tensor, Value
from checkmodel.tolerance.comparison import compare_outputs

_MOST_STEPS, _STEPS_IN_RANGE = 4, 255
_LEVELS, _MARGIN = (255, 239, 223, 211), 3  # each choice of a scale rounds otherwise, and some are lucky


def is_quantisation_loss(experiments: Experiments, candidate: Candidate, observation: Observation) -> bool:
    """Whether the candidate is quantised, and eight bits explain the error."""
    model = candidate.suspect.model()
    nodes = [node for node in walk.all_nodes(model.proto) if node.op_type != "Constant"]
    index = Index(model.proto.graph)
    failing = [result for result in observation.tight if not result.passed]
    quantised = (node.output[0] for node in nodes if node.op_type in (QUANTISE, DEQUANTISE))
    with_bodies = (node for node in model.proto.graph.node if any(walk.bodies(node)))
    holders = (name for node in with_bodies if is_quantising(node) for name in node.output)
    if not index.downstream([*quantised, *holders]).issuperset(result.name for result in failing):
        return False
    errors = {
        result.name: (result.max_abs or math.inf) if result.reason == "values" else math.inf for result in failing
    }
    scales = [index.tensors.get(node.input[1]) for node in nodes if node.op_type == QUANTISE]
    steps = [float(model.read(scale).numbers().max(initial=0)) for scale in scales if scale is not None]
    # With fewer nodes there is no rounding to move or to merge with another.
    if (
        steps
        and len(nodes) > 2
        and all(errors[item.name] <= (1 if item.exact else 1.01 * min(steps)) for item in failing)
    ):
        return True
    has_products = any(walk.facts(node).span == "products" for node in nodes)
    if not has_products or all(node.op_type != DEQUANTISE for node in nodes) or math.inf in errors.values():
        return False
    few_steps = {
        item.name: _MOST_STEPS * (1 if item.exact else typical_size(candidate.expected[item.name]) / _STEPS_IN_RANGE)
        for item in failing
    }
    if all(errors[name] <= few_steps[name] for name in errors):
        return True
    tries = (moved_by_rounding(experiments, candidate, levels) for levels in _LEVELS)
    return any(
        all(errors[name] <= max(few_steps[name], _MARGIN * moved.get(name, 0)) for name in errors) for moved in tries
    )


def moved_by_rounding(experiments: Experiments, candidate: Candidate, levels: int) -> dict[str, float]:
    """How far each output moves when the float operands of the products are rounded."""
    model, backend = candidate.trusted.model(), experiments.backend(*QUICK_EVALUATOR)
    if backend is None:
        return {}
    proto = experiments.files.adopt(model)
    products = (node for node in walk.all_nodes(proto) if walk.facts(node).span == "products")
    operands = {name for node in products for name in node.input[:2]}
    originals = walk.constant_tensors(model.proto.graph)
    for name, tensor in walk.constant_tensors(proto.graph).items():
        if name in operands:
            tensor.CopyFrom(experiments.files.constant(name, _rounded(model.read(originals[name]), levels)))
    inputs: dict[str, Value] = {
        name: _rounded(value, levels) if name in operands and isinstance(value, Tensor) else value
        for name, value in candidate.trusted.inputs.items()
    }
    outcome = experiments.run(backend, experiments.files.write(proto, model)(), [inputs])
    results = [] if outcome.failure else compare_outputs(candidate.expected, outcome.outputs[0], candidate.tight)
    return {result.name: result.max_abs or 0 for result in results}


def _rounded(tensor: Tensor, levels: int) -> Tensor:
    numbers = tensor.numbers()
    if not tensor.dtype.inexact or not (step := 2 * largest_size(tensor, with_masks=True) / levels):
        return tensor
    return Tensor(tensor.dtype, tensor.shape, tensor.dtype.encode(np.round(numbers / step) * step))
