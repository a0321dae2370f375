"""The reference is the one that is wrong, so the diagnosis starts again with that as its suspect."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, Way, whole_failure
from checkmodel.diagnose.problem import problem_of
from checkmodel.diagnose.triage import judge_by_format, way_by_values


def follow(experiments: Experiments, findings: Findings) -> Way | None:
    before, judgement = findings.problem, findings.culprits[0].judgement
    findings.problem = problem_of(
        before.plan, before.evidence, swapped=True, data_set=before.data_set, steps=before.steps
    )
    judge_by_format(experiments, findings.problem)
    findings.overall, findings.recording = whole_failure(experiments, findings.problem), None
    findings.overall.judgement = judgement
    findings.found.clear()
    findings.notes.clear()
    return way_by_values(experiments, findings)
