"""What kind of difference it is, judged by a float64 evaluation.

The yardstick is how far an independent float32 evaluation lies from the float64 one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from checkmodel.backends.choice import EXACT_ORACLE, ORACLE, ORACLE_TITLE, Choice
from checkmodel.compare.outputs import Rules, compare_outputs
from checkmodel.diagnose.candidates import Candidate
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.observations import Observation
from checkmodel.graph import walk
from checkmodel.tensors.tensor import Values, tensors_in, typical_size
from checkmodel.values.case import PerOutput
from checkmodel.values.terms import Kind
from checkmodel.values.text import round_up

_NEAR, _FAR = 16, 100  # in yardsticks
_CLEARLY_WRONG = 1e-3  # as a share of the output's size
_THRESHOLDS = (
    *("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "TopK"),
    *("Cast", "Ceil", "Floor", "Round", "Sign", "DynamicQuantizeLinear", "QuantizeLinear"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
)


class Judgement(NamedTuple):
    kind: Kind
    evidence: str
    justified_atol: float | None = None


def distance(first: Values, second: Values, name: str, rules: Rules) -> float:
    """The largest absolute difference in one output; infinite where they are not even alike."""
    names = {name, *(other for order in rules.orders if name in order.names for other in order.names)}
    exact = replace(rules, rtol=PerOutput(0), atol=PerOutput(0), int_atol=0, softmax_axis=None)
    left, right = ({key: side[key] for key in names if key in side} for side in (first, second))
    results = compare_outputs(left, right, exact)
    result = next((result for result in results if result.name == name), None)
    return 0.0 if result and result.passed else (result and result.max_abs) or math.inf


def share_of_size(candidate: Candidate, observation: Observation) -> float:
    """The worst error as a share of its output's size."""
    shares = [
        (result.max_abs or math.inf) / (typical_size(candidate.expected.get(result.name)) or 1e-30)
        for result in (*observation.loose, *observation.tight)
        if not result.passed
    ]
    return max(shares, default=0.0)


def may_be_a_flip(candidate: Candidate, observation: Observation) -> bool:
    """Whether rounding in one node may just have crossed a threshold in another, for a few elements."""
    nodes = [node for node in candidate.suspect.model().proto.graph.node if node.op_type != "Constant"]
    failing = [result for result in observation.tight if not result.passed]
    few = all(result.reason == "values" and result.mismatched <= 0.01 * result.total for result in failing)
    return few and len(nodes) > 1 and any(node.op_type in _THRESHOLDS for node in nodes)


def is_convincing(candidate: Candidate, observation: Observation) -> bool:
    return observation.mismatches or (
        share_of_size(candidate, observation) >= _CLEARLY_WRONG and not may_be_a_flip(candidate, observation)
    )


def _within_one_step(candidate: Candidate, observation: Observation) -> bool:
    """Whether the candidate quantises, and no value is off by more than its finest step."""
    model = candidate.suspect.model()
    constants = walk.constant_tensors(model.proto.graph)
    scales = [node.input[1] for node in model.proto.graph.node if node.op_type == "QuantizeLinear"]
    if not scales or len(model.proto.graph.node) < 3 or not all(name in constants for name in scales):
        return False
    step = min(float(model.read(constants[name]).numbers().max()) for name in scales)
    failing = [result for result in observation.tight if not result.passed]
    return all((result.max_abs or math.inf) <= (1 if result.exact else 1.01 * step) for result in failing)


def evaluate(experiments: Experiments, candidate: Candidate, oracle: Choice) -> Values | str:
    """The oracle's outputs, or why there are none."""
    backend = experiments.backend(*oracle)
    if backend is None:
        return "it is not available"
    # It is slow on large models, and must not spend the whole budget.
    outcome = experiments.run(backend, candidate.trusted.model(), [candidate.trusted.inputs], experiments.budget / 4)
    return outcome.failure.message.splitlines()[0][:200] if outcome.failure else outcome.outputs[0]


