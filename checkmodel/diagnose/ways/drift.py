"""No single step shows the failure, so nothing can be cut out. Each experiment runs the steps that lead to it."""

from __future__ import annotations

from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.findings import Findings, Way, find_flags_of_the_whole
from checkmodel.diagnose.kinds.classify import Judgement
from checkmodel.diagnose.passes.guilty_passes import find_cures
from checkmodel.diagnose.workaround import find_workaround
from checkmodel.values.text import listing


def follow(experiments: Experiments, findings: Findings) -> Way | None:
    overall = findings.overall
    if not overall.observation.failure:
        names = listing(overall.observation.failing_names, 3)
        overall.judgement = Judgement("wrong-code", f"On its own state, the test side is beyond rounding in {names}.")
    findings.notes.append("no nodes are named: it takes several steps, and a part of the model cannot run them")
    find_flags_of_the_whole(experiments, findings)
    if overall.may_have_a_pass:
        find_cures(experiments, findings, overall)
    find_workaround(experiments, findings)
    return None
