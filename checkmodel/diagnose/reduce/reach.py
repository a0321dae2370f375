"""How much of the check's own error a culprit accounts for."""

from __future__ import annotations

from checkmodel.backends import choice
from checkmodel.diagnose.experiments.observations import Observation, unexcused_error
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.kinds.classify import distance
from checkmodel.diagnose.reduce.recording import Recording, Unit
from checkmodel.tensors.tensor import Values

LEAST_REACH = 1 / 30  # what has less is not the check's error


def reach(experiments: Experiments, recording: Recording, finding: Finding, whole: Observation) -> float | None:
    """A share up to 1, found by giving its wrong values to the rest of the sound graph. None if that cannot be done."""
    wrong = {name: value for name, value in finding.observation.outputs.items() if name in recording.values}
    outputs = None if finding.inside or not wrong or whole.explained else outputs_given(experiments, recording, wrong)
    if outputs is None:
        return None
    shares = [0.0]
    for result in (result for result in whole.loose if not result.passed and result.name in outputs):
        moved, error = (
            distance(recording.values, outputs, result.name, finding.candidate.rules),
            unexcused_error(result),
        )
        shares.append(1.0 if moved >= error else moved / error)
    return max(shares)


def outputs_given(experiments: Experiments, recording: Recording, wrong: Values) -> Values | None:
    """These values, and what the rest of the sound graph makes of them."""
    if not (later := _after(recording, [unit for unit in recording.units if wrong.keys() & unit.outputs])):
        return dict(wrong)
    build, evaluator = recording.candidate(later).trusted, experiments.backend(*choice.QUICK_EVALUATOR)
    if evaluator is None or wrong.keys() & recording.trusted.constants:
        return None
    inputs = {name: wrong.get(name, value) for name, value in build.inputs.items()}
    outcome = experiments.run(evaluator, build.model(), [inputs])
    return None if outcome.failure else wrong | outcome.outputs[0]


def _after(recording: Recording, units: list[Unit]) -> list[Unit]:
    found: dict[Unit, None] = {}
    fresh = units
    while fresh := [unit for unit in recording.readers_of(fresh) if unit not in found and unit not in units]:
        found.update(dict.fromkeys(fresh))
    return list(found)
