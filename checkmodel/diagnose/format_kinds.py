"""What kind of difference it is, where a side computes on a device with a narrow format."""

from __future__ import annotations

import math

from checkmodel.backends import choice
from checkmodel.compare.outputs import compare_outputs
from checkmodel.diagnose import format_range
from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.kinds import Judgement, evaluate
from checkmodel.diagnose.observations import Observation
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.tensors.tensor import Values
from checkmodel.values.terms import Kind


def classify(experiments: Experiments, problem: Problem, recording: Recording, finding: Finding) -> Judgement:
    """For a finding whose observation was judged by the format."""
    narrow, seen = experiments.device_format, finding.observation
    assert narrow
    worst = next((result for result in seen.tight if not result.passed), None)
    if worst is None:
        return Judgement("precision-loss", f"the error is within the reach of {narrow.name}")
    if name := format_range.value_to_blame(experiments, recording, finding, narrow):
        return Judgement("precision-loss", f"{name} leaves the range of {narrow.name}")
    if worst.reason == "values":
        error = f"off by {worst.max_abs:.2g}" if worst.max_abs and math.isfinite(worst.max_abs) else "not a number"
        evidence = f"{worst.name} is {error}, and {narrow.name} explains at most {worst.atol:.2g}."
    else:
        evidence = f"In {worst.name}, {worst.detail or worst.reason}, which no number format explains."
    kind, witness = _who_is_wrong(experiments, problem, recording, finding)
    if problem.swapped and kind != "undetermined":
        kind = "reference-wrong" if kind == "wrong-code" else "wrong-code"
    return Judgement(kind, f"{evidence} {witness}")


def _who_is_wrong(
    experiments: Experiments, problem: Problem, recording: Recording, finding: Finding
) -> tuple[Kind, str]:
    """By a witness that shares no code with the side that it agrees with."""
    candidate, seen, trusted = finding.candidate, finding.observation, recording.recorder.name
    own, others = ("reference", "test") if problem.swapped else ("test", "reference")
    cured = f"Without the guilty flags, the same compiler agrees with the {others}."
    if finding.guilt.flags and trusted != problem.suspect.name:
        return "wrong-code", cured
    for witness in (other for other in choice.SECOND_OPINIONS if other.backend != trusted):
        outputs = evaluate(experiments, candidate, witness)
        if isinstance(outputs, str):
            continue
        if _agree(candidate.expected, outputs, seen):
            return "wrong-code", f"{_title(witness)} agrees with the {others}."
        if witness.backend != problem.suspect.name and _agree(outputs, seen.outputs, seen):
            return "reference-wrong", f"{_title(witness)} agrees with the {own}."
    return ("wrong-code", cured) if finding.guilt.flags else ("undetermined", "No other backend agrees with either.")


def _title(witness: choice.Choice) -> str:
    return choice.ORACLE_TITLE if witness == choice.ORACLE else f"The {witness.backend} backend"


def _agree(expected: Values, outputs: Values, seen: Observation) -> bool:
    """Within what the format explains for this observation."""
    assert seen.explained
    return all(result.passed for result in compare_outputs(expected, outputs, seen.explained))