def first_judgement(observation: Observation) -> Judgement:
    """What is known without evaluating anything."""
    if failure := observation.failure:
        return Judgement("build-failure", f"{failure.symptom} at the {failure.stage} stage")
    return Judgement("undetermined", "")


def classify(
    experiments: Experiments, candidate: Candidate, observation: Observation, models_differ: bool = False
) -> Judgement:
    if observation.failure:
        return first_judgement(observation)
    experiments.announce("evaluating in float64")
    single = evaluate(experiments, candidate, ORACLE)
    if isinstance(single, str):
        if models_differ and share_of_size(candidate, observation) >= _CLEARLY_WRONG:
            return Judgement("wrong-code", "the two models differ here, and so do their results")
        return Judgement("undetermined", f"{ORACLE_TITLE} cannot evaluate it: {single}")
    double = evaluate(experiments, candidate, EXACT_ORACLE)
    exact, oracle = (single, ORACLE_TITLE) if isinstance(double, str) else (double, "a float64 evaluation")
    judgements = [
        _classify_output(candidate, observation, name, exact, single, oracle, models_differ)
        for name in observation.failing_names
    ]
    worst = _most_serious(judgements)
    if worst.kind == "wrong-code" and not models_differ and _within_one_step(candidate, observation):
        return Judgement("precision-loss", f"no value is off by more than one quantisation step. {worst.evidence}")
    if (
        worst.kind in ("wrong-code", "reference-wrong")
        and not models_differ
        and (doubt := _doubt(candidate, observation))
    ):
        return Judgement("undetermined", f"{doubt}. {worst.evidence}")
    return worst


def _doubt(candidate: Candidate, observation: Observation) -> str | None:
    """Why two right implementations might be this far apart."""
    if walk.has_seeded_nodes(candidate.suspect.model().proto):
        return "it draws random numbers, and ONNX leaves the generator to each backend"
    if may_be_a_flip(candidate, observation):
        return "so few elements differ that rounding may have crossed a threshold"
    return None


def _most_serious(judgements: Sequence[Judgement]) -> Judgement:
    order: tuple[Kind, ...] = ("wrong-code", "reference-wrong", "undetermined", "rounding")
    return min(judgements, key=lambda found: (order.index(found.kind), -(found.justified_atol or 0)))


def _classify_output(
    candidate: Candidate,
    observation: Observation,
    name: str,
    exact: Values,
    single: Values,
    oracle: str,
    models_differ: bool,
) -> Judgement:
    if name not in exact or name not in observation.outputs or name not in candidate.expected:
        return Judgement("undetermined", f"only one side has the output {name}")
    suspect, trusted, yardstick = (
        distance(exact, side, name, candidate.rules) for side in (observation.outputs, candidate.expected, single)
    )
    size = typical_size(exact[name])
    floor = max(
        (tensor.dtype.epsilon * size for tensor in tensors_in(exact[name]) if tensor.dtype.inexact), default=0.0
    )
    evidence = f"In {name}, the test is {suspect:.2g} from {oracle} and the reference {trusted:.2g}"
    if math.isinf(yardstick):
        return Judgement("undetermined", f"{evidence}, but float32 itself overflows or is undefined here.")
    yardstick = max(yardstick, floor)
    evidence += f"; rounding explains about {yardstick:.2g}." if yardstick else "."
    if max(suspect, trusted) <= _NEAR * yardstick:
        return Judgement("rounding", evidence, round_up(max(4 * yardstick, suspect + trusted)))
    # A small error under new flags may be an approximation that they ask for.
    far = max(_FAR * yardstick, 0 if models_differ or not floor else _CLEARLY_WRONG * size)
    if trusted <= _NEAR * yardstick and suspect > far:
        return Judgement("wrong-code", evidence)
    if suspect <= _NEAR * yardstick and trusted > far:
        return Judgement("reference-wrong", evidence)
    return Judgement("undetermined", evidence)
