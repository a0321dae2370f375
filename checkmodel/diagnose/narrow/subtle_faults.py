"""Faults that are too small to stand out among a narrow format's errors, but that its measured rounding shows."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.backends.device import NumberFormat
from checkmodel.diagnose.experiments.observations import mismatches
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.guilty_flags import find_flags
from checkmodel.diagnose.kinds import out_of_range
from checkmodel.diagnose.kinds.classify import Judgement, excess_in_words
from checkmodel.diagnose.narrow import overflow
from checkmodel.diagnose.narrow.own_faults import MOST_NAMED, nodes_to_blame
from checkmodel.diagnose.reduce.reach import LEAST_REACH, reach
from checkmodel.diagnose.reduce.recording import Recording, Unit

_USUAL_EPSILONS = 2  # of a sound node's own error


def exceeds_the_format(experiments: Experiments, findings: Findings, narrow: NumberFormat) -> bool:
    """Whether the check's error is beyond the measured rounding of this very format."""
    problem, measured = findings.problem, findings.problem.plan.narrow_format
    if measured is None or measured.name != narrow.name:
        return False
    seen, placed = findings.overall.observation, problem.outcome.accelerator
    return bool(experiments.judge.exceeds_rounding(problem.whole, seen, placed))


def find_faults(
    experiments: Experiments, findings: Findings, recording: Recording, own: dict[Unit, float], narrow: NumberFormat
) -> bool:
    """Adds them to the findings. `own` has the largest error first. Returns whether the range explains an excess."""
    measured, is_out_of_range = findings.problem.plan.narrow_format, False
    assert measured
    for done, (unit, error) in enumerate(own.items()):
        is_usual = error <= _USUAL_EPSILONS * measured.epsilon
        has_cause = bool(findings.found) or is_out_of_range
        if not error or len(findings.found) >= MOST_NAMED:
            break
        if is_usual and (has_cause or experiments.budget.is_half_spent):
            break
        experiments.budget.announce(f"measuring each node's rounding: {done} of {len(own)}")
        if (finding := _excess(experiments, findings, recording, unit, narrow)) is None:
            continue
        # So large an error has already been put down to the range.
        if error > narrow.worst_share or _is_out_of_range(experiments, recording, unit, finding, narrow):
            share = reach(experiments, recording, finding, findings.overall.observation)
            is_out_of_range |= share is None or share >= LEAST_REACH
        else:
            _blame(experiments, findings, recording, finding)
    return is_out_of_range


def _excess(
    experiments: Experiments, findings: Findings, recording: Recording, unit: Unit, narrow: NumberFormat
) -> Finding | None:
    problem, candidate = findings.problem, recording.candidate([unit])
    if (rules := experiments.judge.rounding_of(candidate, problem.outcome.accelerator)) is None:
        return None
    candidate = replace(candidate, key=(candidate.key, "measured"), rules=rules)
    seen = experiments.observe(candidate, problem.suspect)
    if (worst := next((result for result in seen.loose if not result.passed), None)) is None:
        return None
    evidence = f"{excess_in_words(worst, narrow.title)} That is the node's own error, on correct inputs."
    judgement = Judgement("reference-wrong" if problem.swapped else "wrong-code", evidence)
    nodes = nodes_to_blame(recording, unit)
    return Finding(candidate, seen, findings.overall.guilt, judgement, nodes, fails=mismatches, minimal=True)


def _is_out_of_range(
    experiments: Experiments, recording: Recording, unit: Unit, finding: Finding, narrow: NumberFormat
) -> bool:
    if finding.observation.explained:
        return out_of_range.value_to_blame(experiments, recording, finding, narrow) is not None
    values = overflow.Range(recording, unit, finding.candidate.trusted.model(), finding.observation)
    return narrow.name == "float16" and bool(values.overflow() or values.explains_error or values.has_tiny_constant)


def _blame(experiments: Experiments, findings: Findings, recording: Recording, finding: Finding) -> None:
    finding.guilt = find_flags(experiments, finding.candidate, findings.problem.suspect, recording.recorder, mismatches)
    finding.models_differ = finding.candidate.has_two_models and not finding.guilt.flags
    findings.found.append(finding)
    findings.merged(finding)
