"""Is it only rounding, or is it the reference that is wrong?

Reducing mere rounding would blame many innocent nodes, slowly. A large error is judged later, once it is reduced.
"""

from __future__ import annotations

from checkmodel.checking.yardstick.formats import only_simulates
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, whole_failure
from checkmodel.diagnose.kinds.classify import classify
from checkmodel.diagnose.problem import Problem, narrow_device_of, problem_of
from checkmodel.diagnose.reduce.node_errors import narrower_format
from checkmodel.diagnose.steps import flags


def judge(experiments: Experiments, findings: Findings) -> None:
    problem, seen = findings.problem, findings.overall.observation
    plan, other = problem.plan, problem.other
    other_is_plain = other is not None and other.given_flags == other.levels[:1]
    is_clear = seen.failure or problem.narrow_device or plan.model.outline is None or (seen.deviates and other_is_plain)
    judgement = findings.overall.judgement if is_clear else classify(experiments, problem, problem.whole, seen)
    if _judge_by_format(experiments, problem):
        findings.overall = whole_failure(experiments, problem)
    findings.overall.judgement, seen = judgement, findings.overall.observation
    only_the_reference_rounds = seen.explained and not seen.deviates and not problem.narrow_device
    if (judgement.kind == "reference-wrong" or only_the_reference_rounds) and problem.may_swap:
        change_sides(experiments, findings)
    if judgement.kind == "rounding":  # no node is at fault
        flags.search(experiments, findings)
        findings.overall.minimal = findings.is_complete = True


def change_sides(experiments: Experiments, findings: Findings) -> None:
    """Start again, with the reference as the suspect."""
    problem, judgement = findings.problem, findings.overall.judgement
    findings.problem, findings.recording = problem_of(problem.plan, problem.evidence, swapped=True), None
    _judge_by_format(experiments, findings.problem)
    findings.overall = whole_failure(experiments, findings.problem)
    findings.overall.judgement = findings.found[0].judgement if findings.found else judgement
    findings.found.clear()
    findings.notes.clear()


def _judge_by_format(experiments: Experiments, problem: Problem) -> bool:
    """Whether a side has a narrow device. If so, from now on only what that does not explain deviates."""
    own, others = (
        None if only_simulates(side) else narrow_device_of(side) for side in (problem.suspect, problem.other)
    )
    models = (problem.whole.trusted.model(), problem.whole.suspect.model())
    if not (device := own or others) or narrower_format(*(model.outline for model in models)):
        return False
    experiments.announce("measuring what the number format explains")
    experiments.device_format = device.number_format
    experiments.expects_rounded = narrow_device_of(problem.other) is not None
    return True
