"""What kind of difference it is: whether rounding explains it, and if not, which side is wrong.

The yardstick is how far an independent float32 evaluation lies from a float64 one. An error that is
small by that is held against the measured tolerance, so that a diagnosis never contradicts a check.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from checkmodel.backends.choice import EXACT_ORACLE, ORACLE, ORACLE_TITLE
from checkmodel.diagnose.experiments.candidates import Candidate
from checkmodel.diagnose.experiments.observations import Observation, agree, unexcused_error
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.kinds.quantisation import is_quantisation_loss
from checkmodel.diagnose.kinds.witnesses import Hearing, evaluate, is_misread_by_the_oracle
from checkmodel.diagnose.problem import Problem
from checkmodel.graph import arithmetic, walk
from checkmodel.tensors.magnitudes import typical_size
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.comparison import compare_outputs
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.unmeasured import epsilon_of
from checkmodel.values.case import PerOutput
from checkmodel.values.results import OutputResult
from checkmodel.values.terms import Kind, Role
from checkmodel.values.text import round_up

_NEAR, _FAR, _VERY_FAR = 16, 100, 1000  # in yardsticks
_CLEARLY_WRONG = 1e-3  # as a share of the output's size


class Judgement(NamedTuple):
    kind: Kind
    evidence: str
    justified_atol: float | None = None


def distance(first: Values, second: Values, name: str, rules: Rules | None = None) -> float:
    """The largest absolute difference in one output; infinite where they are not even alike."""
    exact = Rules(PerOutput(0), PerOutput(0), orders=rules.orders if rules else ())
    names = {name, *(other for order in exact.orders if name in order.names for other in order.names)}
    left, right = ({key: side[key] for key in names if key in side} for side in (first, second))
    results = compare_outputs(left, right, exact)
    result = next((result for result in results if result.name == name), None)
    return 0.0 if result and result.passed else (result and result.max_abs) or math.inf


def may_be_a_flip(candidate: Candidate, observation: Observation) -> bool:
    """Whether rounding in one node may just have crossed a threshold in another, for a few elements."""
    nodes = [node for node in candidate.suspect.model().proto.graph.node if node.op_type != "Constant"]
    failing = [result for result in observation.tight if not result.passed]
    few = all(result.reason == "values" and 0 < result.mismatched <= 0.01 * result.total for result in failing)
    return few and len(nodes) > 1 and any(map(arithmetic.may_jump, nodes))


def is_convincing(experiments: Experiments, candidate: Candidate, seen: Observation) -> bool:
    if seen.share >= _CLEARLY_WRONG and not may_be_a_flip(candidate, seen):
        return True
    if not seen.mismatches or candidate.rules.has_tolerance or seen.explained:
        return seen.mismatches
    return experiments.judge.exceeds_rounding(candidate, seen) is not False


def first_judgement(observation: Observation) -> Judgement:
    """What is known without evaluating anything."""
    if (failure := observation.failure) and failure.memory:
        return Judgement("memory", failure.message)
    if failure:
        return Judgement("build-failure", f"{failure.symptom} at the {failure.stage} stage")
    return Judgement("undetermined", "")


class _Gap(NamedTuple):
    """How far apart the sides are in one output."""

    name: str
    width: float
    size: float
    yardstick: float
    from_exact: dict[Role, float]  # empty if there is no exact evaluation

    @property
    def is_rounding(self) -> bool:
        return bool(self.from_exact) and max(self.from_exact.values()) <= _NEAR * self.yardstick < math.inf

    def excess(self, models_differ: bool) -> float:
        """Above 1, it is a fault. A small error under new flags may be an approximation that they ask for."""
        approximation = 0 if models_differ else min(_CLEARLY_WRONG * self.size, _VERY_FAR * self.yardstick)
        far = max(_FAR * self.yardstick, approximation)
        return 0 if math.isinf(far) else self.width / far if far else math.inf


def classify(
    experiments: Experiments, problem: Problem, candidate: Candidate, seen: Observation, models_differ: bool = False
) -> Judgement:
    if seen.failure:
        return first_judgement(seen)
    reference, test = (seen.outputs, candidate.expected) if problem.swapped else (candidate.expected, seen.outputs)
    sides: dict[Role, Values] = {"reference": reference, "test": test}
    if not (names := [name for name in seen.failing_names if name in reference and name in test]):
        return _missing_output(problem, candidate, seen)
    experiments.budget.announce("evaluating in float64")
    single = exact = evaluate(experiments, candidate, ORACLE)
    if not isinstance(single, str) and not isinstance(double := evaluate(experiments, candidate, EXACT_ORACLE), str):
        exact = double
    gaps = [_gap(experiments, candidate, sides, name, single, exact) for name in names]
    # The yardstick knows nothing of a device's liberties, so there the measured tolerance speaks.
    measured = experiments.judge.rounding_of(candidate) if problem.has_loose_functions else None
    if measured:
        gaps = [gap._replace(yardstick=max(gap.yardstick, measured.rounding[gap.name].atol)) for gap in gaps]
    title = ORACLE_TITLE if exact is single else "a float64 evaluation"
    is_small = all(gap.is_rounding or gap.excess(models_differ) <= 1 for gap in gaps)
    exceeds = experiments.judge.exceeds_rounding(candidate, seen) if is_small or measured else None
    if exceeds:
        return _subtle_fault(experiments, problem, candidate, seen, sides, exact, models_differ)
    if all(gap.is_rounding for gap in gaps) or (exceeds is False and not problem.plan.narrow_format):
        needed = {round_up(max(4 * gap.yardstick, gap.width, sum(gap.from_exact.values()))): gap for gap in gaps}
        if math.isfinite(most := max(needed)):
            return Judgement("rounding", _evidence(needed[most], sides, candidate.rules, title), most)
    gap = max(gaps, key=lambda gap: (not gap.is_rounding, gap.excess(models_differ)))
    is_misread = is_misread_by_the_oracle(candidate)
    evidence = _evidence(gap._replace(from_exact={}) if is_misread else gap, sides, candidate.rules, title)
    if isinstance(exact, str):
        evidence += f" {ORACLE_TITLE} cannot evaluate it: {exact.rstrip('.')}."
    if gap.excess(models_differ) <= 1:
        return Judgement("undetermined", evidence)
    near = max(_NEAR * gap.yardstick, min(gap.width / _FAR, _CLEARLY_WRONG * gap.size))

    def sides_with(outputs: Values) -> Role | None:
        return next((role for role in sides if distance(outputs, sides[role], gap.name, candidate.rules) <= near), None)

    kind, reason = Hearing(experiments, problem, candidate, sides_with).decide(exact)
    return _unless_excused(experiments, problem, candidate, seen, Judgement(kind, evidence), reason, models_differ)


def _subtle_fault(
    experiments: Experiments,
    problem: Problem,
    candidate: Candidate,
    seen: Observation,
    sides: dict[Role, Values],
    exact: Values | str,
    models_differ: bool,
) -> Judgement:
    """The largest error need not tell the sides apart, as with a bias or among small elements."""
    rules = experiments.judge.rounding_of(candidate)
    assert rules
    results = compare_outputs(candidate.expected, seen.outputs, rules)
    worst = min(results, key=lambda result: result.passed)

    def sides_with(outputs: Values) -> Role | None:
        outputs = {name: outputs.get(name) for name in candidate.expected}
        agreeing = (role for role in sides if agree(sides[role], outputs, rules))
        return min(agreeing, key=lambda role: distance(outputs, sides[role], worst.name, rules), default=None)

    kind, reason = Hearing(experiments, problem, candidate, sides_with).decide(exact)
    judgement = Judgement(kind, excess_in_words(worst, "rounding"))
    return _unless_excused(experiments, problem, candidate, seen, judgement, reason, models_differ)


def excess_in_words(result: OutputResult, cause: str) -> str:
    """A sentence on an output that is off by more than `cause` explains."""
    error = unexcused_error(result)
    if result.reason != "values" or not result.mismatched:
        return f"In {result.name}, {result.detail or result.reason}."
    if math.isinf(error):
        return f"In {result.name}, one side has NaN or an infinity where the other has not."
    if float(f"{error:.2g}") > float(f"{result.atol or 0:.2g}"):
        return f"{result.name} is off by {error:.2g}, and {cause} explains at most {result.atol or 0:.2g}."
    return (
        f"In {result.name}, {result.mismatched:,} of {result.total:,} elements are further off than {cause} moves them."
    )


def _unless_excused(
    experiments: Experiments,
    problem: Problem,
    candidate: Candidate,
    seen: Observation,
    judgement: Judgement,
    reason: str,
    models_differ: bool,
) -> Judgement:
    """`reason` is what the witnesses said."""
    kind, evidence, _ = judgement
    if kind == "wrong-code" and not models_differ and is_quantisation_loss(experiments, candidate, seen):
        return Judgement(
            "precision-loss", f"the model is quantised, and the steps of eight bits explain the error. {evidence}"
        )
    if kind != "undetermined" and not models_differ and (doubt := _doubt(problem, candidate, seen)):
        return Judgement("undetermined", f"{doubt}. {evidence}")
    return Judgement(kind, f"{evidence} {reason}")


def _missing_output(problem: Problem, candidate: Candidate, seen: Observation) -> Judgement:
    """With one model on both sides, that says which outputs there must be."""
    evidence = f"only one side has the output {', '.join(seen.failing_names)}"
    outline = candidate.suspect.model().outline
    declared = None if outline is None else {info.name for info in outline.graph.output}
    if candidate.has_two_models or declared != {*candidate.expected, *candidate.rules.ignored}:
        return Judgement("undetermined", evidence)
    return Judgement("reference-wrong" if problem.swapped else "wrong-code", evidence)


def _doubt(problem: Problem, candidate: Candidate, observation: Observation) -> str | None:
    """Why two right implementations might be this far apart."""
    if problem.reference_maker != problem.plan.backends.test.name and walk.has_seeded_nodes(
        candidate.suspect.model().proto
    ):
        return "it draws random numbers, and ONNX leaves the generator to each backend"
    if may_be_a_flip(candidate, observation):
        return "so few elements differ that rounding may have crossed a threshold"
    return None


def _gap(
    experiments: Experiments,
    candidate: Candidate,
    sides: dict[Role, Values],
    name: str,
    single: Values | str,
    exact: Values | str,
) -> _Gap:
    value, rules = candidate.expected[name], candidate.rules
    width, size = distance(sides["reference"], sides["test"], name, rules), typical_size(value)
    epsilon = epsilon_of(value)
    if isinstance(single, str) or isinstance(exact, str):
        measured = experiments.judge.measure(candidate, rules).get(name) if epsilon and math.isfinite(width) else None
        guess = _CLEARLY_WRONG / _FAR * size if epsilon else 0.0
        return _Gap(name, width, size, max(measured.atol if measured else guess, epsilon * size), {})
    from_exact = {role: distance(exact, outputs, name, rules) for role, outputs in sides.items()}
    size = typical_size(exact.get(name)) if min(from_exact.values()) < width else size
    return _Gap(name, width, size, max(distance(exact, single, name, rules), epsilon * size), from_exact)


def _evidence(gap: _Gap, sides: dict[Role, Values], rules: Rules, exact: str) -> str:
    results = compare_outputs(sides["reference"], sides["test"], replace(rules, softmax_axis=None))
    if unlike := next(
        (result.detail for result in results if result.name == gap.name and result.reason != "values"), None
    ):
        return f"In {gap.name}, {unlike}."
    if math.isinf(gap.width):
        evidence = f"In {gap.name}, one side has NaN or an infinity where the other has not"
    elif gap.from_exact and (gap.is_rounding or min(gap.from_exact.values()) < gap.width / 2):
        test, reference = gap.from_exact["test"], gap.from_exact["reference"]
        evidence = f"In {gap.name}, the test is {test:.2g} from {exact} and the reference {reference:.2g}"
    else:
        evidence = f"In {gap.name}, the sides are {gap.width:.2g} apart"
    if math.isinf(gap.yardstick):
        return f"{evidence}, but float32 itself overflows or is undefined here."
    return f"{evidence}; rounding explains about {gap.yardstick:.2g}." if gap.yardstick else f"{evidence}."
