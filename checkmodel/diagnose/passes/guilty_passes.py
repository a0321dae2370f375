"""Which of the compiler's passes commits each culprit's fault?"""

from __future__ import annotations

from checkmodel.diagnose.experiments.questions import Unanswered, trace_of
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Finding, Findings, GuiltyPass
from checkmodel.diagnose.kinds import stray_memory
from checkmodel.diagnose.passes.cures import CureSearch
from checkmodel.diagnose.passes.stages import StageSearch


def find_guilty_passes(experiments: Experiments, findings: Findings) -> None:
    if not findings.found and findings.overall.judgement.kind == "undetermined":
        return
    with experiments.calling_it_a_hang_after(findings.hang_seconds):
        for finding in findings.culprits:
            if finding.fails and finding.may_have_a_pass:
                find_cures(experiments, findings, finding)
                _find_stage(experiments, findings, finding)


def find_cures(experiments: Experiments, findings: Findings, finding: Finding) -> None:
    try:
        if finding.cures is None and finding.fails:
            finding.cures = CureSearch(experiments, finding.candidate, finding.guilt.backend, finding.fails).find()
    except Unanswered as error:
        if (note := f"no pass is named, because the backend could not list them: {error}") not in findings.notes:
            findings.notes.append(note)


def _find_stage(experiments: Experiments, findings: Findings, finding: Finding) -> None:
    experiments.budget.announce("having the compiler print its IR")
    try:
        if trace := trace_of(experiments, finding.guilt.backend, finding.candidate):
            stages = StageSearch(experiments, findings.problem, finding, trace)
            finding.guilty_pass = guilty = stages.find()
            if guilty.after:
                earlier = [snapshot.after for snapshot in trace.snapshots[: trace.snapshots.index(guilty.after)]]
                finding.guilty_pass = guilty._replace(earlier_runs=earlier.count(guilty.after.after))
            if guilty.stray:
                stray_memory.by_its_ir(finding, guilty.stray)
            if guilty.name:
                finding.own_cure = next((cure for cure in finding.cures or () if stages.acts_in(cure, guilty)), [])
    except Unanswered as error:
        finding.guilty_pass = finding.guilty_pass or GuiltyPass(None, f"there is no IR to judge: {error}")
