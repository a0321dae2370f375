"""Is it only rounding, or is it the reference that is wrong?

Reducing mere rounding would blame many innocent nodes, slowly. A large error is judged later, once it is reduced.
"""

from __future__ import annotations

from checkmodel.diagnose.experiments import Experiments
from checkmodel.diagnose.findings import Findings, whole_failure
from checkmodel.diagnose.kinds import classify
from checkmodel.diagnose.problem import problem_of


def judge(experiments: Experiments, findings: Findings) -> None:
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
