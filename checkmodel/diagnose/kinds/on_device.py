"""What kind of difference it is, where a side computes on a device with a narrow format."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.backends import choice
from checkmodel.diagnose.experiments.observations import Observation, agree
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding
from checkmodel.diagnose.kinds import out_of_range
from checkmodel.diagnose.kinds.classify import Judgement, excess_in_words
from checkmodel.diagnose.kinds.witnesses import Hearing, evaluate
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reduce.recording import Recording
from checkmodel.tensors.tensor import Values
from checkmodel.values.terms import Kind, Role


def classify(experiments: Experiments, problem: Problem, recording: Recording, finding: Finding) -> Judgement:
    """For a finding whose observation was judged by the format."""
    narrow, seen = experiments.judge.device_format, finding.observation
    assert narrow
    worst = next((result for result in seen.tight if not result.passed), None)
    if worst is None:
        placed = problem.outcome.accelerator
        if not experiments.judge.exceeds_rounding(finding.candidate, seen, placed):
            return Judgement("precision-loss", f"the error is within the reach of {narrow.title}")
        # The format's rules pass over what leaves its range, and the measured ones do not.
        measured = experiments.judge.rounding_of(finding.candidate, placed)
        finding = replace(finding, observation=replace(seen, explained=measured))
    if name := out_of_range.value_to_blame(experiments, recording, finding, narrow):
        return Judgement("precision-loss", f"{name} leaves the range of {narrow.name}")
    if worst is None:
        return Judgement("undetermined", f"the error is a little beyond what the rounding of {narrow.title} explains")
    if worst.reason == "values":
        evidence = excess_in_words(worst, narrow.title)
    else:
        evidence = f"In {worst.name}, {worst.detail or worst.reason}, which no number format explains."
    kind, witness = _who_is_wrong(experiments, problem, recording, finding)
    return Judgement(kind, f"{evidence} {witness}")


def _who_is_wrong(
    experiments: Experiments, problem: Problem, recording: Recording, finding: Finding
) -> tuple[Kind, str]:
    candidate, seen = finding.candidate, finding.observation
    own: Role = "reference" if problem.swapped else "test"
    other: Role = "test" if problem.swapped else "reference"
    if finding.guilt.flags and recording.recorder.name != problem.suspect.name:
        kind: Kind = "reference-wrong" if problem.swapped else "wrong-code"
        return kind, f"Without the guilty flags, the same compiler agrees with the {other}."

    def sides_with(outputs: Values) -> Role | None:
        return (
            other if _agree(candidate.expected, outputs, seen) else own if _agree(outputs, seen.outputs, seen) else None
        )

    return Hearing(experiments, problem, candidate, sides_with).decide(evaluate(experiments, candidate, choice.ORACLE))


def _agree(expected: Values, outputs: Values, seen: Observation) -> bool:
    """Within what the format explains for this observation."""
    assert seen.explained
    return agree(expected, outputs, seen.explained)
