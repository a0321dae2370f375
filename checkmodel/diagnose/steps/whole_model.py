"""Is it only rounding, or is it the reference that is wrong?

Reducing mere rounding would blame many innocent nodes, slowly. A large error is judged later, once it is reduced.
"""

from __future__ import annotations

from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Findings, whole_failure
from checkmodel.diagnose.kinds import classify
from checkmodel.diagnose.node_errors import narrower_format
from checkmodel.diagnose.problem import problem_of


def judge(experiments: Experiments, findings: Findings) -> None:
    _judge_sides(experiments, findings)
    problem = findings.problem
    device, models = problem.narrow_device, (problem.whole.trusted.model(), problem.whole.suspect.model())
    if device and not problem.only_simulates and not narrower_format(*(model.outline for model in models)):
        experiments.announce("measuring what the number format explains")
        experiments.device_format = device.number_format
        findings.overall.observation = whole_failure(experiments, problem).observation


def _judge_sides(experiments: Experiments, findings: Findings) -> None:
    problem, seen = findings.problem, findings.overall.observation
    plan, other = problem.plan, problem.other
    if seen.failure or problem.narrow_device or plan.model.outline is None:
        return
    other_is_plain = other is not None and other.given_flags == other.levels[:1]
    if seen.deviates and other_is_plain:
        return
    judgement = classify(experiments, problem.whole, seen)
    if judgement.kind == "reference-wrong" and other and plan.test_model is plan.model:
        findings.problem = problem_of(plan, problem.evidence, swapped=True)
        findings.overall = whole_failure(experiments, findings.problem)
    findings.overall.judgement = judgement
