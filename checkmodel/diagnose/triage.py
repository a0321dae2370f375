"""The first questions of a diagnosis, whose answers choose its way. None stands for a failure that is explained."""

from __future__ import annotations

from dataclasses import replace

from checkmodel.backends import choice
from checkmodel.checking.yardstick.formats import mentions_halves, only_simulates
from checkmodel.diagnose import wiring
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, Way, find_flags_of_the_whole, whole_failure
from checkmodel.diagnose.kinds.classify import classify
from checkmodel.diagnose.model_formats import narrower_format
from checkmodel.diagnose.problem import Problem, narrow_device_of
from checkmodel.diagnose.reduce.recorders import record_values


def triage(experiments: Experiments, findings: Findings) -> Way | None:
    if findings.problem.whole.suspect.step:
        return "drift"
    return way_by_symptom(experiments, findings) if _repeats(experiments, findings) else "unsteady"


def way_by_symptom(experiments: Experiments, findings: Findings) -> Way | None:
    """Reducing mere rounding would blame many innocent nodes, slowly. A large error is judged once it is reduced."""
    problem, seen = findings.problem, findings.overall.observation
    if seen.failure:
        judge_by_format(experiments, problem)
        return "build-failure"
    if wiring.blame_missing_outputs(findings):
        return None
    other_is_plain = problem.other is not None and problem.other.given_flags == problem.other.levels[:1]
    is_clear = problem.narrow_device or problem.plan.model.outline is None or (seen.deviates and other_is_plain)
    judgement = findings.overall.judgement if is_clear else classify(experiments, problem, problem.whole, seen)
    if judge_by_format(experiments, problem):
        findings.overall = whole_failure(experiments, problem)
    findings.overall.judgement, seen = judgement, findings.overall.observation
    only_the_reference_rounds = seen.explained and not seen.deviates and not problem.narrow_device
    if (judgement.kind == "reference-wrong" or only_the_reference_rounds) and problem.may_swap:
        return "wrong-reference"
    return way_by_values(experiments, findings)


def way_by_values(experiments: Experiments, findings: Findings) -> Way | None:
    problem = findings.problem
    if findings.overall.judgement.kind == "rounding":  # no node is at fault
        find_flags_of_the_whole(experiments, findings)
        findings.overall.minimal = True
        return None
    if record_values(experiments, findings) == "reference":
        return "wrong-reference"
    trusted, suspect = problem.whole.trusted.model(), problem.whole.suspect.model()
    is_narrow = problem.narrow_device or mentions_halves(trusted) or narrower_format(trusted.outline, suspect.outline)
    return "narrow-format" if is_narrow else "wrong-code"


def _repeats(experiments: Experiments, findings: Findings) -> bool:
    problem, first = findings.problem, findings.overall.observation
    whole = problem.whole
    if first.failure and first.failure.symptom == "timeout":  # a hang is not waited for twice
        return True
    if not first.failure and not problem.narrow_device and experiments.backend(*choice.ORACLE):
        experiments.plan.runner.processes.warm_up(choice.ORACLE_WORKER)  # it is likely to be asked next
    experiments.budget.announce("running it again")
    findings.second_run = again = experiments.run(problem.suspect, whole.suspect.model(), [whole.suspect.inputs])
    if first.failure:
        is_steady = experiments.judge(whole, again).signature == first.signature
    else:
        itself = experiments.judge(replace(whole, expected=first.outputs), again)
        agrees = not itself.failure and not itself.mismatches and experiments.judge(whole, again).mismatches
        is_steady = agrees and not problem.plan.random_nodes
    if is_steady and (run := problem.evidence.result.failing_run):
        findings.notes.append(f"it fails only on run {run + 1} of one loaded build, so that build keeps state")
    return is_steady


def judge_by_format(experiments: Experiments, problem: Problem) -> bool:
    """Whether a side has a narrow device. If so, from now on only what that does not explain deviates."""
    own, others = (
        None if only_simulates(side) else narrow_device_of(side) for side in (problem.suspect, problem.other)
    )
    models = (problem.whole.trusted.model(), problem.whole.suspect.model())
    if not (device := own or others) or narrower_format(*(model.outline for model in models)):
        return False
    experiments.budget.announce("measuring what the number format explains")
    experiments.judge.device_format = device.number_format
    experiments.judge.expects_rounded = narrow_device_of(problem.other) is not None
    return True
