"""What kind of difference it is, judged by a float64 evaluation.

The yardstick is how far an independent float32 evaluation lies from the float64 one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from checkmodel.compare.outputs import Rules, compare_outputs
from checkmodel.diagnose.experiments import Lab, Piece
from checkmodel.diagnose.symptoms import Observation, epsilon, typical_size
from checkmodel.graph import walk
from checkmodel.tensors.tensor import Values, tensors_in
from checkmodel.values.case import PerOutput
from checkmodel.values.text import round_up

_NEAR, _FAR = 16, 100  # in yardsticks
_CLEARLY_WRONG = 1e-3  # as a share of the output's size
_THRESHOLDS = (
    *("ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "NonZero", "TopK"),
    *("Cast", "Ceil", "Floor", "Round", "Sign", "DynamicQuantizeLinear", "QuantizeLinear"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
)


class Kind(NamedTuple):
    name: str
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


def share_of_size(piece: Piece, observation: Observation) -> float:
    """The worst error as a share of its output's size."""
    shares = [
        (result.max_abs or math.inf) / (typical_size(piece.expected.get(result.name)) or 1e-30)
        for result in (*observation.loose, *observation.tight)
        if not result.passed
    ]
    return max(shares, default=0.0)


def may_be_a_flip(piece: Piece, observation: Observation) -> bool:
    """Whether rounding in one node may just have crossed a threshold in another, for a few elements."""
    nodes = [node for node in piece.suspect.model().proto.graph.node if node.op_type != "Constant"]
    failing = [result for result in observation.tight if not result.passed]
    few = all(result.reason == "values" and result.mismatched <= 0.01 * result.total for result in failing)
    return few and len(nodes) > 1 and any(node.op_type in _THRESHOLDS for node in nodes)


def is_convincing(piece: Piece, observation: Observation) -> bool:
    return observation.mismatches or (
        share_of_size(piece, observation) >= _CLEARLY_WRONG and not may_be_a_flip(piece, observation)
    )


def _within_one_step(piece: Piece, observation: Observation) -> bool:
    """Whether the piece quantises, and no value is off by more than its finest step."""
    model = piece.suspect.model()
    constants = walk.constant_tensors(model.proto.graph)
    scales = [node.input[1] for node in model.proto.graph.node if node.op_type == "QuantizeLinear"]
    if not scales or len(model.proto.graph.node) < 3 or not all(name in constants for name in scales):
        return False
    step = min(float(model.read(constants[name]).numbers().max()) for name in scales)
    failing = [result for result in observation.tight if not result.passed]
    return all((result.max_abs or math.inf) <= (1 if result.exact else 1.01 * step) for result in failing)


def _evaluate(lab: Lab, piece: Piece, flags: tuple[str, ...]) -> Values | str:
    """The outputs of onnx.reference, or why there are none."""
    backend = lab.backend("reference", flags)
    if backend is None:
        return "it is not available"
    # It is slow on large models, and must not spend the whole budget.
    outcome = lab.run(backend, piece.trusted.model(), [piece.trusted.inputs], lab.plan.case.budget / 4)
    return outcome.failure.message.splitlines()[0][:200] if outcome.failure else outcome.outputs[0]


def provisional_kind(observation: Observation) -> Kind:
    """What is known without evaluating anything."""
    if failure := observation.failure:
        return Kind("build-failure", f"{failure.symptom} at the {failure.stage} stage")
    return Kind("undetermined", "")


def classify(lab: Lab, piece: Piece, observation: Observation, models_differ: bool = False) -> Kind:
    if observation.failure:
        return provisional_kind(observation)
    lab.step("evaluating in float64")
    single = _evaluate(lab, piece, ())
    if isinstance(single, str):
        if models_differ and share_of_size(piece, observation) >= _CLEARLY_WRONG:
            return Kind("wrong-code", "the two models differ here, and so do their results")
        return Kind("undetermined", f"onnx.reference cannot evaluate it: {single}")
    double = _evaluate(lab, piece, ("--float64",))
    exact, oracle = (single, "onnx.reference") if isinstance(double, str) else (double, "a float64 evaluation")
    kinds = [
        _classify_output(piece, observation, name, exact, single, oracle, models_differ)
        for name in observation.failing_names
    ]
    kind = _most_serious(kinds)
    if kind.name == "wrong-code" and not models_differ and _within_one_step(piece, observation):
        return Kind("precision-loss", f"no value is off by more than one quantisation step. {kind.evidence}")
    if kind.name in ("wrong-code", "reference-wrong") and not models_differ and (doubt := _doubt(piece, observation)):
        return Kind("undetermined", f"{doubt}. {kind.evidence}")
    return kind


def _doubt(piece: Piece, observation: Observation) -> str | None:
    """Why two right implementations might be this far apart."""
    if walk.has_seeded_nodes(piece.suspect.model().proto):
        return "it draws random numbers, and ONNX leaves the generator to each backend"
    if may_be_a_flip(piece, observation):
        return "so few elements differ that rounding may have crossed a threshold"
    return None


def _most_serious(kinds: Sequence[Kind]) -> Kind:
    order = ("wrong-code", "reference-wrong", "undetermined", "rounding")
    return min(kinds, key=lambda kind: (order.index(kind.name), -(kind.justified_atol or 0)))


def _classify_output(
    piece: Piece, observation: Observation, name: str, exact: Values, single: Values, oracle: str, models_differ: bool
) -> Kind:
    if name not in exact or name not in observation.outputs or name not in piece.expected:
        return Kind("undetermined", f"only one side has the output {name}")
    suspect, trusted, yardstick = (
        distance(exact, side, name, piece.rules) for side in (observation.outputs, piece.expected, single)
    )
    size = typical_size(exact[name])
    floor = max(
        (epsilon(tensor.dtype) * size for tensor in tensors_in(exact[name]) if tensor.dtype.inexact), default=0.0
    )
    evidence = f"In {name}, the test is {suspect:.2g} from {oracle} and the reference {trusted:.2g}"
    if math.isinf(yardstick):
        return Kind("undetermined", f"{evidence}, but float32 itself overflows or is undefined here.")
    yardstick = max(yardstick, floor)
    evidence += f"; rounding explains about {yardstick:.2g}." if yardstick else "."
    if max(suspect, trusted) <= _NEAR * yardstick:
        return Kind("rounding", evidence, round_up(max(4 * yardstick, suspect + trusted)))
    # A small error under new flags may be an approximation that they ask for.
    far = max(_FAR * yardstick, 0 if models_differ or not floor else _CLEARLY_WRONG * size)
    if trusted <= _NEAR * yardstick and suspect > far:
        return Kind("wrong-code", evidence)
    if suspect <= _NEAR * yardstick and trusted > far:
        return Kind("reference-wrong", evidence)
    return Kind("undetermined", evidence)
